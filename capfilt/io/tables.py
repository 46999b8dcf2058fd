"""Reads and writes the Parquet tables that capfilt stores."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from capfilt.io.damage import DamagedFile
from capfilt.io.storage import Location, for_each

GROUP_ROWS = 10_000
GROUP_BYTES = 32 * 2**20


class RowWriter:
    """Takes rows one by one, and holds no more than a row group of them."""

    def __init__(self, writer: pq.ParquetWriter) -> None:
        self._writer = writer
        self._rows: list[dict[str, Any]] = []
        self._bytes = 0

    def add(self, row: dict[str, Any], size: int = 0) -> None:
        self._rows.append(row)
        self._bytes += size
        if len(self._rows) >= GROUP_ROWS or self._bytes >= GROUP_BYTES:
            self.flush()

    def annotate(self, notes: dict[str, str]) -> None:
        self._writer.add_key_value_metadata(notes)

    def flush(self) -> None:
        if self._rows:
            self._writer.write_table(pa.Table.from_pylist(self._rows, self._writer.schema))
            self._rows, self._bytes = [], 0


@contextmanager
def write_rows(location: Location, schema: pa.Schema, **options: Any) -> Iterator[RowWriter]:
    with location.publish() as file, pq.ParquetWriter(file, schema, **options) as writer:
        rows = RowWriter(writer)
        yield rows
        rows.flush()


def to_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return sink.getvalue().to_pybytes()


def read_table(location: Location) -> tuple[pa.Table, dict[str, str]]:
    """A table, and the notes that its writer left with it."""
    data = pa.BufferReader(location.read_bytes())
    try:
        file = pq.ParquetFile(data, page_checksum_verification=True)
        notes = {k.decode(): v.decode() for k, v in (file.metadata.metadata or {}).items()}
        return file.read(use_threads=False), notes
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DamagedFile.at(location) from error


def damaged_among(tables: list[Location]) -> list[Location]:
    def is_damaged(table: Location) -> bool:
        try:
            read_table(table)
        except DamagedFile:
            return True
        return False

    return [t for t, is_bad in zip(tables, for_each(is_damaged, tables), strict=True) if is_bad]


def iterate_rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    for batch in table.to_batches(1000):
        yield from batch.to_pylist()
