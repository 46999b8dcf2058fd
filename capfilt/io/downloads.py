"""Reads that outlive a connection, and never join the bytes of two versions of a file."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from capfilt.errors import ChangedWhileRead
from capfilt.io.remote import Unreachable, with_retries

BLOCK_SIZE = 8 * 2**20


class Download(NamedTuple):
    """One connection's part of a file."""

    chunks: Iterator[bytes]
    close: Callable[[], object]
    start: int
    """The byte at which the chunks start. It may lie before the one that was asked for."""
    size: int | None
    """Of the whole file."""
    marks: Mapping[str, Any]
    """What changes with the file's contents, best first."""


def download(filesystem: Any, url: str, version_keys: Sequence[str], offset: int) -> Download:
    """From any fsspec file system. s3fs itself holds a file to the ETag that it was opened with."""
    filesystem.invalidate_cache()
    file = filesystem.open(url, "rb", block_size=BLOCK_SIZE)
    details = getattr(file, "details", None) or filesystem.info(url)
    file.seek(offset)
    chunks = iter(partial(file.read, BLOCK_SIZE // 8), b"")
    marks = {key: details.get(key) for key in version_keys}
    return Download(chunks, file.close, offset, details.get("size"), marks)


class ResumingReader(io.RawIOBase):
    """Streams a remote file. After a break or a seek it asks again from the byte it has reached."""

    def __init__(self, url: str, download_from: Callable[[int], Download]) -> None:
        self._url, self._download_from = url, download_from
        self._download: Download | None = None
        self._unread, self._offset = memoryview(b""), 0
        self._download = first = with_retries(url, partial(download_from, 0))
        self.size, self._marks = first.size, first.marks

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END and self.size is None:
            raise Unreachable.at(self._url, "the server does not tell its size; download it first")
        target = offset + (0, self._offset, self.size or 0)[whence]
        if target != self._offset:
            self._disconnect()
            self._offset = target
        return target

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = memoryview(with_retries(self._url, self._receive))
        data, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _receive(self) -> bytes:
        at_end = self.size is not None and self._offset >= self.size
        try:
            if self._download:
                # Also at the end: a connection is used again only if it was read to its close.
                chunk = next(self._download.chunks, b"")
            else:
                chunk = b"" if at_end else self._reconnect()
            if not (chunk or at_end or self.size is None):
                raise ConnectionError(f"it ended at byte {self._offset} of {self.size}")
            return chunk
        except Exception:
            self._disconnect()
            raise

    def _reconnect(self) -> bytes:
        """Gives the first bytes from the offset on."""
        self._download = download = self._download_from(self._offset)
        if self._is_of_another_version(download):
            raise ChangedWhileRead(
                f"{self._url} changed while it was being read; run the same command again"
            )
        unwanted = self._offset - download.start
        for chunk in download.chunks:
            if len(chunk) > unwanted:
                return chunk[unwanted:]
            unwanted -= len(chunk)
        return b""

    def _is_of_another_version(self, download: Download) -> bool:
        if None not in (self.size, download.size) and self.size != download.size:
            return True
        ours, theirs = self._marks, download.marks
        key = next((key for key in ours if ours[key] and theirs.get(key)), None)
        return key is not None and ours[key] != theirs[key]

    def _disconnect(self) -> None:
        if self._download:
            with suppress(Exception):
                self._download.close()
        self._download, self._unread = None, memoryview(b"")
