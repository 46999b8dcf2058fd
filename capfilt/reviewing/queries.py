"""The page's search and filters. A user's text is only ever compared, never parsed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capfilt.errors import UsageError
from capfilt.reviewing.catalog import Said
from capfilt.rules.corrected import is_among
from capfilt.rules.corrections import Corrections
from capfilt.rules.scores import Mask
from capfilt.rules.tally import is_passed_over

FATES = ("", "kept", "dropped", "corrected", "uncorrected", "wrong")
SEARCHED = ("text", "original", "key", "checksum")


@dataclass(frozen=True)
class Query:
    """A sample is found if one of its texts meets all the conditions."""

    search: str = ""
    """Words that must all occur, in any case."""
    fate: str = ""
    reason: str = ""
    source: str = ""
    score: str = "itm"
    least: float | None = None
    most: float | None = None

    @staticmethod
    def parse(given: Mapping[str, str]) -> "Query":
        if given.get("fate", "") not in FATES:
            raise UsageError(f"fate must be one of {', '.join(FATES[1:])}")
        words = {n: given[n] for n in ("search", "fate", "reason", "source", "score") if n in given}
        return Query(**words, least=bound(given.get("least")), most=bound(given.get("most")))

    def matches(self, decisions: pa.Table, said: Said) -> Mask:
        """Return whether each row meets all the conditions."""
        found = self._has_fate(decisions, said)
        for column, wanted in ("reason", self.reason), ("source", self.source):
            if wanted:
                found = found & as_mask(pc.equal(decisions[column], wanted))
        if (self.least, self.most) != (None, None):
            found = found & self._is_within_bounds(decisions)
        for word in self.search.split():
            found = found & contains(decisions, word)
        return found

    def _has_fate(self, decisions: pa.Table, said: Said) -> Mask:
        sample, kept = decisions["position"].to_numpy(), decisions["kept"].to_numpy()
        match self.fate:
            case "kept":
                return kept
            case "dropped":
                return ~np.isin(sample, sample[kept])
            case "corrected" | "uncorrected":
                return is_corrected(decisions, said) == (self.fate == "corrected")
            case "wrong":
                pairs = {mark.pair for mark in said.marks if not mark.right}
                return has_any(decisions, "text", pairs)
        return np.ones(len(decisions), bool)

    def _is_within_bounds(self, decisions: pa.Table) -> Mask:
        if self.score not in score_names(decisions):
            return np.zeros(len(decisions), bool)
        values = decisions[self.score].cast(pa.float64()).to_numpy()
        least = -math.inf if self.least is None else self.least
        most = math.inf if self.most is None else self.most
        # Nearly every picture has some poor candidate, so those count only when asked for.
        counts = True if self.reason else ~is_passed_over(decisions)
        return (values >= least) & (values <= most) & counts


def bound(text: str | None) -> float | None:
    try:
        return float(text) if text else None
    except ValueError:
        raise UsageError("a score's bound must be a number") from None


def as_mask(values: pa.ChunkedArray) -> Mask:
    return values.fill_null(False).to_numpy()


def contains(decisions: pa.Table, word: str) -> Mask:
    # Search checksums only for a whole one, since any short word occurs in some of them.
    names = [n for n in SEARCHED if n in decisions.column_names and (n != "checksum" or word[31:])]
    hits = (as_mask(pc.match_substring(decisions[n], word, ignore_case=True)) for n in names)
    return reduce(np.logical_or, hits)


def is_corrected(decisions: pa.Table, said: Said) -> Mask:
    corrections = Corrections(said.corrections)
    rows = decisions.filter(is_among(decisions, "checksum", list(corrections.by_picture)))
    samples = set(zip(rows["checksum"].to_pylist(), rows["key"].to_pylist(), strict=True))
    return has_any(decisions, "key", {sample for sample in samples if corrections.of(*sample)})


def has_any(decisions: pa.Table, column: str, wanted: set[tuple[str, str]]) -> Mask:
    """The rows whose checksum and `column` are one of those wanted."""
    found = as_mask(is_among(decisions, "checksum", [checksum for checksum, _ in wanted])).copy()
    rows = decisions.filter(found)
    values = zip(rows["checksum"].to_pylist(), rows[column].to_pylist(), strict=True)
    found[found] = [pair in wanted for pair in values]
    return found


def score_names(decisions: pa.Table) -> list[str]:
    numbers = (c.name for c in decisions.schema if pa.types.is_floating(c.type))
    return [*numbers, "width", "height"]
