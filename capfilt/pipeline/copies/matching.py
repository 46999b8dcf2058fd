"""`--exclude-like`: which pictures copy one of a test set."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from capfilt.copies import descriptor
from capfilt.io.damage import DamagedFile
from capfilt.io.storage import Location
from capfilt.io.tables import read_table
from capfilt.pipeline.copies import stored, testsets
from capfilt.records import Shard
from capfilt.rules.copies import with_matches
from capfilt.settings.pictures import COPIES
from capfilt.store.state import RunDir

if TYPE_CHECKING:
    from capfilt.copies.search import Originals

PICTURES = pa.schema([("checksum", pa.string()), *descriptor.SCHEMA])

_indexing = threading.Lock()


def with_test_matches(run: RunDir, shard: Shard, scores: pa.Table) -> pa.Table:
    """The shard's scores, with the test picture that each of its pictures copies, if any."""
    settings = run.settings.selecting.copies
    if shard.trusted or not settings.exclude_like:
        return with_matches(scores) if settings.is_in_use else scores
    pictures = run.table(of := run.pictures[COPIES], shard)
    usable = scores["checksum"].filter(scores["width"].is_valid())
    files = pc.unique(usable).to_pylist()
    name = f"{shard.stem}-{stored.name_for(of.fingerprint, files, testsets.all_tables(run))}"
    matches = stored.made_once(
        stored.folder(run, "matches") / name,
        lambda: originals(run).matches(read_table(pictures)[0]),
    )
    return with_matches(scores, close_enough(run, matches))


def excluded(run: RunDir, descriptions: Mapping[str | None, Mapping[str, Any]]) -> set[str]:
    """For a worker: which of these pictures, by checksum, the selection will drop."""
    if not (descriptions and run.settings.selecting.copies.exclude_like):
        return set()
    rows = [{"checksum": checksum, **own} for checksum, own in descriptions.items()]
    matches = originals(run).matches(pa.Table.from_pylist(rows, PICTURES))
    return set(close_enough(run, matches)["checksum"].to_pylist())


def close_enough(run: RunDir, matches: pa.Table) -> pa.Table:
    return matches.filter(pc.field("likeness") >= run.settings.selecting.copies.least_likeness)


def originals(run: RunDir) -> "Originals":
    """The test sets' index, which a process builds once."""
    with _indexing:
        return indexed(testsets.all_files(run))


@lru_cache(maxsize=1)
def indexed(files: Sequence[Location]) -> "Originals":
    from capfilt.copies.search import Originals  # It imports faiss.

    return Originals(read_all(files))


def read_all(files: Sequence[Location]) -> Iterator[pa.Table]:
    for file in files:
        try:
            yield read_table(file)[0].filter(pc.field("problem").is_null())
        except DamagedFile:
            file.remove()  # So that the next command describes its pictures again.
            raise
