"""Notices an input that has become less than it was, such as by a cut picture or a lost sidecar.

That fails no read, yet new output made from it would lose pairs that the old output has.
"""

from typing import Any, NamedTuple

from capfilt.errors import ShardError
from capfilt.records import HUMAN, WEB, Shard
from capfilt.store.passes import Pass
from capfilt.store.receipts import Receipt

SIGNS_OF_DAMAGE = ("no image", "unreadable image", "unreadable JSON")


class Condition(NamedTuple):
    samples: int
    """Those that are readable."""
    texts: int
    version: str | None
    """Of the input, and below of the settings for reading it. Format version 2 noted neither."""
    reading: str | None

    @staticmethod
    def of(decided: Receipt) -> "Condition":
        damaged = sum(decided["samples_dropped"].get(reason, 0) for reason in SIGNS_OF_DAMAGE)
        texts = sum(decided["texts_read"].get(source, 0) for source in (WEB, HUMAN))
        version, reading = decided.get("input", (None, None))
        return Condition(decided["samples_read"] - damaged, texts, version, reading)

    def lost_since(self, then: "Condition") -> str | None:
        if self.version == then.version:
            return None
        if self.samples < then.samples:
            return f"{then.samples - self.samples} samples"
        is_read_alike = then.reading in (self.reading, None)
        if self.texts < then.texts and is_read_alike:
            return f"{then.texts - self.texts} texts"
        return None


def with_history(decided: Receipt, shard: Shard, of: Pass, replaced: Receipt | None) -> Receipt:
    """Decisions note what they were made from, and a better condition that came before. That
    stands in where an output's own receipt does not say."""
    decided = decided | {"input": [shard.stored_as[1], of.reading_fingerprint]}
    if replaced and not (shard.is_pruned or shard.limit):
        then = Condition(*replaced.get("before") or Condition.of(replaced))
        if Condition.of(decided).lost_since(then):
            return decided | {"before": then}
    return decided


def require_no_loss(shard: Shard, decided: Receipt, when_exported: list[Any] | None) -> None:
    then = when_exported or decided.get("before")
    if (
        then
        and not shard.is_pruned
        and (lost := Condition.of(decided).lost_since(Condition(*then)))
    ):
        raise ShardError(
            f"{lost} that were readable are now damaged or gone, so its output stays as it is; "
            "restore them, or give them up with --prune"
        )
