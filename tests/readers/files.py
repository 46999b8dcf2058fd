"""Inputs that several test files build."""

import io
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

from capfilt.readers.reading import open_dataset
from capfilt.settings.reading import InputSettings
from tests.helpers import jpeg, read, write

A, B, C = (jpeg(seed) for seed in range(3))
TWO_PAIRS = [(A, ("one",)), (B, ("two",))]


def shards(inputs, **options):
    return open_dataset(inputs, InputSettings(**options))


def names(inputs, **options):
    return [shard.name for shard in shards(inputs, **options)]


def keys(inputs, **options):
    return [sample.key for sample in read(inputs, **options)]


def write_files(folder, files):
    for name, data in files.items():
        write(folder / name, data)
    return folder


def parquet_bytes(rows, **options):
    pq.write_table(pa.Table.from_pylist(rows), buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def write_parquet(path, rows, **options):
    return write(path, parquet_bytes(rows, **options))


def zip_bytes(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()
