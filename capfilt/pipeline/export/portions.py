"""Divides each input shard's kept samples among the dataset's splits."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from capfilt.io.tables import iterate_rows, read_table
from capfilt.readers.splits import Clue, Splits
from capfilt.settings.exporting import ExportSettings
from capfilt.store.decisions import Selected
from capfilt.store.run import Run

# One sample's rows of decisions.
Rows = list[dict[str, Any]]


@dataclass(frozen=True, eq=False)
class Portion:
    """The output samples that one input shard gives to one split. Mostly that is all of them."""

    of: Selected
    split: str
    """The subfolder of the output. It is "" if the dataset has no splits."""
    count: int
    clues: frozenset[Clue] = frozenset()
    """Those of its samples, if the shard has others too."""

    def holds(self, rows: Rows) -> bool:
        return not self.clues or Clue.of(rows[0]) in self.clues

    def samples(self, run: Run) -> Iterator[Rows]:
        return filter(self.holds, by_sample(run, self.of))


def portions(run: Run, selection: list[Selected], options: ExportSettings) -> list[Portion]:
    counts = {one.shard: counts_by_clue(one, options) for one in selection}
    splits = Splits({shard: counts.get(shard, ()) for shard in run.shards})
    found = []
    for one in selection:
        by_split: dict[str, dict[Clue, int]] = {}
        for clue, count in counts[one.shard].items():
            by_split.setdefault(splits.of(one.shard, clue), {})[clue] = count
        for split, part in sorted(by_split.items()):
            clues = frozenset(part if len(by_split) > 1 else ())
            found.append(Portion(one, split, sum(part.values()), clues))
    return [portion for portion in found if portion.count]


def counts_by_clue(selected: Selected, options: ExportSettings) -> dict[Clue, int]:
    receipt = selected.receipt
    whole = "", (), receipt["samples_kept"], sum(receipt["texts_kept"].values())
    return {
        Clue(field, tuple(folders)): images if options.is_by_image else pairs
        for field, folders, images, pairs in receipt.get("clues") or [whole]
    }


def by_sample(run: Run, selected: Selected) -> Iterator[Rows]:
    rows = iterate_rows(read_table(selected.decisions(run))[0])
    return (list(sample) for _, sample in groupby(rows, lambda row: row["position"]))
