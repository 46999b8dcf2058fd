"""Parquet files: their rows in bounded memory."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from capfilt.io.storage import Location
from capfilt.io.tables import iterate_rows
from capfilt.readers.containers import file_limits
from capfilt.readers.containers.cursor import Batch, Batches, damage_reported, rows_at_once
from capfilt.settings.reading import ReadSettings

FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
SMALL_CELL = 2**12


@contextmanager
def opened(location: Location) -> Iterator[pq.ParquetFile]:
    with location.open() as file, damage_reported("Parquet"):
        # Buffered, so that a row group of any size is read a page at a time.
        yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)


def holds_only_paths(file: pq.ParquetFile, column: str) -> bool:
    """Whether a column of `struct<bytes, path>` has paths and no bytes, by the statistics."""
    filled = set()
    for index in range(file.num_row_groups):
        for chunk in chunks(file, index):
            name, _, part = chunk.path_in_schema.rpartition(".")
            if f"{name}.".startswith(f"{column}.") and not is_all_null(chunk):
                filled.add(part)
    return filled == {"path"}


def chunks(file: pq.ParquetFile, index: int) -> list[pq.ColumnChunkMetaData]:
    group = file.metadata.row_group(index)
    return [group.column(number) for number in range(group.num_columns)]


def is_all_null(chunk: pq.ColumnChunkMetaData) -> bool:
    return chunk.is_stats_set and chunk.statistics.null_count == chunk.num_values


def manifest_rows(location: Location) -> Iterator[dict[str, Any]]:
    with opened(location) as file:
        for batch in file.iter_batches(1000):
            yield from iterate_rows(pa.Table.from_batches([batch]))


def batches_from(location: Location, start: int, settings: ReadSettings) -> Batches:
    """Yield batches from the start of the row group that holds row `start`."""
    with opened(location) as file:
        end = 0
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            at, end = end, end + group.num_rows
            if end <= start or at == end:
                continue
            if large := oversized_rows(file, index, settings):
                for number, row in enumerate(rows_without(large, file, index)):
                    yield Batch(row, at + number, end, number in large)
                continue
            size = rows_at_once(group.total_byte_size, group.num_rows)
            for rows in file.iter_batches(size, [index], use_threads=False):
                yield Batch(rows, at, end)
                at += len(rows)


def oversized_rows(file: pq.ParquetFile, index: int, settings: ReadSettings) -> set[int]:
    """Find a row group's rows that are too large. Reading a row loads a page of every column, so if
    the columns are large, they are measured one at a time."""
    most, sizes = file_limits.most_bytes(settings), Counter[int]()
    cells = (min(c.total_uncompressed_size, settings.max_member_bytes) for c in chunks(file, index))
    if sum(cells) > most:
        for name in file.schema_arrow.names:
            sizes.update(dict(enumerate(cell.nbytes for cell in cells_of(file, index, name))))
    return {number for number, size in sizes.items() if size > most}


def rows_without(large: set[int], file: pq.ParquetFile, index: int) -> Iterator[pa.RecordBatch]:
    """A row group, read column by column. The `large` rows keep only their small cells."""
    columns = [
        [
            pa.nulls(1, cell.type) if number in large and cell.nbytes > SMALL_CELL else cell
            for number, cell in enumerate(cells_of(file, index, name))
        ]
        for name in file.schema_arrow.names
    ]
    return (pa.record_batch(list(row), file.schema_arrow) for row in zip(*columns, strict=True))


def cells_of(file: pq.ParquetFile, index: int, name: str) -> Iterator[pa.Array]:
    return (row.column(name) for row in file.iter_batches(1, [index], [name], use_threads=False))
