"""Reads the files that a folder's, a manifest's or a zip's entries list."""

from collections.abc import Iterator
from functools import cache

from capfilt.io.fetching import fetch_ahead
from capfilt.io.storage import FileInfo, Location
from capfilt.readers.containers import file_limits, zips
from capfilt.readers.fields import TOO_LARGE, Record
from capfilt.records import Entry, ListedFile, Shard
from capfilt.settings.reading import ReadSettings


def read(shard: Shard, settings: ReadSettings) -> Iterator[Record]:
    """A listed file that can't be read fails the shard: that is a fault of the storage."""
    files, entries = Files(), shard.entries[: shard.limit]
    wanted = (file for entry in entries for file in within_limits(entry, settings)[0].values())
    fetched = fetch_ahead(files.read, filter(is_fetched_alone, wanted), size=lambda file: file[1])
    for count, entry in enumerate(entries, 1):
        record = Record(entry.key, count / len(shard.entries), entry.image, columns=entry.columns)
        readable, record.problem = within_limits(entry, settings)
        for name, file in readable.items():
            record.files[name] = next(fetched) if is_fetched_alone(file) else files.read(file)
        yield record


def within_limits(entry: Entry, settings: ReadSettings) -> tuple[dict[str, ListedFile], str | None]:
    """The files that may be read, and why any others may not."""
    if problem := file_limits.excess([file[1] for file in entry.files.values()], settings):
        return {}, problem
    small = {
        name: file for name, file in entry.files.items() if file[1] <= settings.max_member_bytes
    }
    return small, TOO_LARGE if len(small) < len(entry.files) else None


def is_fetched_alone(file: ListedFile) -> bool:
    """Whether reading the file takes a request of its own. A zip's members share one stream."""
    return not Location(file[0]).is_local and zips.member_name(file) is None


def path_of(file: ListedFile) -> str:
    """Return the file's URL or, for a zip's member, a path that leads through the zip."""
    name = zips.member_name(file)
    return file[0] if name is None else f"{Location(file[0]).without_secrets}/{name}"


def picture_of(entry: Entry) -> str | None:
    return path_of(entry.files[entry.image]) if entry.image in entry.files else None


class Files:
    def __init__(self) -> None:
        self.archive = cache(existing)

    def read(self, file: ListedFile) -> bytes:
        if zips.member_name(file) is None:
            return Location(file[0]).read_bytes()
        return self.start_of(file, file[1])

    def start_of(self, file: ListedFile, size: int) -> bytes:
        if zips.member_name(file) is not None:
            return zips.read(self.archive(file[0]), file, size)
        with Location(file[0]).open() as opened:
            return opened.read(size)

    def location(self, file: ListedFile, most: int) -> Location:
        """Return a location that opens the file. A zip's member is unpacked only up to `most`
        bytes."""
        if zips.member_name(file) is None:
            return Location(file[0])
        return zips.Unpacked(path_of(file), self.start_of(file, most))


def existing(url: str) -> FileInfo:
    if not (info := Location(url).info()):
        raise FileNotFoundError(url)
    return info
