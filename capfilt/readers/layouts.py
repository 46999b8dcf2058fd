"""Every layout gives the same raw records, in which `fields.py` finds the image and the texts."""

from collections.abc import Callable, Iterator

from capfilt.errors import DamagedShard
from capfilt.readers.containers import columns, entry_files, tar_tables
from capfilt.readers.fields import Record
from capfilt.records import Shard
from capfilt.settings.reading import ReadSettings

READERS = {
    "webdataset": tar_tables.read,
    "parquet": columns.read,
    "arrow": columns.read,
    "files": entry_files.read,
}


def records_of(
    shard: Shard, settings: ReadSettings, on_salvage: Callable[[str], None] = lambda cause: None
) -> Iterator[Record]:
    try:
        yield from READERS[shard.layout](shard, settings)
    except DamagedShard as damage:
        if not settings.salvage:
            raise
        on_salvage(str(damage.__cause__))
