"""Walks a tar strictly. Left alone, `tarfile` takes a cut or a bad header for the archive's end."""

import gzip
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from capfilt.errors import DamagedShard

MAX_HEADER_BYTES = 2**20
MAX_NAME_LENGTH = 4096
EXTENDED_HEADERS = (b"L", b"K", b"x", b"g", b"X")  # Long names and PAX records.


class Member(NamedTuple):
    name: str
    size: int
    offset: int | None
    """Where its bytes start; None for a link or a sparse file, which has none to read."""
    data: bytes | None = None


class StrictHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "StrictHeader":
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            problem = "no end-of-archive marker" if str(error) == "empty header" else error
            raise tarfile.ReadError(f"{problem} at byte {archive.offset}") from None

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile would read an extended header of any size into memory.
        if self.size < 0 or (self.type in EXTENDED_HEADERS and self.size > MAX_HEADER_BYTES):
            raise tarfile.ReadError(f"a header of {self.size} bytes at byte {archive.offset}")
        return super()._proc_member(archive)  # type: ignore[misc]


def members(stream: IO[bytes] | gzip.GzipFile, read_up_to: int = -1) -> Iterator[Member]:
    """Yield an archive's files in one forward pass, with the `data` of those up to `read_up_to`
    bytes."""
    try:
        with tarfile.open(
            fileobj=stream, mode="r:", tarinfo=StrictHeader, encoding="utf-8"
        ) as archive:
            while header := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                if header.isdir():
                    continue
                name = header.name.removeprefix("./")
                if len(name) > MAX_NAME_LENGTH:
                    raise tarfile.ReadError(f"a name of {len(name)} characters")
                if not header.isreg() or header.issparse():
                    yield Member(name, 0, None)
                else:
                    data = read_data(stream, header, archive.offset, header.size <= read_up_to)
                    yield Member(name, header.size, header.offset_data, data)
            # A block of zeros is also what a hole in a download, or two joined tars, look like.
            while rest := stream.read(2**20):
                if rest.strip(b"\0"):
                    raise tarfile.ReadError(f"data follows an end marker at byte {archive.offset}")
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise DamagedShard(
            f"the tar is cut or corrupt ({error}); fetch it again, or keep its readable part "
            "with --salvage"
        ) from error


def read_data(
    stream: IO[bytes] | gzip.GzipFile, header: tarfile.TarInfo, end: int, wanted: bool
) -> bytes | None:
    """Go to the end of a member, to be sure that it is all there."""
    if end == header.offset_data:
        return b"" if wanted else None
    start = header.offset_data if wanted else end - 1
    stream.seek(start)
    data = stream.read(end - start)
    if len(data) < end - start:
        raise tarfile.ReadError(f"it ends inside {header.name}")
    return data[: header.size] if wanted else None
