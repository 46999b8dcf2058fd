"""What remote storage needs and a disk does not: retries, and reads that outlive a connection."""

import io
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from capfilt.errors import describe

T = TypeVar("T")

RETRY_DELAYS = (0.25, 1.0, 2.0, 5.0)
BLOCK_SIZE = 8 * 2**20
HTTP_PROTOCOLS = ("http", "https")


def with_retries(url: str, action: Callable[[], T]) -> T:
    """Each file system has its own errors; whatever the last attempt raises becomes an OSError."""
    delays = list(RETRY_DELAYS)
    while True:
        try:
            return action()
        except Exception as error:
            cause = error
            if isinstance(error, FileNotFoundError):
                if not url.startswith(HTTP_PROTOCOLS) or not error.__cause__:
                    raise
                # fsspec's HTTP file system calls any failure a missing file.
                cause = error.__cause__  # type: ignore[assignment]
            status = getattr(cause, "status", None) or 0
            if status in (404, 410):
                raise FileNotFoundError(url) from error
            refused = isinstance(cause, PermissionError) or status in (400, 401, 403)
            if refused or not delays:
                raise OSError(f"can't reach {url} ({describe(cause)})") from error
            time.sleep(delays.pop(0))


class ResumingReader(io.RawIOBase):
    """Streams a remote file. After a break it asks again from the byte it had reached."""

    def __init__(self, filesystem: Any, url: str, size: int | None) -> None:
        self._filesystem, self._url, self._size = filesystem, url, size
        self._stream: Any = None
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END and self._size is None:
            raise OSError(f"the server does not say how large {self._url} is; download it first")
        target = offset + (0, self._offset, self._size or 0)[whence]
        if target != self._offset:
            self._disconnect()
            self._offset = target
        return target

    def readinto(self, buffer: Any) -> int:
        if self._size is not None and self._offset >= self._size:
            return 0
        data = with_retries(self._url, lambda: self._receive(len(buffer)))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _receive(self, count: int) -> bytes:
        try:
            if self._stream is None:
                self._connect()
            data = self._stream.read(count)
            if not data and self._size is not None:
                raise ConnectionError(f"it ended at byte {self._offset} of {self._size}")
            return data
        except Exception:
            self._disconnect()
            raise

    def _connect(self) -> None:
        if not self._url.startswith(HTTP_PROTOCOLS):
            self._stream = self._filesystem.open(self._url, "rb", block_size=BLOCK_SIZE)
            self._stream.seek(self._offset)
            return
        headers = {"Range": f"bytes={self._offset}-", "Accept-Encoding": "identity"}
        self._stream = self._filesystem.open(
            self._url, "rb", block_size=0, size=self._size, headers=headers
        )
        unwanted = 0 if self._stream.r.status == 206 else self._offset  # A server without ranges.
        while unwanted and (skipped := self._stream.read(min(unwanted, BLOCK_SIZE))):
            unwanted -= len(skipped)

    def _disconnect(self) -> None:
        if self._stream is not None:
            with suppress(Exception):
                self._stream.close()
            self._stream = None
