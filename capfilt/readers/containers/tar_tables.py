"""Reads a tar of pictures together with the table that has their texts."""

from collections.abc import Iterator
from functools import lru_cache

from capfilt.errors import ShardError, UsageError
from capfilt.io.storage import FileInfo, Location
from capfilt.readers import fields, manifest, webdataset
from capfilt.readers.containers.columns import KEY_COLUMNS
from capfilt.readers.containers.entry_files import existing
from capfilt.readers.fields import Record
from capfilt.readers.finding.path_index import PathIndex, ambiguous
from capfilt.readers.grouping import stem
from capfilt.records import Shard
from capfilt.settings.group import AUTO
from capfilt.settings.reading import InputSettings, ReadSettings


class Table:
    def __init__(self, location: Location, settings: ReadSettings) -> None:
        """`--image-field` names the table's column if there is one, and otherwise a field of the
        tar."""
        self.settings = table_settings = settings.to(InputSettings)
        self.tar_settings = settings
        try:
            _, self.rows = manifest.rows_by_image(location, table_settings)
            self.tar_settings = settings.changed(image_field=AUTO)
        except UsageError:
            self.rows = rows_by_name_or_key(location, table_settings.changed(image_field=AUTO))
        self.index = PathIndex((path, path) for path in self.rows)
        self.swallowed = PathIndex(manifest.swallowed(self.rows).items())

    def path_for(self, member: str, tar: Location) -> str | None:
        """Return a member's path as the table writes it, perhaps after the tar's name or without a
        suffix."""
        for name in (member, stem(member)):
            for path in (f"{tar.name}/{name}", f"{tar_stem(tar)}/{name}", name):
                if found := self.index.find(path):
                    return found
        return None


def rows_by_name_or_key(location: Location, settings: InputSettings) -> dict[str, manifest.Row]:
    try:
        return manifest.rows_by_image(location, settings)[1]
    except UsageError:
        for key in KEY_COLUMNS:
            keyed = settings.changed(image_field=key)
            if has_column(location, key, keyed):
                return manifest.rows_by_image(location, keyed)[1]
        raise


def has_column(location: Location, name: str, settings: InputSettings) -> bool:
    try:
        return bool(fields.match(next(manifest.read_rows(location, settings), {}), [name]))
    except UsageError:
        return False


@lru_cache(maxsize=2)
def load(info: FileInfo, settings: ReadSettings) -> Table:
    """Cached, since one table may serve many tars."""
    return Table(info.location, settings)


def tar_stem(tar: Location) -> str:
    return stem(tar.name[:-3] if tar.name.lower().endswith(".gz") else tar.name)


def read(shard: Shard, settings: ReadSettings, spread: int = 0) -> Iterator[Record]:
    if not shard.table:
        yield from webdataset.read(shard, settings, spread=spread)
        return
    try:
        table, tar = load(existing(shard.table), settings), Location(shard.url)
        keys: dict[str, str] = {}
        for record in webdataset.read(shard, table.tar_settings, spread=spread):
            member = f"{record.key}.{record.image}"
            if record.image and (path := table.path_for(member, tar)):
                if keys.setdefault(path, record.key) != record.key:
                    raise ambiguous(path)
                record.columns = table.rows[path]
                # An empty file would hide the row's text.
                if not record.files.get("txt", b"").strip():
                    record.files.pop("txt", None)
            elif key := table.swallowed.find(member):
                raise manifest.stray_quote(shard.table, key, member)
            yield record
    except UsageError as error:
        raise ShardError(str(error)) from error
