"""The audit's random sample of the kept pairs, and the error rate that its marks give.

A hash gives every pair a place in a line. The sample is the start of that line, up to the first
pair that has no mark, so it is uniform whatever the rules now keep (docs/review.md).
"""

import hashlib
import heapq
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from capfilt.records import fingerprint
from capfilt.rules.corrected import uncorrected
from capfilt.rules.corrections import Corrections
from capfilt.rules.intervals import CONFIDENCE, unseen_wrong
from capfilt.store.audit import Audit, Mark, Pair
from capfilt.store.run import Run

# How many of the next pairs are told, so that their pictures can be loaded in time.
LOOKAHEAD = 4


@dataclass(frozen=True)
class ErrorRate:
    rate: float
    """The share of the kept pairs that is wrong, as estimated."""
    low: float
    high: float
    confidence: float
    pairs: int
    """All that are kept."""
    sampled: int
    sampled_wrong: int
    sampled_corrected: int
    """Those of the sample that a correction has since removed."""
    marked_before: int
    """Kept pairs whose marks are from an earlier audit. They stand only for themselves."""

    def __str__(self) -> str:
        if self.low == self.high:
            return f"{self.rate:.1%}"
        return (
            f"{self.rate:.1%} ({self.confidence:.0%} interval: {self.low:.1%} to {self.high:.1%})"
        )

    @property
    def statement(self) -> str:
        """The figure in plain sentences, for the terminal, the report and the dataset card."""
        return (
            f"Wrong pairs: {self} of the {self.pairs:,} that are kept. In a random sample of "
            f"{self.sampled:,}, {self.sampled_wrong:,} were marked wrong."
        )


class Placed(NamedTuple):
    """A kept pair."""

    place: bytes
    shard: str
    position: int
    checksum: str
    text: str


@dataclass(frozen=True)
class Findings:
    """All that the audit needs of one shard."""

    kept: int
    marked: list[tuple[bytes, Mark]]
    """Each kept pair that has a mark, with its place."""
    unmarked: list[Placed]
    """The first few in line."""
    corrected: list[tuple[bytes, Mark]]
    """The marked pairs that a correction has removed."""
    corrected_unseen: int
    """How many others corrections have removed."""


def fresh_order(run: Run, corrections: Corrections) -> str:
    """No one can draw again until the figure pleases: only another output gets another order.
    A filter that was fitted to the marks gives other scores, and so is measured on new pairs."""
    return fingerprint(scores_name(run), corrections.standing_digest)


def present_order(run: Run, audit: Audit, corrections: Corrections) -> str:
    return audit.orders.get(scores_name(run)) or fresh_order(run, corrections)


def scores_name(run: Run) -> str:
    return run.scores.fingerprint if run.scores else ""


def place(order: str, shard: str, position: int, text: str) -> bytes:
    return hashlib.blake2b(f"{order}\0{shard}\0{position}\0{text}".encode(), digest_size=8).digest()


def kept_pairs(decisions: pa.Table) -> list[tuple[int, str, str]]:
    kept = decisions.select(["position", "checksum", "text"]).filter(decisions["kept"])
    return list(zip(*(column.to_pylist() for column in kept.columns), strict=True))


def examine(shard: str, decisions: pa.Table, marks: Mapping[Pair, Mark], order: str) -> Findings:
    """`decisions` have the corrections laid over them."""
    kept, marked, unmarked = kept_pairs(decisions), [], []
    for position, checksum, text in kept:
        at = place(order, shard, position, text)
        if mark := marks.get((checksum, text)):
            marked.append((at, mark))
        else:
            unmarked.append((at, shard, position, checksum, text))
    by_rules = uncorrected(decisions)
    removed = set() if by_rules is decisions else set(kept_pairs(by_rules)).difference(kept)
    # What only a correction kept is no pair of the rules', but a later one may have removed it.
    by_hand = (m for m in marks.values() if m.by_hand and m.shard == shard)
    removed |= {(mark.position, *mark.pair) for mark in by_hand}.difference(kept)
    corrected = [
        (place(order, shard, position, text), marks[checksum, text])
        for position, checksum, text in removed
        if (checksum, text) in marks
    ]
    first = [Placed(*pair) for pair in heapq.nsmallest(LOOKAHEAD, unmarked)]
    return Findings(len(kept), marked, first, corrected, len(removed) - len(corrected))


def next_in_line(shards: Iterable[Findings]) -> list[Placed]:
    return heapq.nsmallest(LOOKAHEAD, (pair for shard in shards for pair in shard.unmarked))


def error_rate(shards: list[Findings], order: str) -> ErrorRate | None:
    """None if the marks say nothing of the pairs that have none.

    Marked pairs that are kept count as what they are. The others are estimated from the sample.
    A pair stays in the sample after it has been corrected: mending the ten wrong ones among a
    hundred has not mended those that they stand for.
    """
    waiting = next_in_line(shards)

    def sampled(marks: Iterable[tuple[bytes, Mark]]) -> list[Mark]:
        reached = (mark for at, mark in marks if not waiting or at < waiting[0].place)
        return [mark for mark in reached if mark.order == order]

    marked = [mark for shard in shards for mark in shard.marked]
    earlier = [mark for _, mark in marked if mark.order != order]
    present, gone = sampled(marked), sampled(mark for shard in shards for mark in shard.corrected)
    sample, pairs = present + gone, sum(shard.kept for shard in shards)
    unseen, known = pairs - len(earlier) - len(present), wrong(earlier + present)
    if not pairs or (unseen and not sample):
        return None
    low, high = unseen_wrong(wrong(sample), len(sample), unseen)
    if gone and (others := sum(shard.corrected_unseen for shard in shards)):
        # The unseen pairs have been corrected too, perhaps as thoroughly as the sample. If so,
        # the sample that is left describes them. Each correction moves a bound by one at most.
        least, most = unseen_wrong(wrong(present), len(present), unseen)
        low, high = max(low - others, min(low, least)), min(high + others, max(high, most))
    expected = min(max(unseen * wrong(sample) / len(sample), low), high) if unseen else 0
    # Marks beyond the end of the sample estimate nothing, but their wrong pairs are certain.
    certain = wrong([mark for _, mark in marked]) - known
    expected, low, high = max(expected, certain), max(low, certain), max(high, certain)
    return ErrorRate(
        rate=(known + expected) / pairs,
        low=(known + low) / pairs,
        high=(known + high) / pairs,
        confidence=CONFIDENCE,
        pairs=pairs,
        sampled=len(sample),
        sampled_wrong=wrong(sample),
        sampled_corrected=len(gone),
        marked_before=len(earlier),
    )


def wrong(marks: list[Mark]) -> int:
    return sum(not mark.right for mark in marks)
