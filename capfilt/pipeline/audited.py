"""Draws the audit's random sample, and states the error rate that its marks give.

A sample is of one version of the output, and so is its figure. Neither follows a later change.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from capfilt.records import fingerprint
from capfilt.rules.intervals import CONFIDENCE, unseen_wrong
from capfilt.store.audit import Audit, Kept, Mark, RandomSample

MOST_DRAWN = 1000
# Stands in for a size that was not recorded. A larger output only gets a wider interval.
COUNTLESS = 10**9


@dataclass(frozen=True)
class ErrorRate:
    rate: float
    """The share of wrong pairs among those that were marked."""
    low: float
    high: float
    confidence: float
    sampled: int
    sampled_wrong: int
    skipped: int
    """Those of the sample that have no mark. The interval allows for any of them being wrong."""
    version: str | None
    """Of the output that was sampled. `pairs` is that version's size, and `date` the audit's."""
    pairs: int | None
    date: str | None

    def __str__(self) -> str:
        if self.low == self.high:
            return f"{self.rate:.1%}"
        return (
            f"{self.rate:.1%} ({self.confidence:.0%} interval: {self.low:.1%} to {self.high:.1%})"
        )

    def statement(self, is_current: bool) -> str:
        """The figure in plain sentences, and which version of the output it is of."""
        pairs = f"{self.pairs or 0:,} pairs"
        audited = f"version {self.version}, audited on {self.date}"
        if is_current:
            found = f"Wrong pairs: {self} of this output's {pairs} ({audited})."
        elif self.version:
            found = (
                "This output has changed since its audit, and is not measured as it is now. "
                f"Wrong pairs in the earlier one: {self} of {pairs} ({audited})."
            )
        else:
            found = (
                "This output may have changed since its audit, which did not record a version. "
                f"Wrong pairs at that time: {self}."
            )
        sample = "all" if self.sampled == self.pairs else "a random sample of"
        skipped = f" and {self.skipped:,} skipped" if self.skipped else ""
        marked = f"{self.sampled_wrong:,} marked wrong{skipped}"
        return f"{found} Looked at: {sample} {self.sampled:,}, with {marked}."


class Contents(NamedTuple):
    """What one shard gives to the output."""

    pairs: int
    digest: str

    @staticmethod
    def of(decisions: pa.Table) -> "Contents":
        kept = decisions.select(["checksum", "text"]).filter(decisions["kept"])
        return Contents(len(kept), fingerprint(kept.to_pydict()))


def version_of(shards: Sequence[Contents]) -> str:
    """It changes with any kept pair, and with nothing else: not with a rule that drops none."""
    return fingerprint([shard.digest for shard in shards if shard.pairs])[:12]


def draw(shards: Sequence[Contents], decisions: Callable[[int], pa.Table]) -> RandomSample:
    """`decisions` gives the table of the n-th shard.

    The version is the seed. So no one can draw again until the figure pleases, and the sample of
    a corrected output does not favour the pairs that were corrected.
    """
    version, starts = version_of(shards), np.cumsum([0, *(shard.pairs for shard in shards)])
    pairs = int(starts[-1])
    numbers = np.array(Random(version).sample(range(pairs), min(pairs, MOST_DRAWN)), int)
    shard_of, found = np.searchsorted(starts, numbers, "right") - 1, dict[int, Kept]()
    for shard in np.unique(shard_of).tolist():
        table, wanted = decisions(shard), numbers[shard_of == shard]
        rows = table.take(np.flatnonzero(table["kept"].to_numpy())[wanted - starts[shard]])
        found |= dict(zip(wanted, map(Kept.of, rows.to_pylist()), strict=True))
    today = datetime.now(UTC).date().isoformat()
    return RandomSample(version, pairs, today, 0, [found[number] for number in numbers])


def take_up(audit: Audit, sample: RandomSample) -> None:
    """Make it the sample that is being marked. One of the same version goes on where it ended."""
    if earlier := next((one for one in audit.samples if one.version == sample.version), None):
        sample = replace(sample, seen=earlier.seen, date=earlier.date)
    others = (one for one in audit.samples if one.seen and one is not earlier)
    audit.samples = [*(replace(one, drawn=one.drawn[: one.seen]) for one in others), sample]
    advance(audit, sample.seen)


def give_mark(audit: Audit, number: int, right: bool | None) -> None:
    """Mark that pair of the last sample, or with None leave it without a mark."""
    kept = audit.samples[-1].drawn[number]
    audit.marks.pop(kept.pair, None)
    if right is not None:
        audit.marks[kept.pair] = Mark(**vars(kept), right=right)
    advance(audit, number + 1)


def advance(audit: Audit, seen: int) -> None:
    """A pair with an earlier mark counts only once the audit has passed it. Earlier marks alone
    would flatter an output from which the pairs marked wrong were removed."""
    sample = audit.samples[-1]
    sample = replace(sample, seen=max(sample.seen, seen))
    is_finished = turn(audit, sample) == len(sample.drawn)
    audit.samples[-1] = replace(sample, seen=len(sample.drawn)) if is_finished else sample


def turn(audit: Audit, sample: RandomSample) -> int:
    """The number of the next pair to mark, or the sample's size if none is left."""
    ahead = range(sample.seen, len(sample.drawn))
    return next((n for n in ahead if sample.drawn[n].pair not in audit.marks), len(sample.drawn))


def error_rate(audit: Audit, sample: RandomSample) -> ErrorRate | None:
    marks = [mark for kept in sample.drawn[: sample.seen] if (mark := audit.marks.get(kept.pair))]
    if not marks:
        return None
    seen, pairs = sample.seen, sample.pairs or COUNTLESS
    wrong, skipped = sum(not mark.right for mark in marks), seen - len(marks)
    least = wrong + unseen_wrong(wrong, seen, pairs - seen)[0]
    most = wrong + skipped + unseen_wrong(wrong + skipped, seen, pairs - seen)[1]
    rate = wrong / len(marks)
    return ErrorRate(
        rate=rate,
        low=min(least / pairs, rate),
        high=max(most / pairs, rate),
        confidence=CONFIDENCE,
        sampled=seen,
        sampled_wrong=wrong,
        skipped=skipped,
        version=sample.version,
        pairs=sample.pairs,
        date=sample.date,
    )


def published(audit: Audit, version: str) -> ErrorRate | None:
    """The figure of that version of the output or, if it has none, the latest of any."""
    rates = [rate for sample in reversed(audit.samples) if (rate := error_rate(audit, sample))]
    return max(rates, key=lambda rate: rate.version == version, default=None)
