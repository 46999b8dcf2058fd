"""What version 1 stored, of `photo(0)`, `photo(1)` and the first at half size, still serves."""

from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import edits
from capfilt.copies import descriptor
from capfilt.copies.groups import grouped
from capfilt.copies.search import MATCHES, Originals
from capfilt.store import copies
from tests.copies.pictures import edited, photo, table

V1 = Path(__file__).parent / "v1"


def test_the_fixtures_are_of_the_current_versions():
    assert (descriptor.VERSION, copies.FORMAT_VERSION) == (1, 1)


def test_stored_descriptions_match_new_ones():
    originals = Originals([pq.read_table(V1 / "descriptions.parquet")])
    copy = edited(edits.cropped, edited(edits.mirrored, photo(1)))
    assert originals.matches(table([copy]))["matched_key"].to_pylist() == ["1"]


def test_stored_pairs_and_matches_are_read():
    groups = grouped(pq.read_table(V1 / "pairs.parquet"), 0.95).to_pydict()
    assert (sorted(groups["pixels"]), groups["family"]) == ([120 * 90, 240 * 180], [0, 0])
    assert pq.read_schema(V1 / "matches.parquet") == MATCHES
