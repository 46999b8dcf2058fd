"""Words that could be the pictures' texts, and the message that asks the user about them."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from capfilt.display import plain
from capfilt.errors import UnclearInput
from capfilt.settings.reading import NO_FIELD

MOST_SHOWN, EXAMPLE_WIDTH = 8, 80
DESCRIPTION = re.compile(r"(?i)caption|desc|summary|response|answer|te?xt")


@dataclass(frozen=True)
class Offer:
    """Some unused words, and what takes them."""

    example: str
    pictures: set[tuple[str, str]]
    """Those that it has words for, as a shard's URL and a key."""
    fields: tuple[str, ...] = ()
    """For `--text-field`."""
    tables: tuple[str, ...] = ()
    """Further inputs."""
    settings: tuple[tuple[str, str], ...] = ()
    """Other flags, without their dashes, and their values."""
    instead_of: tuple[str, ...] = ()
    """The fields that it would replace."""
    remedy: str = ""
    """What to do, if no argument takes it."""

    def completes(self, other: "Offer") -> bool:
        """Whether the two are for different pictures, and one command can take both."""
        is_alike = (self.settings, bool(self.fields)) == (other.settings, bool(other.fields))
        is_flags = not (self.remedy or other.remedy)
        return is_alike and is_flags and self.pictures.isdisjoint(other.pictures)


def promise(offer: Offer) -> tuple[bool, bool, int]:
    """The likeliest advice comes first."""
    is_well_named = all(DESCRIPTION.search(name.rpartition(".")[2]) for name in offer.fields)
    return not offer.remedy, is_well_named, len(offer.pictures)


def completed(offer: Offer, offers: list[Offer]) -> Offer:
    """Add to an offer those for the other pictures, which naming it alone would leave bare."""
    for other in offers:
        if other.completes(offer):
            offer = replace(
                offer,
                pictures=offer.pictures | other.pictures,
                fields=tuple(dict.fromkeys((*offer.fields, *other.fields))),
                tables=tuple(dict.fromkeys((*offer.tables, *other.tables))),
            )
    return offer


def question(cause: str, offers: list[Offer], in_use: dict[str, str], role: str) -> UnclearInput:
    """`in_use` has an example of each field that gives texts now. A `role` such as `human` starts
    the names of this input's flags."""
    offers = sorted(offers, key=promise, reverse=True)[: 4 * MOST_SHOWN]
    lines: dict[frozenset[str], str] = {}
    for offer in (completed(offer, offers) for offer in offers):
        kept = [name for name in in_use if name not in offer.instead_of] if offer.fields else []
        words = arguments(offer, kept, role)
        how = offer.remedy or shlex.join(words)
        lines.setdefault(frozenset(words or [how]), f"{how}    {shown(offer.example)}".rstrip())
    declining = shlex.join(arguments(Offer("", set()), list(in_use) or [NO_FIELD], role))
    effect = shown(next(iter(in_use.values()))) if in_use else "goes on without texts"
    choices = [*list(lines.values())[:MOST_SHOWN], f"{declining}    {effect}"]
    return UnclearInput(f"{cause}. Add one of these to the command, or do what it says:", choices)


def arguments(offer: Offer, kept: Sequence[str], role: str) -> list[str]:
    fields = (("text-field", name) for name in dict.fromkeys((*kept, *offer.fields)))
    words = [word for table in offer.tables for word in ([f"--{role}"] * bool(role) + [table])]
    for name, value in (*offer.settings, *fields):
        flag = flag_of(role, name)
        words += [f"{flag}={value}"] if value.startswith("-") else [flag, value]
    return words


def flag_of(role: str, name: str) -> str:
    return f"--{role}-{name}" if role else f"--{name}"


def shown(example: str) -> str:
    return example and f'takes "{plain(" ".join(example.split()), EXAMPLE_WIDTH)}"'
