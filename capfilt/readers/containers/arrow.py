"""Arrow files, and the folders of them that `datasets` writes with `save_to_disk`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from capfilt.errors import UsageError
from capfilt.io.storage import FileInfo, Location
from capfilt.readers.containers.cursor import Batch, Batches, damage_reported, rows_at_once

SUFFIXES = (".arrow", ".feather")
STATE = "state.json"
DESCRIPTIONS = (STATE, "dataset_info.json", "dataset_dict.json")
FILE_MAGIC = b"ARROW1"


@contextmanager
def opened(location: Location) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    """`datasets` writes Arrow's stream format; pandas and Polars write its file format."""
    with location.open() as file, damage_reported("Arrow"):
        is_stream = not file.peek(len(FILE_MAGIC)).startswith(FILE_MAGIC)
        # Mapped, so that passing over a batch reads only its header.
        source = pa.memory_map(location.url) if location.is_local else file
        if is_stream:
            stream = pa.ipc.open_stream(source)
            yield stream.schema, iter(stream)
        else:
            whole = pa.ipc.open_file(source)
            yield whole.schema, map(whole.get_batch, range(whole.num_record_batches))


def batches_from(location: Location, start: int) -> Batches:
    with opened(location) as (_, batches):
        at = 0
        for batch in batches:
            if len(batch) and at + len(batch) > start:
                batch.validate(full=True)  # Arrow trusts a file's offsets, and would crash.
                size = rows_at_once(batch.nbytes, len(batch))
                for offset in range(max(start - at, 0), len(batch), size):
                    yield Batch(batch[offset : offset + size], at + offset, math.inf)
            at += len(batch)


def is_arrow(info: FileInfo) -> bool:
    return not info.is_folder and info.location.name.lower().endswith(SUFFIXES)


def leftovers(files: list[FileInfo]) -> set[str]:
    """The URLs of what `datasets` keeps beside its data: descriptions, and `map`'s caches."""
    tables = [info.location for info in files if is_arrow(info)]
    folders = {location.parent for location in tables}
    folders |= {info.location.parent for info in files if info.location.name == DESCRIPTIONS[-1]}
    caches = {at.url for at in tables if at.name.startswith("cache-")}
    unwanted = {(folder / name).url for folder in folders for name in DESCRIPTIONS}
    return unwanted | (caches if len(caches) < len(tables) else set())


def require_whole(files: list[FileInfo]) -> None:
    """Refuse a saved dataset that lacks one of the files that its state lists."""
    folders = dict.fromkeys(info.location.parent for info in files if is_arrow(info))
    present = {info.location for info in files} if folders else set()
    for folder in folders:
        if (state := folder / STATE) not in present:
            continue
        try:
            listed = [folder / file["filename"] for file in state.read_json()["_data_files"]]
        except (ValueError, LookupError, TypeError):
            continue  # Some other program wrote this file.
        if missing := [at for at in listed if at not in present]:
            raise UsageError(f"{state} lists {missing[0].name}, which is missing; save it again")
