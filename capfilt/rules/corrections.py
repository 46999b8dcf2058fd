"""What a person has said of single pictures (docs/corrections.md)."""

import heapq
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, get_args

from capfilt.records import EDITED, SOURCES, fingerprint

Action = Literal["drop", "keep", "choose", "edit", "write", "rename", "undo"]


@dataclass(frozen=True)
class Correction:
    """One line of corrections.jsonl. A wrong one raises ValueError."""

    checksum: str
    """The picture's, as in `decisions`."""
    action: Action
    text: str | None = None
    """Without one, `drop`, `keep` and `undo` are about the whole picture."""
    replaces: str | None = None
    """For `edit`: the text as it was."""
    source: str | None = None
    """That of the text which is kept, chosen or replaced. It matters once that text is gone."""
    key: str | None = None
    """The sample's. It tells people which picture is meant, and tells copies of it apart."""
    only: bool | None = None
    """Whether the line is for the copy with that key alone."""
    shard: str | None = None
    """With `only`, where copies have the same key too."""
    names: tuple[str, ...] | None = None
    """For `rename`: the picture's files in RUN/folder, one for each of its pairs."""
    time: str | None = field(default=None, compare=False)
    """When it was said, in ISO 8601. It tells whether an edited sidecar is older."""

    def __post_init__(self) -> None:
        if isinstance(self.names, list):
            object.__setattr__(self, "names", tuple(self.names))
        self._check_types()
        if not re.fullmatch("[0-9a-f]{32}", self.checksum or ""):
            raise ValueError('"checksum" must be the picture\'s 32 hex digits, as in decisions/')
        if self.action not in get_args(Action):
            raise ValueError(f'"action" must be one of {", ".join(get_args(Action))}')
        needs_text = self.action in ("choose", "edit", "write") or self.text is not None
        if needs_text and not (self.text or "").strip():
            raise ValueError(f'"{self.action}" needs a "text" that is not empty')
        if (self.action == "edit") != (self.replaces is not None):
            raise ValueError('"edit" needs "replaces", and no other action takes it')
        if (self.action == "rename") != bool(self.names):
            raise ValueError('"rename" needs "names", and no other action takes them')
        if (self.only and self.key is None) or (self.shard and not self.only):
            raise ValueError('"only" needs a "key", and "shard" needs "only"')
        if self.source not in (None, *SOURCES, EDITED):
            raise ValueError(f'"source" must be one of {", ".join((*SOURCES, EDITED))}')
        if self.time:
            datetime.fromisoformat(self.time)

    def _check_types(self) -> None:
        if not isinstance(self.only, bool | None):
            raise ValueError('"only" must be true or false')
        if not isinstance(self.names, tuple | None):
            raise ValueError('"names" must be a list')
        texts = [item for item in vars(self).items() if item[0] not in ("only", "names")]
        for name, value in [*texts, *(("names", name or 0) for name in self.names or ())]:
            if not isinstance(value, str | None):
                raise ValueError(f'"{name}" must be in quotes')
            (value or "").encode()  # JSON can spell half of a character, which no table can hold.

    @property
    def meaning(self) -> dict[str, Any]:
        """What digests are made of. Most lines use only the first six fields."""
        later = ("only", "shard", "names")
        return {k: v for k, v in vars(self).items() if k != "time" and (v or k not in later)}


class Corrections:
    """All lines, in order."""

    def __init__(self, lines: Iterable[Correction] = ()) -> None:
        self.lines = list(lines)
        self.by_picture: dict[str, list[Correction]] = {}
        # Line numbers, by checksum and `only` key. A picture may have thousands of copies.
        self._numbers: dict[tuple[str, str | None], list[int]] = {}
        for number, line in enumerate(self.lines):
            self.by_picture.setdefault(line.checksum, []).append(line)
            about = line.checksum, line.key if line.only else None
            self._numbers.setdefault(about, []).append(number)

    def __bool__(self) -> bool:
        return bool(self.lines)

    @cached_property
    def digest(self) -> str | None:
        return fingerprint([line.meaning for line in self.lines]) if self.lines else None

    @cached_property
    def standing_digest(self) -> str | None:
        """Unlike `digest`, it is the same again after a line has been added and undone."""
        standing = [line.meaning for each in sorted(self.by_picture) for line in self.of(each)]
        return fingerprint(standing) if standing else None

    def of(
        self, checksum: str, key: str | None = None, shard: str | None = None
    ) -> list[Correction]:
        """Return a sample's lines, or without `key` all of a picture's, less those undone.

        Copies of a picture share the lines that don't say `only`. But from the first line with its
        own key on, a copy no longer follows the lines that have other keys.
        """
        standing: list[Correction] = []
        is_apart = False
        for line in self._that_may_concern(checksum, key):
            if shard and line.shard not in (None, input_name(shard)):
                continue
            is_apart |= key is not None and line.key == key
            if is_apart and line.key not in (key, None):
                continue
            if line.action != "undo":
                standing.append(line)
            elif line.text is None:
                standing = []
            else:
                standing = [kept for kept in standing if wording(kept.text) != wording(line.text)]
        return standing

    def _that_may_concern(self, checksum: str, key: str | None) -> list[Correction]:
        if key is None:
            return self.by_picture.get(checksum, [])
        shared, single = (self._numbers.get((checksum, only), []) for only in (None, key))
        return [self.lines[number] for number in heapq.merge(shared, single)]


def input_name(shard: str) -> str:
    """A shard's name without its `#2`, which depends on when its pictures were added."""
    return re.sub(r"#\d+$", "", shard)


def wording(text: str | None) -> str:
    """Texts that differ only in their spacing are one text."""
    return " ".join((text or "").split())
