"""Decides which old output may make way, and for what. It may be the only copy of its pairs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from capfilt.errors import UsageError
from capfilt.io.storage import Location, for_each
from capfilt.pipeline.conditions import Condition
from capfilt.pipeline.export.packing import Pack
from capfilt.pipeline.export.survey import OldPiece, Survey
from capfilt.pipeline.select import selected
from capfilt.store.receipts import Receipt
from capfilt.store.state import RunDir


@dataclass
class Exchange:
    """New output shards, and the old ones that hold the same inputs or names. They change places
    all at once. Without `--repack` that is one for one."""

    packs: list[Pack] = field(default_factory=list)
    old: list[OldPiece] = field(default_factory=list)
    awaited: set[str] = field(default_factory=set)
    """The ids of the packs that it still waits for."""

    @property
    def old_inputs(self) -> set[str]:
        return {stem for piece in self.old for stem in piece.inputs}


def exchanges(survey: Survey, all_at_once: bool) -> list[Exchange]:
    """Each is as small as it can be, unless the old output has to go `all_at_once`."""
    leaders: dict[str, str] = {}

    def leader(key: str) -> str:
        while leaders.setdefault(key, key) != key:
            leaders[key] = leaders[leaders[key]]  # Keeps the chains short.
            key = leaders[key]
        return key

    def join(own: str, others: Iterable[str]) -> None:
        for other in others:
            leaders[leader(other)] = leader(own)

    for piece in survey.old:
        name = piece.id.partition("-")[0]
        join(name, [*piece.inputs, *piece.places, *(["all"] if all_at_once else [])])
    for pack in survey.pending:
        join(pack.id, [key for key in (pack.name, *pack.inputs, *pack.places) if key in leaders])
    found: dict[str, Exchange] = {}
    for pack in survey.pending:
        found.setdefault(leader(pack.id), Exchange()).packs.append(pack)
    for piece in survey.old:
        found.setdefault(leader(piece.id.partition("-")[0]), Exchange()).old.append(piece)
    return list(found.values())


def require_inputs(run: RunDir) -> None:
    """Before anything is written: those of the output that may have to be replaced."""
    stems = {stem for piece in Survey(run, selected(run)).old for stem in piece.inputs}
    shards = [run.with_entries(shard) for shard in run.shards if shard.stem in stems]
    sources = [Location(url) for url in sorted({url for s in shards for url in s.image_files})]
    for source, info in zip(sources, for_each(Location.info, sources), strict=True):
        if not info:
            raise UsageError(
                f"the input {source} is gone, so the output stays as it is; restore it, give "
                "`capfilt run` its new place, or give up its results with `capfilt run --prune`"
            )


def describe_pack(pack: Pack, files: list[str], pairs: int) -> Receipt:
    slices = {piece.of.shard.stem: piece for piece in pack.slices}
    return {
        "files": files,
        "pairs": pairs,
        "samples": pack.samples,
        "inputs": pack.inputs,
        "spans": {stem: [own.start, own.stop, own.is_last] for stem, own in slices.items()},
        "conditions": {stem: Condition.of(own.of.receipt) for stem, own in slices.items()},
    }
