"""Finds the pictures whose vectors are nearest, with faiss, at a bounded cost for each.

It is an inverted file whose cells' centres are some of the vectors themselves. So it needs no
training, and has more cells where pictures crowd.
"""

from collections.abc import Iterator
from typing import NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from capfilt.copies.descriptor import DIMENSIONS, MIRROR, VECTOR_LENGTH, WINDOWS
from capfilt.copies.pile import Pile, Records, Rows
from capfilt.copies.resampling import WHOLE, Boxes, Floats

AT_ONCE = 2000
CELL_SIZE, CELLS_SEARCHED, MOST_COMPARED = 128, 12, 4096
GRAPH_LINKS, GRAPH_BREADTH = 16, 24
# A picture gets FEW candidates whose cosine is at least ROUGHLY, or MANY if it is at least VERY.
ROUGHLY, FEW = 0.55, 3
VERY, MANY = 0.85, 10


class Candidates(NamedTuple):
    """The pictures that were found. A query's candidates are adjacent, the nearest first."""

    query: Rows
    """The index of the query that found the picture."""
    row: Rows
    is_mirrored: NDArray[np.bool_]
    box: Boxes
    """Roughly where the found picture, mirrored if need be, lies in the query's picture."""


class Index:
    def __init__(self, pile: Pile, windows: int) -> None:
        """Index the vectors of each picture's first `windows` windows, and their mirror images."""
        self.pile, self.windows, self.each = pile, windows, 2 * windows
        centres = np.unique(self._some_vectors(), axis=0)
        self._cells = graph_of(centres)
        self._lists = faiss.IndexIVFScalarQuantizer(
            *(self._cells, DIMENSIONS, len(centres)),
            *(faiss.ScalarQuantizer.QT_8bit_direct_signed, faiss.METRIC_INNER_PRODUCT, False),
        )
        self._lists.is_trained = True
        self._lists.nprobe, self._lists.max_codes = CELLS_SEARCHED, MOST_COMPARED
        for rows in in_chunks(pile.distinct):
            vectors = self._vectors(rows).reshape(-1, DIMENSIONS)
            self._lists.add_with_ids(vectors, self._ids(rows))

    def _vectors(self, rows: Rows) -> Floats:
        vectors = self.pile[rows]["vectors"][:, : self.windows].astype(np.float32)
        return np.concatenate([vectors, vectors * MIRROR], 1)

    def _ids(self, rows: Rows) -> Rows:
        return (self.each * rows[:, None] + np.arange(self.each)).ravel()

    def _some_vectors(self) -> Floats:
        chosen = in_chunks(self.pile.distinct[:: CELL_SIZE // self.each])
        turns = (self._vectors(rows) for rows in chosen)
        return np.concatenate([v[np.arange(len(v)), np.arange(len(v)) % self.each] for v in turns])

    def remove(self, rows: Rows) -> None:
        self._lists.remove_ids(faiss.IDSelectorBatch(self._ids(rows)))

    def candidates(self, queries: Records, query_rows: Rows | None = None) -> Candidates:
        """If the queries are in the index too, pass `query_rows`, so that none finds itself."""
        vectors = queries["vectors"].reshape(-1, DIMENSIONS).astype(np.float32)
        products, ids = self._lists.search(vectors, MANY + 2)
        is_found = products >= ROUGHLY * VECTOR_LENGTH**2
        query, window = np.divmod(np.nonzero(is_found)[0], len(WINDOWS))
        cosine = products[is_found] / VECTOR_LENGTH**2
        view, found_window = np.divmod(ids[is_found], self.windows)
        row, is_mirrored = view // 2, view % 2 == 1

        order = np.lexsort((view, -cosine, query))
        if query_rows is not None:
            order = order[(row != query_rows[query])[order]]
        # Several windows may find the same picture.
        order = order[
            np.sort(np.unique((view * len(queries) + query)[order], return_index=True)[1])
        ]
        order = order[rank_among_equals(query[order]) < np.where(cosine[order] >= VERY, MANY, FEW)]
        box = placed(WINDOWS[window[order]], WINDOWS[found_window[order]], is_mirrored[order])
        return Candidates(query[order], row[order], is_mirrored[order], box)


def graph_of(centres: Floats) -> faiss.Index:
    """Build the graph on one thread, since the order of insertion changes it."""
    graph = faiss.IndexHNSWFlat(DIMENSIONS, GRAPH_LINKS, faiss.METRIC_INNER_PRODUCT)
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        graph.add(centres)
    finally:
        faiss.omp_set_num_threads(threads)
    graph.hnsw.efSearch = GRAPH_BREADTH
    return graph


def placed(window: Boxes, found_window: Boxes, is_mirrored: NDArray[np.bool_]) -> Boxes:
    """Return where a found picture lies in the query's, given two windows that show the same."""
    found_window[is_mirrored, 0] = 1 - found_window[is_mirrored, 0, ::-1]
    scale = np.diff(window) / np.diff(found_window)
    return window[..., :1] + (WHOLE - found_window[..., :1]) * scale


def rank_among_equals(ordered: Rows) -> Rows:
    """For each value of a sorted array, count the equal values before it."""
    return np.arange(len(ordered)) - np.searchsorted(ordered, ordered)


def in_chunks(rows: Rows) -> Iterator[Rows]:
    return (rows[start : start + AT_ONCE] for start in range(0, len(rows), AT_ONCE))
