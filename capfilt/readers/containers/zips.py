"""Zip archives, read as folders. Nothing is extracted.

An entry lists a member as (the zip's URL, the member's size, `zip:CRC:NAME`).
"""

import atexit
import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from capfilt.errors import ShardError
from capfilt.io.storage import FileInfo, Location
from capfilt.readers.paths import is_hidden
from capfilt.records import ListedFile

MARK = "zip:"
# zipfile can't bound what one read of bzip2 or LZMA unpacks to.
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
ENCRYPTED = 0x1


@dataclass(frozen=True)
class Unpacked(Location):
    """A zip's member, for code that opens a location. Its URL is only for messages."""

    data: bytes

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(io.BytesIO(self.data))


def is_zip(location: Location) -> bool:
    return location.name.lower().endswith(".zip")


def member_name(file: ListedFile) -> str | None:
    version = file[2]
    return version.split(":", 2)[2] if version.startswith(MARK) else None


def listing(info: FileInfo) -> dict[str, ListedFile]:
    """Return the members by path, sorted as a folder's files are, and without the hidden ones."""
    with damage_reported(info.location):
        members = opened(info).infolist()
    files = {}
    for member in members:
        steps = tuple(
            step for step in member.filename.replace("\\", "/").split("/") if step.strip(".")
        )
        if steps and not member.filename.endswith(("/", "\\")) and not any(map(is_hidden, steps)):
            files[steps] = info.location.url, member.file_size, version_of(member)
    return {"/".join(steps): files[steps] for steps in sorted(files)}


def version_of(member: zipfile.ZipInfo) -> str:
    return f"{MARK}{member.CRC:08x}:{member.filename}"


def unlisted(info: FileInfo) -> ListedFile:
    """Return a placeholder member for a zip that can't be listed. Reading it raises the cause."""
    return info.location.url, 0, f"{MARK}{info.version.replace(':', '-')}:"


def read(info: FileInfo, file: ListedFile, most: int) -> bytes:
    with damage_reported(info.location):
        member = opened(info).NameToInfo.get(member_name(file) or "")
        if not member or version_of(member) != file[2]:
            raise ShardError(f"{info.location.name} has changed; `capfilt run` will list it again")
        with opened(info).open(member) as data:
            # One byte more reaches the end, where the CRC is checked, even of an empty member.
            return data.read(most + 1)


@lru_cache(maxsize=16)
def opened(info: FileInfo) -> zipfile.ZipFile:
    """Keep the zip open, or its directory would be parsed again for each shard."""
    file = info.location.open()
    try:
        # Many tools write UTF-8 names without saying so.
        archive = zipfile.ZipFile(file, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(file)
    members = archive.infolist()
    if any(member.flag_bits & ENCRYPTED for member in members):
        raise ShardError(f"{info.location.name} is encrypted; unzip it, and give the folder")
    if any(member.compress_type not in METHODS for member in members):
        raise ShardError(
            f"{info.location.name} is compressed by another method than Deflate; "
            "unzip it, and give the folder"
        )
    if info.size and sum(member.compress_size for member in members) > info.size:
        raise zipfile.BadZipFile("its members overlap, as in a zip bomb")
    return archive


atexit.register(opened.cache_clear)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=opened.cache_clear)


@contextmanager
def damage_reported(location: Location) -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        ValueError,
        NotImplementedError,
        struct.error,
        OverflowError,
    ) as error:
        raise ShardError(f"{location.name} is cut or corrupt ({error}); fetch it again") from error
