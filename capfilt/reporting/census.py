"""What the report counts over every decision of a run, a shard at a time."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capfilt.records import SYNTHETIC, WEB
from capfilt.reporting.galleries import Galleries
from capfilt.rules.columns import ORIGINAL
from capfilt.rules.scores import comparable, is_source, numbers

BARS = 20


class Census:
    def __init__(
        self, galleries: Galleries, images: Collection[str], texts: Collection[str]
    ) -> None:
        """`images` (checksums) and `texts` are the ones whose copies are counted."""
        self.galleries, self.totals = galleries, Counter[str]()
        self.histograms = {source: np.zeros(BARS, int) for source in (WEB, SYNTHETIC)}
        self.reasons = {source: Counter[str]() for source in (WEB, SYNTHETIC)}
        self.trimmed = 0
        """The kept captions that have lost sentences."""
        self.image_copies = Counter(dict.fromkeys(images, 0))
        self.text_copies = Counter(dict.fromkeys(texts, 0))

    def add(self, decisions: pa.Table) -> None:
        itm = numbers(decisions["itm"])
        for source, bars in self.histograms.items():
            of_source = is_source(decisions, source)
            bars += np.histogram(itm[of_source & ~np.isnan(itm)], BARS, (0, 1))[0]
            self.reasons[source].update(occurrences(decisions["reason"].filter(of_source)))
        if ORIGINAL in decisions.column_names:
            captions = is_source(decisions, SYNTHETIC) & decisions["kept"].to_numpy()
            self.trimmed += len(decisions[ORIGINAL].filter(captions).drop_null())
        members = self.galleries.members(decisions)
        self.totals.update({title: len(positions) for title, positions in members.items()})
        for counts, values in (
            (self.image_copies, checksums(decisions)),
            (self.text_copies, comparable(decisions["text"])),
        ):
            wanted = pa.array(list(counts), pa.string())
            counts.update(occurrences(values.filter(pc.is_in(values, wanted))))


def checksums(decisions: pa.Table) -> pa.ChunkedArray:
    """Return one checksum for each sample."""
    return decisions["checksum"].take(np.unique(decisions["position"], return_index=True)[1])


def occurrences(values: pa.ChunkedArray) -> dict[str, int]:
    counted = pc.value_counts(values.drop_null())
    return dict(zip(*(counted.field(index).to_pylist() for index in (0, 1)), strict=True))
