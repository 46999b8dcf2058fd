"""Samples from Parquet or Arrow rows with the images inside: as plain bytes (img2dataset), or in
a struct (Hugging Face)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from capfilt.errors import ShardError, UsageError
from capfilt.io import images
from capfilt.io.storage import FileInfo, Location
from capfilt.readers import fields, parquet
from capfilt.readers.containers import arrow, file_limits
from capfilt.readers.containers.cursor import LARGE_ROW, Batches, damage_reported, rows_between
from capfilt.readers.fields import Record
from capfilt.readers.values.image_cells import SEVERAL_IMAGES
from capfilt.records import Layout, Shard
from capfilt.settings.group import AUTO
from capfilt.settings.reading import InputSettings, ReadSettings

IMAGE_COLUMNS = ("image", "img", "image_bytes", *images.SUFFIXES, "images")
KEY_COLUMNS = ("key", "__key__", "uid", "id", "image_id")
ONLY_A_PATH = "the image field has a path and no bytes"


def holds_files(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def holds_lists_of_files(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field") and holds_files(kind.value_type)


def holds_text(kind: pa.DataType) -> bool:
    kind = getattr(kind, "value_type", kind)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def image_column(schema: pa.Schema, settings: ReadSettings) -> str | None:
    single = [column.name for column in schema if holds_files(column.type)]
    lists = [column.name for column in schema if holds_lists_of_files(column.type)]
    if settings.image_field != AUTO:
        wanted = settings.image_field
        return wanted if wanted in single else fields.match(lists + single, [wanted])
    of_structs = [name for name in lists if pa.types.is_struct(schema.field(name).type.value_type)]
    only = single or of_structs
    return (
        fields.match(single, IMAGE_COLUMNS)
        or fields.match(lists, IMAGE_COLUMNS)
        or (only[0] if len(only) == 1 else None)
    )


def check_columns(where: object, schema: pa.Schema, settings: ReadSettings) -> None:
    if not image_column(schema, settings):
        raise fields.no_image_column(where, dict.fromkeys(schema.names), settings)
    for column in schema:
        if holds_files(column.type) and schema.names.count(column.name) > 1:
            raise UsageError(f"{where} has two columns named {column.name}; rename one")


def split(
    info: FileInfo, layout: Layout, earlier: list[Shard], settings: InputSettings
) -> list[Shard] | None:
    """Split a file into shards, as large as they were `earlier`. Return None if it holds no
    images."""
    size = settings.shard_size
    if earlier and earlier[0].rows:
        if earlier[0].version == info.version:
            return earlier
        size = earlier[0].rows[1] if earlier[1:] else max(size, earlier[0].rows[1])
    shard = Shard(-1, "", layout, info.location.url, info.version)
    try:
        count = count_images(info.location, layout, settings)
    except (ShardError, OSError):
        # The file fails again when it is read, while the other shards go on.
        return [replace(part, version=info.version) for part in earlier] or [shard]
    if count is None:
        return None
    return [
        replace(shard, part=part, rows=(start, min(start + size, count)))
        for part, start in enumerate(range(0, count, size))
    ]


def count_images(location: Location, layout: Layout, settings: ReadSettings) -> int | None:
    """Count a file's rows. Return None if it holds no images, and so can only be a manifest."""
    if layout == "arrow":
        with arrow.opened(location) as (schema, batches):
            count, has_paths = sum(map(len, batches)), False
    else:
        with parquet.opened(location) as file:
            schema, count = file.schema_arrow, file.metadata.num_rows
            image = image_column(schema, settings)
            has_paths = image is not None and parquet.holds_only_paths(file, image)
    if has_paths or not (image_column(schema, settings) or any(map(holds_files, schema.types))):
        return None
    check_columns(location, schema, settings)
    return count


def read(shard: Shard, settings: ReadSettings) -> Iterator[Record]:
    location = Location(shard.url)
    start, stop = shard.rows or (0, count_images(location, shard.layout, settings) or 0)

    def batches() -> Batches:
        if shard.layout == "arrow":
            return arrow.batches_from(location, start)
        return parquet.batches_from(location, start, settings)

    source, columns = (location.info(), settings.max_member_bytes), None
    with damage_reported(shard.layout.title()):
        for number, (row, batch) in enumerate(rows_between(source, start, stop, batches), start):
            columns = columns or Columns(batch.rows.schema, settings)
            record = columns.to_record(row, number, (number + 1 - start) / (stop - start))
            if batch.oversized:
                record.problem = file_limits.TOO_MANY_BYTES
            yield record


class Columns:
    """Which of a file's columns are the key, the image, and other files."""

    def __init__(self, schema: pa.Schema, settings: ReadSettings) -> None:
        self.settings = settings
        self.key = fields.match(schema.names, KEY_COLUMNS)
        self.image = image_column(schema, settings)
        self.files = [c.name for c in schema if holds_files(c.type) or c.name == self.image]

    def to_record(self, row: dict[str, Any], number: int, progress: float) -> Record:
        key = row[self.key] if self.key and row[self.key] is not None else number
        record = Record(str(key), progress, self.image, columns=row)
        for name in self.files:
            if isinstance(cell := row.pop(name), list):
                if len(cell) > 1:
                    record.problem = SEVERAL_IMAGES
                cell = cell[0] if len(cell) == 1 else None
            if isinstance(cell, dict):
                if cell.get("path"):
                    row[f"{name}_path"] = cell["path"]
                    if cell["bytes"] is None and name == self.image:
                        record.problem = ONLY_A_PATH
                cell = cell["bytes"]
            if cell is not None and len(cell) > self.settings.max_member_bytes:
                record.problem = fields.TOO_LARGE
            elif cell is not None:
                record.files[name] = cell
        # Lists of files go along as metadata, and count too.
        listed = [item for cell in row.values() if isinstance(cell, list) for item in cell]
        sizes = [
            *map(len, record.files.values()),
            *(n for n in map(file_size, listed) if n > LARGE_ROW),
        ]
        if excess := file_limits.excess(sizes, self.settings):
            return Record(record.key, progress, problem=excess)
        return record


def file_size(value: Any) -> int:
    data = value.get("bytes") if isinstance(value, dict) else value
    return len(data) if isinstance(data, bytes) else 0
