"""Reads that outlive a connection, and never join the bytes of two versions of a file."""

import io
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

from capfilt.errors import ChangedWhileRead
from capfilt.io.remote import Unreachable, with_retries

BLOCK_SIZE = 8 * 2**20


class Download(NamedTuple):
    """The part of a file that one connection brings."""

    chunks: Iterator[bytes]
    start: int
    """The byte at which the chunks start. It may lie before the one that was asked for."""
    size: int | None
    """The size of the whole file."""
    marks: Mapping[str, Any]
    """Values that change with the file's contents, the most reliable first."""


@contextmanager
def download(filesystem: Any, url: str, keys: Sequence[str], offset: int) -> Iterator[Download]:
    """Read from any fsspec file system. s3fs itself fails a read once the ETag has changed."""
    filesystem.invalidate_cache()
    with filesystem.open(url, "rb", block_size=BLOCK_SIZE) as file:
        details = getattr(file, "details", None) or filesystem.info(url)
        file.seek(offset)
        chunks = iter(partial(file.read, BLOCK_SIZE // 8), b"")
        yield Download(chunks, offset, details.get("size"), {key: details.get(key) for key in keys})


class ResumingReader(io.RawIOBase):
    """Streams a remote file. After a break or a seek it asks again from the byte it has reached."""

    def __init__(self, url: str, connect: Callable[[int], AbstractContextManager[Download]]):
        self._url, self._connect = url, connect
        self.size: int | None = None
        self._marks: Mapping[str, Any] | None = None
        self._offset, self._unread, self._chunks = 0, memoryview(b""), self._download()
        with_retries(url, self._receive)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END and self.size is None:
            raise Unreachable.at(self._url, "the server does not tell its size; download it first")
        target = offset + (0, self._offset, self.size or 0)[whence]
        if target != self._offset:
            self._chunks.close()
            self._offset, self._unread, self._chunks = target, memoryview(b""), self._download()
        return target

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = memoryview(with_retries(self._url, self._receive))
        data, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)

    def close(self) -> None:
        self._chunks.close()
        super().close()

    def _receive(self) -> bytes:
        try:
            return next(self._chunks, b"")
        except BaseException:
            self._chunks = self._download()
            raise

    def _download(self) -> Generator[bytes, None, None]:
        """Yield the file from the current offset on, for as long as one connection lasts."""
        if self.size is not None and self._offset >= self.size:
            return
        with self._connect(self._offset) as download:
            if self._marks is None:
                self.size, self._marks = download.size, download.marks
                yield b""  # Opening the file ends here, since the caller may want to seek.
            self._require_same_version(download)
            end = download.start
            for chunk in download.chunks:
                if (end := end + len(chunk)) > self._offset:
                    yield chunk[self._offset - end :]
        if self._offset < (self.size or 0):
            raise ConnectionError(f"it ended at byte {self._offset} of {self.size}")

    def _require_same_version(self, download: Download) -> None:
        first, now = self._marks or {}, download.marks
        best = next((key for key in first if first[key] and now.get(key)), None)
        is_resized = None not in (self.size, download.size) and self.size != download.size
        if is_resized or (best and first[best] != now[best]):
            raise ChangedWhileRead(
                f"{self._url} changed while it was being read; run the same command again"
            )
