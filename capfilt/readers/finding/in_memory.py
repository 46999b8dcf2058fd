"""A `datasets.Dataset` as an input. It is copied to a Parquet file that is named by its contents,
so that workers, later commands and a resumed run find it again."""

import atexit
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from capfilt.errors import ShardError, UsageError
from capfilt.io import images
from capfilt.io.storage import FileInfo, Location
from capfilt.readers import fields, parquet
from capfilt.readers.containers import columns
from capfilt.readers.paths import Dataset
from capfilt.readers.tables.columns import image_column
from capfilt.settings.layout import WORK
from capfilt.settings.reading import InputSettings

ROWS_AT_ONCE = 100


def spool(dataset: Dataset, split: str, run: Location | None, settings: InputSettings) -> FileInfo:
    digest, count = hashlib.sha256(), 0
    for table in tables(dataset, settings):
        if not count:
            columns.check_columns("the dataset", table.schema, settings)
        count += len(table)
        digest.update(json.dumps(table.to_pylist(), default=summarised).encode())
    if not count:
        raise UsageError("the dataset has no rows")
    version = digest.hexdigest()[:16]
    start = re.sub(r"\W", "_", split) + "-" if split else ""  # The name says which split it is.
    copy = copies_folder(run) / f"{start}dataset-{version}.parquet"
    if not is_whole(copy, count):
        with copy.publish() as file:
            pieces = tables(dataset, settings)
            with pq.ParquetWriter(file, (first := next(pieces)).schema) as writer:
                writer.write_table(first)
                for table in pieces:
                    writer.write_table(table)
    return FileInfo(copy, False, None, version)


def tables(dataset: Dataset, settings: InputSettings) -> Iterator[pa.Table]:
    """The rows as `select`, `filter` and `shuffle` have left them, with their images' bytes."""
    name = None
    for table in dataset.with_format("arrow").iter(ROWS_AT_ONCE):
        name = name or columns.image_column(table.schema, settings) or path_column(table, settings)
        if name is not None:
            cells = [with_bytes(cell, settings) for cell in table[name].to_pylist()]
            is_list = hasattr(table[name].type, "value_field")
            column = pa.array(cells, pa.list_(parquet.FILE) if is_list else parquet.FILE)
            table = table.set_column(table.schema.names.index(name), name, column)
        yield table.replace_schema_metadata()


def path_column(table: pa.Table, settings: InputSettings) -> str | None:
    row = {c.name: table[c.name][0].as_py() for c in table.schema if columns.holds_text(c.type)}
    name = image_column(row, settings)
    if name and str(row[name]).startswith(("http://", "https://")):
        raise fields.urls_not_images("the dataset")
    return name


def with_bytes(cell: Any, settings: InputSettings) -> Any:
    """`datasets` keeps only the path of an image that is a file. No URL is followed."""
    if isinstance(cell, list):
        return [with_bytes(item, settings) for item in cell]
    if isinstance(cell, str | bytes):
        cell = {"path": cell} if isinstance(cell, str) else {"bytes": cell}
    if not cell or cell.get("bytes") is not None or not cell.get("path") or "://" in cell["path"]:
        return cell
    location = Location.of(os.path.join(settings.image_root, cell["path"]))
    if not (info := location.info()) or info.is_folder or info.is_special:
        return cell
    with location.open() as file:  # A byte over the limit is enough for the sample to be dropped.
        return cell | {"bytes": file.read(min(info.size or 0, settings.max_member_bytes) + 1)}


def summarised(value: Any) -> str:
    return images.checksum(value) if isinstance(value, bytes) else str(value)


def is_whole(copy: Location, count: int) -> bool:
    with suppress(ShardError, OSError), parquet.opened(copy) as file:
        return sum(map(len, file.iter_batches(ROWS_AT_ONCE))) == count
    return False


def copies_folder(run: Location | None) -> Location:
    return run / WORK / "inputs" if run else scratch_folder()


@cache
def scratch_folder() -> Location:
    """Return a temporary folder, for commands that have no run directory."""
    folder = tempfile.mkdtemp(prefix="capfilt-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Location.of(folder)
