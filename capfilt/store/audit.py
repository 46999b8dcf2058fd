"""Which kept pairs a person has marked right or wrong: RUN/audit.json (docs/review.md)."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any

from capfilt.errors import UsageError
from capfilt.io.damage import UNREADABLE
from capfilt.io.locks import held
from capfilt.io.storage import Location

AUDIT, VERSION = "audit.json", 1
PATIENCE_SECONDS = 30

# A picture's checksum, and a text.
Pair = tuple[str, str]


@dataclass(frozen=True)
class Mark:
    checksum: str
    text: str
    """As in `decisions`: without any trigger word."""
    right: bool
    source: str
    shard: str
    position: int
    key: str
    order: str
    """The random order in which the pair last came up."""
    by_hand: bool
    """Whether only a correction kept the pair then."""

    def __post_init__(self) -> None:
        if not all(type(getattr(self, spec.name)) is spec.type for spec in fields(self)):
            raise TypeError("a value is of the wrong kind")
        if not re.fullmatch("[0-9a-f]{32}", self.checksum):
            raise ValueError("a checksum is not one")

    @property
    def pair(self) -> Pair:
        return self.checksum, self.text


@dataclass
class Audit:
    marks: dict[Pair, Mark] = field(default_factory=dict)
    orders: dict[str, str] = field(default_factory=dict)
    """By the fingerprint of the scores: the random order in which their pairs are audited."""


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
    marks = [Mark(**mark) for mark in stored["marks"]]
    return Audit({mark.pair: mark for mark in marks}, dict(stored["orders"]))


@contextmanager
def changing_audit(root: Location) -> Iterator[Audit]:
    """What the block makes of it is saved. Safe while another command works in the run."""
    file = root / AUDIT
    refusal = f"another capfilt is writing {file}; try again"
    with held(root / "work/audit.lock", refusal, PATIENCE_SECONDS):
        yield (audit := read_audit(root))
        marks = [vars(mark) for mark in audit.marks.values()]
        stored = {"format_version": VERSION, "orders": audit.orders, "marks": marks}
        file.write_bytes(json.dumps(stored, indent=1, ensure_ascii=False).encode() + b"\n")
