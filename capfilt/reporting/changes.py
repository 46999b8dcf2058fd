"""Chooses the pictures that the slider shows: some of those that each step of it changes."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from capfilt.reporting.galleries import MOST_SAMPLES, Card
from capfilt.store.decisions import Selected

CARDS = 96

Row = dict[str, Any]


class Changes:
    """Follows the first samples of one shard along the slider. Each text that any cut keeps gets a
    row, which says whether it is `kept` now, and lists the `steps` at which it would be."""

    def __init__(self, of: Selected, kept_now: pa.Table) -> None:
        self.of, self.steps = of, 0
        self.samples: dict[int, dict[tuple[str, str], Row]] = defaultdict(dict)
        for row in self._rows(kept_now):
            row["kept"] = True

    def add(self, kept: pa.Table) -> None:
        """Note the rows that the next step keeps."""
        for row in self._rows(kept):
            row["steps"].add(self.steps)
        self.steps += 1

    def _rows(self, kept: pa.Table) -> Iterator[Row]:
        for row in kept.filter(pc.less(kept["position"], MOST_SAMPLES)).to_pylist():
            new = row | {"shard": self.of.shard.name, "kept": False, "steps": set()}
            yield self.samples[row["position"]].setdefault((row["source"], row["text"]), new)

    def turns(self) -> Iterator[tuple[tuple[int, bool], Card]]:
        """Yield a sample for each step that changes its texts, with the step and with whether the
        picture itself comes or goes there."""
        for _, texts in sorted(self.samples.items()):
            card = Card(self.of, list(texts.values()))
            kept = [[step in row["steps"] for row in card.rows] for step in range(self.steps)]
            for step in range(1, self.steps):
                if kept[step] != kept[step - 1]:
                    yield (step, any(kept[step]) != any(kept[step - 1])), card


def examples(changes: list[Changes]) -> list[Card]:
    """Take a card of each step and kind of change in turn, so that every step has some."""
    by_turn = defaultdict(list)
    for turn, card in chain.from_iterable(of_shard.turns() for of_shard in changes):
        by_turn[turn].append(card)
    in_rounds = filter(None, chain.from_iterable(zip_longest(*by_turn.values())))
    return list(islice({id(card): card for card in in_rounds}.values(), CARDS))
