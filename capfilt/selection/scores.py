"""A shard's stored scores, as arrays. NaN stands for a value that is not there."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from capfilt.config import EXTRA_SCORES
from capfilt.records import WEB

Mask = NDArray[np.bool_]
Numbers = NDArray[np.float64]

WORD = r"[\pL\pN][^\s\pZ]*"


def probability(margin: Any) -> Numbers:
    return 0.5 + 0.5 * np.tanh(np.asarray(margin, np.float64) / 2)  # A sigmoid that can't overflow.


def in_another_script(texts: pa.Array | pa.ChunkedArray) -> Mask:
    """More than half of the letters are not Latin."""
    found = ~pc.string_is_ascii(texts).fill_null(True).to_numpy(zero_copy_only=False)
    doubtful = texts.filter(found)
    letters, latin = (count(doubtful, pattern) for pattern in (r"\pL", r"\p{Latin}"))
    found[found] = 2 * latin < letters
    return found


def count(texts: pa.Array | pa.ChunkedArray, pattern: str) -> NDArray[np.int32]:
    return pc.count_substring_regex(texts, pattern).fill_null(0).to_numpy()


def comparable(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Texts that differ only in case or spacing are one text."""
    return pc.binary_join(
        pc.utf8_split_whitespace(pc.utf8_trim_whitespace(pc.utf8_lower(texts))), " "
    )


def is_source(table: pa.Table, source: str) -> Mask:
    return pc.equal(table["source"], source).fill_null(False).to_numpy()


def field_name(score: str) -> str | None:
    """The input's field that a score's name refers to, unless it is one of capfilt's own."""
    return None if score in ("itm", *EXTRA_SCORES) else score.lower().removeprefix("json.")


class Scores:
    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self.sample = table["position"].to_numpy()

    @cached_property
    def other_script(self) -> Mask:
        """The filter's score for these says nothing, so they have none."""
        return in_another_script(self.table["text"]) & is_source(self.table, WEB)

    @cached_property
    def margin(self) -> Numbers:
        return np.where(self.other_script, np.nan, numbers(self.table["margin"]))

    def __getitem__(self, score: str) -> Numbers:
        if field := field_name(score):
            return numbers(pc.map_lookup(self.table["fields"], field, "first"))
        if score == "itm":
            return probability(self.margin)
        return np.where(self.other_script, np.nan, numbers(self.table[score]))

    def ranking(self, score: str) -> Numbers:
        """Margins still differ where probabilities have rounded to 1. What has none is last."""
        values = self.margin if score == "itm" else self[score]
        return np.where(np.isnan(values), -np.inf, values)

    def sides(self) -> tuple[Numbers, Numbers]:
        """The shorter and the longer: as downloaded, where img2dataset has recorded that."""
        original = np.stack([self["original_width"], self["original_height"]])
        stored = np.stack([numbers(self.table["width"]), numbers(self.table["height"])])
        sides = np.where((original > 0).all(0), original, stored)
        return sides.min(0), sides.max(0)


def numbers(column: pa.ChunkedArray) -> Numbers:
    return column.cast(pa.float64()).to_numpy()
