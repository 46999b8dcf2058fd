"""Groups of copies, from pairs of them: a copy of a copy is in the same group."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Two files' checksums, and how many pixels each has inside its borders.
PAIRS = pa.schema(
    {
        "first": pa.large_string(),
        "second": pa.large_string(),
        "first_pixels": pa.int64(),
        "second_pixels": pa.int64(),
        "likeness": pa.float64(),
    }
)


class Groups:
    """A union-find over the numbers below `count`. A group's leader is its lowest number."""

    def __init__(self, count: int) -> None:
        self._parents = np.arange(count)

    def leader(self, member: int) -> int:
        parents = self._parents
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    def join(self, one: int, other: int) -> None:
        lower, higher = sorted((self.leader(one), self.leader(other)))
        self._parents[higher] = lower

    def leaders(self) -> NDArray[np.int64]:
        """Return every number's leader."""
        while not np.array_equal(further := self._parents[self._parents], self._parents):
            self._parents = further
        return further


def grouped(pairs: pa.Table, least_likeness: float) -> pa.Table:
    """For each file that has a copy: its checksum, its pixels, and a number for its group."""
    pairs = pairs.filter(pc.field("likeness") >= least_likeness)
    sides = [pairs.select([side, f"{side}_pixels"]) for side in ("first", "second")]
    ends = pa.concat_tables(side.rename_columns(["checksum", "pixels"]) for side in sides)
    files = pc.dictionary_encode(ends["checksum"].combine_chunks()).indices.to_numpy()
    first_seen = np.unique(files, return_index=True)[1]
    groups = Groups(len(first_seen))
    for one, other in files.reshape(2, -1).T:
        groups.join(one, other)
    return ends.take(first_seen).append_column("family", pa.array(groups.leaders()))
