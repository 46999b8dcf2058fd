"""Narrows the index's candidates down by their sketches, and judges the rest by thumbnails."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from capfilt.copies.alignment import aligned
from capfilt.copies.descriptor import SKETCH_STEPS, opened
from capfilt.copies.index import Index, rank_among_equals
from capfilt.copies.likeness import likeness
from capfilt.copies.pile import Pile, Records, Rows
from capfilt.copies.resampling import Boxes, Floats

STEPS, LEAST_CORRELATION, MOST_EACH = 2, 0.65, 4
# This many sketches fit in the processor's cache.
AT_ONCE = 256


@dataclass(frozen=True)
class Suspect:
    """Two pictures that are worth a close look."""

    rows: tuple[int, int]
    records: tuple[Records, Records]
    piles: tuple[Pile, Pile]
    is_mirrored: bool
    box: Boxes

    @property
    def checksums(self) -> list[str]:
        return [record["checksum"].item().decode() for record in self.records]

    def likeness(self) -> float:
        thumbnails = [*map(Pile.thumbnail, self.piles, self.records)]
        if thumbnails[0] == thumbnails[1]:
            return 1.0
        first, second = (
            np.asarray(opened(thumbnail)).transpose(2, 0, 1) for thumbnail in thumbnails
        )
        pair = np.array([first, second[..., ::-1] if self.is_mirrored else second], np.float32)
        return likeness(
            pair, self.box, np.array([record["size"] for record in self.records], np.float32)
        )


def suspects(index: Index, pile: Pile, rows: Rows) -> Iterator[Suspect]:
    """Yield the indexed pictures that these rows of `pile` may copy, each row's likeliest first."""
    queries = pile[rows]
    near = index.candidates(queries, rows if pile is index.pile else None)
    found = index.pile[near.row]
    first, second = sketches(queries)[near.query], sketches(found)
    second[near.is_mirrored] = second[near.is_mirrored, :, ::-1]
    boxes, correlations = near.box, np.empty(len(found))
    for start in range(0, len(found), AT_ONCE):
        chunk = slice(start, start + AT_ONCE)
        boxes[chunk], correlations[chunk] = aligned(
            first[chunk], second[chunk], boxes[chunk], STEPS
        )
    order = np.lexsort((-correlations, near.query))
    is_likely = (correlations[order] >= LEAST_CORRELATION) & (
        rank_among_equals(near.query[order]) < MOST_EACH
    )
    for one in order[is_likely]:
        query = near.query[one]
        yield Suspect(
            rows=(int(rows[query]), int(near.row[one])),
            records=(queries[query], found[one]),
            piles=(pile, index.pile),
            is_mirrored=near.is_mirrored[one],
            box=boxes[one],
        )


def sketches(records: Records) -> Floats:
    return records["sketch"].astype(np.float32) / SKETCH_STEPS
