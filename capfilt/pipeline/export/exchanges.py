"""Works out which old output each new output shard displaces. That may be its pairs' only copy."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from capfilt.pipeline.export.packs import Pack, place
from capfilt.pipeline.export.survey import Survey
from capfilt.readers.grouping import stem
from capfilt.settings.exporting import Format
from capfilt.store.outputs import Receipt


@dataclass
class Exchange:
    """New output shards, and the old ones that hold the same inputs or names. They change places
    all at once. Without `--repack` that is one for one."""

    packs: list[Pack] = field(default_factory=list)
    old: list[tuple[Format, Receipt]] = field(default_factory=list)
    awaited: set[str] = field(default_factory=set)
    """The ids of the packs that are still to be staged."""

    @property
    def old_inputs(self) -> set[str]:
        return {number for _, receipt in self.old for number in receipt.inputs}


def exchanges(survey: Survey, all_at_once: bool) -> list[Exchange]:
    """Return the smallest exchanges, or a single one if the old output has to go `all_at_once`."""
    leaders: dict[str, str] = {}  # A union-find over shards' numbers and files' names.

    def leader(key: str) -> str:
        while leaders.setdefault(key, key) != key:
            leaders[key] = leaders[leaders[key]]  # Keeps the chains short.
            key = leaders[key]
        return key

    def join(key: str, others: Iterable[str]) -> None:
        for other in others:
            leaders[leader(other)] = leader(key)

    for format, old in survey.old:
        # In a folder, its files' names may be wanted for the samples of any other shard.
        places = (place(stem(name)) for name in old.files if format == "folder")
        join(old.number, [*old.inputs, *places, *(["all"] if all_at_once else [])])
    for pack in survey.pending:
        join(pack.id, [key for key in (pack.name, *pack.inputs, *pack.places) if key in leaders])
    found: dict[str, Exchange] = {}
    for pack in survey.pending:
        found.setdefault(leader(pack.id), Exchange()).packs.append(pack)
    for format, old in survey.old:
        found.setdefault(leader(old.number), Exchange()).old.append((format, old))
    return list(found.values())
