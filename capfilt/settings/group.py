"""How settings are declared, checked, and put together from flags, recipes and records."""

import difflib
import math
import operator
import os
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from functools import cache
from typing import Any, Literal, Self, TypeVar, get_args, get_origin

from capfilt.errors import UsageError

PathLike = str | os.PathLike[str]
# A single name is always a plain string, as it is in stored fingerprints.
OneOrMore = str | tuple[str, ...]

AUTO = "auto"
BOUNDS = {"at_least": operator.ge, "above": operator.gt, "at_most": operator.le}

T = TypeVar("T")
Group = TypeVar("Group", bound="SettingsGroup")


def setting(
    default: T, help: str, recorded: bool = True, zero_unsets: bool = False, **bounds: float
) -> T:
    """A setting that is not `recorded` says how the work is done, and holds for one command.

    With `zero_unsets`, 0 stands for None, which neither a flag nor a recipe can spell.
    """
    metadata = {"help": help, "recorded": recorded, "zero_unsets": zero_unsets, "bounds": bounds}
    return field(default=default, metadata=metadata)


def group(kind: type[Group]) -> Group:
    """A group within another. Users still name its settings directly, as flags or recipe keys."""
    return field(default_factory=kind, metadata={"group": kind})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class SettingsGroup:
    def __post_init__(self) -> None:
        for spec, inner in self.members():
            if inner:
                continue
            value = conform(spec.name, getattr(self, spec.name), spec.type)
            if spec.metadata["zero_unsets"] and value == 0:
                value = None
            for word, bound in spec.metadata["bounds"].items():
                if value is not None and not BOUNDS[word](value, bound):
                    limit = f"{word.replace('_', ' ')} {bound}"
                    raise UsageError(f"{flag(spec.name)} must be {limit}, not {value}")
            object.__setattr__(self, spec.name, value)

    @classmethod
    @cache
    def members(cls) -> list[tuple[Field[Any], type["SettingsGroup"] | None]]:
        """The fields, each with the kind of inner group that it holds, or None for a setting."""
        return [(spec, spec.metadata.get("group")) for spec in fields(cls)]

    @classmethod
    def declared(cls) -> list[tuple[Field[Any], type["SettingsGroup"]]]:
        """Every setting, those of inner groups too, each with the group that holds it."""
        found = []
        for spec, inner in cls.members():
            found += inner.declared() if inner else [(spec, cls)]
        return found

    @classmethod
    def names(cls) -> list[str]:
        return [spec.name for spec, _ in cls.declared()]

    @classmethod
    def build(cls, *layers: Mapping[str, Any]) -> Self:
        """The defaults, overridden by each layer in turn. An unknown name is an error."""
        values: dict[str, Any] = {}
        holders = dict.fromkeys(holder for _, holder in cls.declared())
        for layer in layers:
            for holder in holders:
                values |= holder.displaced(values, layer)
            values |= layer
        known = cls.names()
        for name in values:
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                hint = f"did you mean '{close[0]}'?" if close else "--help-all lists the settings"
                raise UsageError(f"unknown setting '{name}'; {hint}")
        return cls.picked_from(values)

    @classmethod
    def picked_from(cls, values: Mapping[str, Any]) -> Self:
        """From those of `values` that are this group's, and else the defaults."""
        picked = {}
        for spec, inner in cls.members():
            if inner:
                picked[spec.name] = inner.picked_from(values)
            elif spec.name in values:
                picked[spec.name] = values[spec.name]
        return cls(**picked)

    @classmethod
    def displaced(cls, earlier: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
        """The earlier settings that `layer` resets, because it names their alternative."""
        return {}

    def flat(self) -> dict[str, Any]:
        """Every setting's value, by its name."""
        values: dict[str, Any] = {}
        for spec, inner in self.members():
            if inner:
                values |= getattr(self, spec.name).flat()
            else:
                values[spec.name] = getattr(self, spec.name)
        return values

    def recorded(self) -> dict[str, Any]:
        values = self.flat()
        return {s.name: values[s.name] for s, _ in self.declared() if s.metadata["recorded"]}

    def to(self, kind: type[Group]) -> Group:
        """Another kind of group, with the values that the two have in common."""
        return kind.picked_from(self.flat())

    def changed(self, **values: Any) -> Self:
        return self.picked_from(self.flat() | values)

    def with_defaults(self, **defaults: Any) -> Self:
        """With these values for the settings that are unset."""
        values = self.flat()
        return self.changed(**{name: defaults[name] for name in defaults if values[name] is None})


def conform(name: str, value: Any, kind: Any) -> Any:
    """`value` as the declared type, or an error that says what the setting takes."""
    if type(value) is kind and (kind is not float or math.isfinite(value)):
        return value
    arguments = get_args(kind)
    if type(None) in arguments:
        return None if value is None else conform(name, value, arguments[0])
    if kind == OneOrMore:
        names = conform(name, value, tuple[str, ...])
        return names if len(names) > 1 else "".join(names)
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        values = tuple(conform(name, item, arguments[0]) for item in items if item != "")
        return values if arguments[0] is float else tuple(dict.fromkeys(values))
    if get_origin(kind) is Literal:
        if value not in arguments:
            raise UsageError(f"{flag(name)} must be one of {', '.join(arguments)}, not {value!r}")
        return value
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if kind is float and type(value) is int:
        return float(value)
    expected = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
    raise UsageError(f"{flag(name)} must be {expected[kind]}, not {value!r}")
