"""Every layout gives the same raw records, in which `fields.py` finds the image and the texts."""

from collections.abc import Callable, Iterator

from capfilt.errors import DamagedShard
from capfilt.readers.containers import columns, entry_files, tar_tables
from capfilt.readers.fields import Record
from capfilt.records import Shard
from capfilt.settings.reading import ReadSettings


def records_of(
    shard: Shard,
    settings: ReadSettings,
    on_salvage: Callable[[str], None] = lambda cause: None,
    spread: int = 0,
) -> Iterator[Record]:
    """With `spread`, a local tar gives only about so many records, from all over it."""
    try:
        match shard.layout:
            case "webdataset":
                yield from tar_tables.read(shard, settings, spread)
            case "parquet" | "arrow":
                yield from columns.read(shard, settings)
            case "files":
                yield from entry_files.read(shard, settings)
    except DamagedShard as damage:
        if not settings.salvage:
            raise
        on_salvage(str(damage.__cause__))
