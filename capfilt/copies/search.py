"""The two searches: for the copies within a set of pictures, and for copies of another set."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from capfilt.copies.descriptor import WINDOWS
from capfilt.copies.groups import PAIRS, Groups
from capfilt.copies.index import Index, in_chunks
from capfilt.copies.pile import Pile, Rows, described
from capfilt.copies.suspects import Suspect, suspects
from capfilt.progress import SILENT, Progress
from capfilt.settings.copies import LEAST_LIKENESS

LEVELS = sorted(LEAST_LIKENESS.values(), reverse=True)
# Each row has a picture, and the test set's picture that it copies.
MATCHES = pa.schema(
    {
        "checksum": pa.string(),
        "matched_shard": pa.string(),
        "matched_key": pa.string(),
        "matched_checksum": pa.string(),
        "likeness": pa.float64(),
    }
)


def find_pairs(tables: Iterable[pa.Table], progress: Progress = SILENT) -> pa.Table:
    """Return enough `PAIRS` to link each group of copies, at every strictness."""
    pile = Pile(tables)
    found = list(Linking(pile, progress).pairs()) if pile.count else []
    return pa.concat_tables([PAIRS.empty_table(), *found])


class Linking:
    """Links copies in rounds. Each picture is compared with only a few neighbours, so many copies
    of one picture first form many small groups. Then the groups' leaders are compared, until no
    groups join."""

    def __init__(self, pile: Pile, progress: Progress) -> None:
        self.pile, self.progress = pile, progress
        progress.start("looking for copies", len(pile.distinct), "pictures")
        self.index = Index(pile, windows=1)
        self.groups = {level: Groups(pile.count) for level in LEVELS}

    def pairs(self) -> Iterator[pa.Table]:
        indexed = self.pile.distinct
        for rows in in_chunks(indexed):
            yield self._link(rows, self.groups[LEVELS[0]])
            self.progress.advance(len(rows), len(rows))
        for groups in self.groups.values():
            while (is_led := (leaders := groups.leaders()[indexed]) != indexed).any():
                self.index.remove(indexed[is_led])
                indexed = indexed[~is_led]
                for rows in in_chunks(np.unique(leaders[is_led])):
                    yield self._link(rows, groups)

    def _link(self, rows: Rows, known: Groups) -> pa.Table:
        found = []
        for suspect in suspects(self.index, self.pile, rows):
            one, other = suspect.rows
            if known.leader(one) == known.leader(other):
                continue
            likeness, at_levels = suspect.likeness(), self.groups.items()
            reached = [groups for level, groups in at_levels if likeness >= level]
            if any(groups.leader(one) != groups.leader(other) for groups in reached):
                found.append(pair_row(suspect, likeness))
            for groups in reached:
                groups.join(one, other)
        return pa.Table.from_pylist(found, PAIRS)


def pair_row(suspect: Suspect, likeness: float) -> dict[str, Any]:
    pixels = [int(record["size"].prod()) for record in suspect.records]
    return dict(zip(PAIRS.names, [*suspect.checksums, *pixels, likeness], strict=True))


class Originals:
    """The pictures whose copies are to be found. A picture's match doesn't depend on which other
    pictures are looked up."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        """Beside the descriptions, the tables have `shard`, `key` and `checksum`."""
        self._names: dict[str, tuple[str, str]] = {}
        pile = Pile(map(self._note_names, tables))
        self._index = Index(pile, len(WINDOWS)) if pile.count else None

    def _note_names(self, table: pa.Table) -> pa.Table:
        for row in table.select(["checksum", "shard", "key"]).to_pylist():
            self._names.setdefault(row["checksum"], (row["shard"], row["key"]))
        return table

    def matches(self, pictures: pa.Table) -> pa.Table:
        """Return `MATCHES`: the closest original of each file that has one, at the loosest
        strictness."""
        checksums = pictures["checksum"].to_pylist()
        best = {checksum: (1.0, checksum) for checksum in checksums if checksum in self._names}
        for suspect in self._suspects(described(pictures)):
            picture, original = suspect.checksums
            so_far = best.get(picture, (0.0,))[0]
            if so_far < 1 and (likeness := suspect.likeness()) > so_far:
                best[picture] = likeness, original
        rows = [
            dict(
                zip(
                    MATCHES.names,
                    (picture, *self._names[original], original, likeness),
                    strict=True,
                )
            )
            for picture, (likeness, original) in best.items()
            if likeness >= LEVELS[-1]
        ]
        return pa.Table.from_pylist(rows, MATCHES)

    def _suspects(self, pictures: pa.Table) -> Iterator[Suspect]:
        if self._index and pictures:
            pile = Pile([pictures])
            for rows in in_chunks(pile.distinct):
                yield from suspects(self._index, pile, rows)
