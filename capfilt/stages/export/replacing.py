"""Decides which old output may make way, and for what. It may be the only copy of its pairs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from capfilt.errors import ShardError, UsageError
from capfilt.io.storage import Location, for_each
from capfilt.rundir.receipts import Receipt
from capfilt.rundir.state import RunDir
from capfilt.stages.export.packing import Pack
from capfilt.stages.export.survey import OldPiece, Survey
from capfilt.stages.select import Selected

SIGNS_OF_DAMAGE = ("no image", "unreadable image", "unreadable JSON")


@dataclass
class Exchange:
    """New output shards, and the old ones that hold the same inputs or names. They change places
    all at once. Without `--repack` that is one for one."""

    packs: list[Pack] = field(default_factory=list)
    old: list[OldPiece] = field(default_factory=list)

    @property
    def old_inputs(self) -> set[str]:
        return {stem for piece in self.old for stem in piece.inputs}


def exchanges(survey: Survey, all_at_once: bool) -> list[Exchange]:
    """Each is as small as it can be, unless the old output has to go `all_at_once`."""
    leaders: dict[str, str] = {}

    def leader(key: str) -> str:
        while (next_up := leaders.setdefault(key, key)) != key:
            leaders[key] = key = leaders[next_up]
        return key

    def join(own: str, others: Iterable[str]) -> None:
        for other in others:
            leaders[leader(other)] = leader(own)

    for piece in survey.old:
        name = piece.id.partition("-")[0]
        join(name, [*piece.inputs, *(["all"] if all_at_once else [])])
    for pack in survey.pending:
        join(pack.id, [key for key in (pack.name, *pack.inputs) if key in leaders])
    found: dict[str, Exchange] = {}
    for pack in survey.pending:
        found.setdefault(leader(pack.id), Exchange()).packs.append(pack)
    for piece in survey.old:
        found.setdefault(leader(piece.id.partition("-")[0]), Exchange()).old.append(piece)
    return list(found.values())


def require_inputs(run: RunDir, old: list[OldPiece]) -> None:
    stems = {stem for piece in old for stem in piece.inputs}
    shards = [run.with_entries(shard) for shard in run.shards if shard.stem in stems]
    sources = [Location(url) for url in sorted({url for s in shards for url in s.image_files})]
    for source, info in zip(sources, for_each(Location.info, sources), strict=True):
        if not info:
            raise UsageError(
                f"the input {source} is gone, so the output stays as it is; restore it, give "
                "`capfilt run` its new place, or give up its results with `capfilt run --prune`"
            )


class Condition(NamedTuple):
    """Of an input shard's samples. An output's receipt notes it, to compare with later."""

    readable: int
    damaged: int

    @staticmethod
    def of(selected: Selected) -> "Condition":
        counts = selected.receipt
        damaged = sum(counts["samples_dropped"].get(reason, 0) for reason in SIGNS_OF_DAMAGE)
        return Condition(counts["samples_read"] - damaged, damaged)


def describe_pack(pack: Pack, files: list[str], pairs: int) -> Receipt:
    conditions = {piece.of.shard.stem: Condition.of(piece.of) for piece in pack.slices}
    counts = {"pairs": pairs, "samples": pack.samples}
    return {"files": files, "inputs": pack.inputs, "conditions": conditions} | counts


def new_damage(selected: Selected, old: Iterable[OldPiece]) -> ShardError | None:
    """A cut picture or a salvaged tar fails no shard, but would leave less output than there is."""
    now = Condition.of(selected)
    for piece in old:
        then = Condition(*piece.receipt.get("conditions", {}).get(selected.shard.stem, now))
        is_worse = selected.receipt["salvaged"] or now.damaged > then.damaged
        if is_worse and (lost := then.readable - now.readable) > 0:
            return ShardError(
                f"{lost} samples that were readable are not any more, so its output stays as it "
                "is; restore them, or give them up with --prune"
            )
    return None
