"""Tells whether a file is still as capfilt wrote it, mostly without reading it."""

import hashlib
from typing import BinaryIO, Literal, NamedTuple

from capfilt.io.storage import FileInfo, Location

# Compare sizes only; or checksum the files whose size or time has changed; or checksum every file.
Depth = Literal["sizes", "touched", "bytes"]


class Stamp(NamedTuple):
    checksum: str
    version: str
    """The file's size and time stamp, or ETag, when it was last known to have that checksum."""

    @staticmethod
    def of(file: Location, checksum: str) -> "Stamp":
        return Stamp(checksum, info.version if (info := file.info()) else "")

    def fits(self, file: FileInfo | None, depth: Depth = "touched") -> bool:
        if not file or file.is_folder:
            return False
        if depth == "sizes":
            return self.version.startswith(f"{file.size}:")
        if depth == "touched" and self.version == file.version:
            return True
        return file_checksum(file.location) == self.checksum


# For a file whose contents nobody has noted. No file fits it.
UNKNOWN = Stamp("", "")


def stream_checksum(file: BinaryIO) -> str:
    return hashlib.file_digest(file, lambda: hashlib.blake2b(digest_size=16)).hexdigest()  # type: ignore[call-overload]


def file_checksum(location: Location) -> str:
    with location.open() as file:
        return stream_checksum(file)
