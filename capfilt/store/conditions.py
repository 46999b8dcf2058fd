"""Notices an input that has become less than it was, such as by a cut picture or a lost sidecar.

That fails no read, yet new output made from it would lose pairs that the old output has.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from capfilt.errors import ShardError
from capfilt.records import HUMAN, WEB, Shard
from capfilt.store.passes import Pass

SIGNS_OF_DAMAGE = ("no image", "unreadable image", "unreadable JSON")


class Condition(NamedTuple):
    """How much of an input shard could be read."""

    samples: int
    """How many are readable."""
    texts: int
    version: str | None
    """The input's, if it is known."""
    reading: str | None
    """The fingerprint of the settings for reading it, if that is known."""

    @staticmethod
    def of(decided: dict[str, Any]) -> "Condition":
        damaged = sum(decided["samples_dropped"].get(reason, 0) for reason in SIGNS_OF_DAMAGE)
        texts = sum(decided["texts_read"].get(source, 0) for source in (WEB, HUMAN))
        version, reading = decided["input"]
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


def with_history(
    decided: dict[str, Any], shard: Shard, of: Pass, replaced: dict[str, Any] | None
) -> dict[str, Any]:
    """Add to a receipt of decisions what they were made from, and any better condition that the
    input had before. That stands in if the output's receipt is lost."""
    decided = decided | {"input": [shard.stored_as[1], of.reading_fingerprint]}
    if replaced and not (shard.is_pruned or shard.limit):
        then = Condition(*replaced.get("before") or Condition.of(replaced))
        if Condition.of(decided).lost_since(then):
            return decided | {"before": then}
    return decided


def require_no_loss(
    shard: Shard, decided: dict[str, Any], when_exported: Sequence[Any] | None
) -> None:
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
