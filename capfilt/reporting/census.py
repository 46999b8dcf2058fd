"""What the report counts over every decision of a run, a shard at a time."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from capfilt.records import SYNTHETIC, WEB
from capfilt.rules import reasons
from capfilt.rules.scores import Mask, Numbers, comparable, is_source, numbers
from capfilt.rules.verdicts import best_of_each
from capfilt.settings.selecting import SelectSettings

STEPS = 100
THRESHOLDS = np.arange(STEPS + 1) / STEPS
BARS = 20
# The reasons for a drop that another threshold could change.
OPEN = [
    reasons.OTHER_SCRIPT,
    reasons.BELOW_THRESHOLD,
    reasons.OUTSIDE_FRACTION,
    reasons.NOT_CHOSEN,
    reasons.NOT_AMONG_BEST,
]


class Census:
    def __init__(
        self, settings: SelectSettings, images: Collection[str], texts: Collection[str]
    ) -> None:
        """`images` (checksums) and `texts` are the ones whose copies are counted."""
        self.settings = settings
        self.histograms = {source: np.zeros(BARS, int) for source in (WEB, SYNTHETIC)}
        self.kept_at = {name: np.zeros(STEPS + 1, int) for name in (WEB, SYNTHETIC, "images")}
        self.reasons = {source: Counter[str]() for source in (WEB, SYNTHETIC)}
        self.image_copies = Counter(dict.fromkeys(images, 0))
        self.text_copies = Counter(dict.fromkeys(texts, 0))

    def add(self, decisions: pa.Table) -> None:
        itm = numbers(decisions["itm"])
        for source, bars in self.histograms.items():
            of_source = is_source(decisions, source)
            bars += np.histogram(itm[of_source & ~np.isnan(itm)], BARS, (0, 1))[0]
            self.reasons[source].update(occurrences(decisions["reason"].filter(of_source)))
        self._add_thresholds(decisions, itm)
        for counts, values in (
            (self.image_copies, checksums(decisions)),
            (self.text_copies, comparable(decisions["text"])),
        ):
            wanted = pa.array(list(counts), pa.string())
            counts.update(occurrences(values.filter(pc.is_in(values, wanted))))

    def _add_thresholds(self, decisions: pa.Table, itm: Numbers) -> None:
        """Each text is kept at the thresholds from just over `floor` up to its own score."""
        settings, sample = self.settings, decisions["position"].to_numpy()
        web, synthetic = is_source(decisions, WEB), is_source(decisions, SYNTHETIC)
        is_open = pc.is_in(decisions["reason"], pa.array(OPEN)).to_numpy()
        candidate = (is_open | decisions["kept"].to_numpy()) & (web | synthetic)
        rank = np.nan_to_num(numbers(decisions["margin"]), nan=-np.inf)
        ceiling = np.nan_to_num(itm, nan=float(settings.keep_other_scripts))
        floor = np.full(len(itm), -1.0)
        if settings.best_captions:
            candidate &= web | best_of_each(
                sample, rank, candidate & synthetic, settings.best_captions
            )
        match settings.policy:
            case "web" | "synthetic":
                candidate &= is_source(decisions, settings.policy)
            case "best":
                best = best_of_each(sample, rank, candidate)
                # An unjudged text takes over where the best of the others fails.
                spare = best_of_each(sample, rank, candidate & np.isnan(itm)) & ~best
                floor[spare] = highest(sample, ceiling, best)[sample[spare]]
                candidate = best | spare
            case "web-else-synthetic":
                candidate &= web | best_of_each(sample, rank, candidate & synthetic)
                floor[synthetic] = highest(sample, ceiling, candidate & web)[sample[synthetic]]
        for source, of_source in (WEB, candidate & web), (SYNTHETIC, candidate & synthetic):
            self.kept_at[source] += reaching(ceiling[of_source])
            self.kept_at[source] -= reaching(np.minimum(floor, ceiling)[of_source])
        self.kept_at["images"] += reaching(highest(sample, ceiling, candidate))


def highest(sample: NDArray[np.int64], values: Numbers, among: Mask) -> Numbers:
    """Return each sample's highest value among the masked rows, by position, or -1 if it has
    none."""
    found = np.full(sample.max(initial=0) + 1, -1.0)
    np.maximum.at(found, sample[among], values[among])
    return found


def reaching(values: Numbers) -> NDArray[np.int64]:
    """For each threshold, count the values that reach it."""
    return len(values) - np.searchsorted(np.sort(values), THRESHOLDS)


def checksums(decisions: pa.Table) -> pa.ChunkedArray:
    """Return one checksum for each sample."""
    return decisions["checksum"].take(np.unique(decisions["position"], return_index=True)[1])


def occurrences(values: pa.ChunkedArray) -> dict[str, int]:
    counted = pc.value_counts(values.drop_null())
    return dict(zip(*(counted.field(index).to_pylist() for index in (0, 1)), strict=True))
