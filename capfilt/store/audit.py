"""RUN/audit.json: the random samples that were drawn, and the marks given (docs/audit.md)."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from datetime import date
from operator import index
from typing import Any, Self

from capfilt.errors import UsageError
from capfilt.io.damage import UNREADABLE
from capfilt.io.locks import held
from capfilt.io.storage import Location

AUDIT, VERSION = "audit.json", 2
PATIENCE_SECONDS = 30

# A picture's checksum, and a text as in `decisions`.
Pair = tuple[str, str]


@dataclass(frozen=True)
class Kept:
    """A pair of the output, and where it was found."""

    shard: str
    position: int
    key: str
    checksum: str
    text: str

    def __post_init__(self) -> None:
        if not all(type(getattr(self, spec.name)) is spec.type for spec in fields(self)):
            raise TypeError("a value is of the wrong kind")
        if not re.fullmatch("[0-9a-f]{32}", self.checksum):
            raise ValueError("a checksum is not one")

    @classmethod
    def of(cls, row: dict[str, Any]) -> Self:
        return cls(*(row[spec.name] for spec in fields(cls)))

    @property
    def pair(self) -> Pair:
        return self.checksum, self.text


@dataclass(frozen=True)
class Mark(Kept):
    """It holds wherever this text goes with this picture, in any version of the output."""

    right: bool


@dataclass(frozen=True)
class RandomSample:
    """Pairs of one version of the output, in the order in which they were drawn."""

    version: str | None
    """A hash of all of that version's pairs. The first format did not record it."""
    pairs: int | None
    """How many that version has."""
    date: str | None
    """When the audit began."""
    seen: int
    """How many of the drawn pairs have had their turn. Those without a mark were skipped."""
    drawn: list[Kept]

    def __post_init__(self) -> None:
        if not 0 <= index(self.seen) <= len(self.drawn):
            raise ValueError("more were seen than drawn")
        if (self.version, self.pairs, self.date) != (None, None, None):
            date.fromisoformat(self.date or "")
            is_version = re.fullmatch("[0-9a-f]+", self.version or "")
            if not is_version or len(self.drawn) > index(self.pairs or 0):
                raise ValueError("it is of no version of an output")


@dataclass
class Audit:
    marks: dict[Pair, Mark] = field(default_factory=dict)
    samples: list[RandomSample] = field(default_factory=list)
    """One for each version that was audited. The last is the one that is being marked."""


def read_audit(root: Location) -> Audit:
    """Empty if the run has no such file. One that can't be read raises UsageError."""
    file = root / AUDIT
    if not file.info():
        return Audit()
    try:
        return parse(file.read_json(), file)
    except UNREADABLE:
        raise UsageError(
            f"{file} is damaged, or is not capfilt's; mend it, or move it to start a new audit"
        ) from None


def parse(stored: dict[str, Any], file: Location) -> Audit:
    if stored["format_version"] > VERSION:
        raise UsageError(f"{file} was written by a later capfilt; upgrade this one")
    samples = stored["samples"] if stored["format_version"] > 1 else first_format(stored["marks"])
    return Audit(
        {mark.pair: mark for mark in map(Mark.of, stored["marks"])},
        [RandomSample(**one | {"drawn": list(map(Kept.of, one["drawn"]))}) for one in samples],
    )


def first_format(marks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The marks of its latest random order are a sample, of a version that it did not record."""
    drawn = [mark for mark in marks if mark["order"] == marks[-1]["order"]]
    return [dict.fromkeys(("version", "pairs", "date")) | {"seen": len(drawn), "drawn": drawn}]


@contextmanager
def changing_audit(root: Location) -> Iterator[Audit]:
    """What the block makes of it is saved. Safe while another command works in the run."""
    file = root / AUDIT
    refusal = f"another capfilt is writing {file}; try again"
    with held(root / "work/audit.lock", refusal, PATIENCE_SECONDS):
        yield (audit := read_audit(root))
        marks = list(audit.marks.values())
        stored = {"format_version": VERSION, "marks": marks, "samples": audit.samples}
        text = json.dumps(stored, indent=1, ensure_ascii=False, default=vars)
        file.write_bytes(text.encode() + b"\n")
