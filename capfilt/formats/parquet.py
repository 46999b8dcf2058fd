"""Parquet with the images inside: as plain bytes (img2dataset) or in a struct (Hugging Face)."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from capfilt.errors import ShardError
from capfilt.formats import fields
from capfilt.formats.fields import Record
from capfilt.formats.output import Add, OutputShard, Writer, data_files
from capfilt.io import images
from capfilt.io.storage import Location
from capfilt.records import CleanSample, Shard
from capfilt.rundir.tables import iterate_rows, write_rows
from capfilt.settings.group import AUTO
from capfilt.settings.reading import InputSettings, ReadSettings

IMAGE_COLUMNS = ("image", "img", "image_bytes", *images.SUFFIXES)
KEY_COLUMNS = ("key", "__key__", "uid", "id", "image_id")
FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
ROWS_AT_ONCE = 16


@contextmanager
def opened(location: Location) -> Iterator[pq.ParquetFile]:
    with location.open() as file:
        try:
            # Buffered, so that a row group of any size is read a page at a time.
            yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise ShardError(
                f"the Parquet file is cut, corrupt or out of reach ({error}); fetch it again"
            ) from error


def holds_files(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def holds_text(kind: pa.DataType) -> bool:
    kind = getattr(kind, "value_type", kind)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def image_column(schema: pa.Schema, settings: ReadSettings) -> str | None:
    binary = [column.name for column in schema if holds_files(column.type)]
    if settings.image_field != AUTO:
        return fields.match(binary, [settings.image_field])
    return fields.match(binary, IMAGE_COLUMNS) or (binary[0] if len(binary) == 1 else None)


def count_images(location: Location, settings: InputSettings) -> int | None:
    """None if the file has no column of images, and so can only be a manifest."""
    with opened(location) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
    if not any(holds_files(column.type) for column in schema):
        return None
    if not image_column(schema, settings):
        raise fields.no_image_column(location, dict.fromkeys(schema.names), settings)
    of_text = [column.name for column in schema if holds_text(column.type)]
    fields.check_text_column(location, schema.names, of_text, settings)
    return count


def manifest_rows(location: Location) -> Iterator[dict[str, Any]]:
    with opened(location) as file:
        for batch in file.iter_batches(1000):
            yield from iterate_rows(pa.Table.from_batches([batch]))


def read(shard: Shard, settings: ReadSettings) -> Iterator[Record]:
    with opened(Location(shard.url)) as file:
        start, stop = shard.rows or (0, file.metadata.num_rows)
        schema = file.schema_arrow
        image, key = image_column(schema, settings), fields.match(schema.names, KEY_COLUMNS)
        binary = [column.name for column in schema if holds_files(column.type)]
        for number, row in enumerate(read_rows(file, start, stop), start):
            own_key = row[key] if key and row[key] is not None else number
            record = Record(str(own_key), (number + 1 - start) / (stop - start), image, columns=row)
            for name in binary:
                cell = row.pop(name)
                if isinstance(cell, dict) and cell.get("path"):
                    row[f"{name}_path"] = cell["path"]
                if (data := cell["bytes"] if isinstance(cell, dict) else cell) is None:
                    continue
                if len(data) > settings.max_member_bytes:
                    record.problem = fields.TOO_LARGE
                else:
                    record.files[name] = data
            yield record


def read_rows(file: pq.ParquetFile, start: int, stop: int) -> Iterator[dict[str, Any]]:
    sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
    for index, first in enumerate(accumulate(sizes[:-1], initial=0)):
        if not sizes or first >= stop or first + sizes[index] <= start:
            continue
        at = first
        for batch in file.iter_batches(ROWS_AT_ONCE, [index], use_threads=False):
            if at + len(batch) > start:
                yield from islice(batch.to_pylist(), max(start - at, 0), stop - at)
            if (at := at + len(batch)) >= stop:
                return


class ParquetWriter(Writer):
    @contextmanager
    def open(self, output: OutputShard) -> Iterator[Add]:
        def add(sample: CleanSample) -> None:
            row = self.describe(sample, unscored=None)
            size = len(row["metadata"]) + len(row["text"])
            if sample.image is not None:
                extras = sample.source.extras
                row["image"] = {"bytes": sample.image, "path": f"{sample.id}.{sample.suffix}"}
                row["extras"] = [{"name": name, "data": data} for name, data in extras.items()]
                size += len(sample.image) + sum(map(len, extras.values()))
            rows.add(row, size)

        output.files.append(f"{output.name}.parquet")
        with write_rows(self.folder / output.files[0], self.schema()) as rows:
            yield add

    def schema(self) -> pa.Schema:
        text, number, size = pa.string(), pa.float64(), pa.int32()
        columns = {
            "id": text,
            "key": text,
            "image": FILE,
            "text": text,
            "source": text,
            "itm": number,
        }
        for source, _, ending in self.slots():
            columns |= {f"{source}_text{ending}": text, f"{source}_itm{ending}": number}
        columns |= {"shard": text, "position": pa.int64(), "width": size, "height": size}
        columns |= {
            "metadata": text,
            "extras": pa.list_(pa.struct({"name": text, "data": pa.binary()})),
        }
        if self.settings.text_only:
            del columns["image"], columns["extras"]
            return pa.schema(columns)
        features = {"info": {"features": {"image": {"_type": "Image"}}}}
        return pa.schema(columns, metadata={"huggingface": json.dumps(features)})

    def card_header(self) -> str:
        return data_files("*.parquet")

    def instructions(self, outputs: list[OutputShard]) -> str:
        return 'From this folder:\n\n```python\ndatasets.load_dataset(".", split="train")\n```'
