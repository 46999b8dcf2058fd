"""`--exclude-like`: which pictures copy one of a test set."""

import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from capfilt.copies import descriptor
from capfilt.io.storage import Location
from capfilt.io.tables import read_table
from capfilt.records import Shard
from capfilt.rules.copies import with_matches
from capfilt.settings.pictures import COPIES
from capfilt.store import copies, testsets
from capfilt.store.run import Run

if TYPE_CHECKING:
    from capfilt.copies.search import Originals

PICTURES = pa.schema([("checksum", pa.string()), *descriptor.SCHEMA])

_indexing = threading.Lock()


def with_test_matches(run: Run, shard: Shard, scores: pa.Table) -> pa.Table:
    """The shard's scores, with the test picture that each of its pictures copies, if any."""
    settings = run.settings.selecting.copies
    if shard.trusted or not settings.exclude_like:
        return with_matches(scores) if settings.is_in_use else scores
    pictures = run.table(of := run.pictures[COPIES], shard)
    usable = scores["checksum"].filter(scores["width"].is_valid())
    files = pc.unique(usable).to_pylist()
    name = f"{shard.stem}-{copies.name_for(of.fingerprint, files, testsets.all_tables(run))}"
    matches = copies.made_once(
        copies.folder(run, "matches") / name,
        lambda: originals(run).matches(read_table(pictures)[0]),
    )
    return with_matches(scores, close_enough(run, matches))


def matches_among(
    run: Run, descriptions: Mapping[str | None, Mapping[str, Any]]
) -> pa.Table | None:
    """The same for a worker's pictures, by checksum, which are in no table yet."""
    if not (descriptions and run.settings.selecting.copies.exclude_like):
        return None
    rows = [{"checksum": checksum, **columns} for checksum, columns in descriptions.items()]
    return close_enough(run, originals(run).matches(pa.Table.from_pylist(rows, PICTURES)))


def close_enough(run: Run, matches: pa.Table) -> pa.Table:
    return matches.filter(pc.field("likeness") >= run.settings.selecting.copies.least_likeness)


def originals(run: Run) -> "Originals":
    """The test sets' index, which a process builds once."""
    with _indexing:
        return indexed(testsets.all_files(run))


@lru_cache(maxsize=1)
def indexed(files: Sequence[Location]) -> "Originals":
    from capfilt.copies.search import Originals  # It imports faiss.

    return Originals(testsets.read_all(files))
