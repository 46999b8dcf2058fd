"""Requests that run side by side, and fail together."""

from collections.abc import Callable, Hashable, Sequence
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import Generic, TypeVar

from capfilt.backends.base import Batch
from capfilt.errors import ShardError
from capfilt.io.prefetch import Decoded
from capfilt.records import fingerprint

T = TypeVar("T")


def journal_key(batch: Batch, image: Decoded, *asked: object) -> str:
    """The key holds the sample's position, so that identical pictures each get a request. If they
    shared one, their token counts would depend on the batches and on where a run was stopped."""
    place = batch.journal and batch.journal.shard_name, image.sample.position
    return fingerprint(place, image.checksum, *asked)


class InFlight(Generic[T]):
    def __init__(self, concurrency: int) -> None:
        self.concurrency = concurrency
        self._pool: ThreadPool | None = None
        self._requests: dict[Hashable, AsyncResult[T]] = {}
        self._failure: list[Exception] = []

    def start(self, key: Hashable, request: Callable[[], T]) -> None:
        """Once one request has failed for good, those that are waiting fail too."""
        failure = self._failure

        def unless_failed() -> T:
            if failure:
                raise failure[0]
            try:
                return request()
            except Exception as error:
                failure.append(error)
                raise

        # A ThreadPoolExecutor's threads would keep a stopped command waiting; these don't.
        self._pool = self._pool or ThreadPool(self.concurrency)
        if key not in self._requests:
            self._requests[key] = self._pool.apply_async(unless_failed)

    def results(self, keys: Sequence[Hashable]) -> list[T]:
        try:
            results = [self._requests[key].get() for key in keys]
        except Exception:
            for request in self._requests.values():
                request.wait()  # Requests in flight are paid for, so let them reach the journal.
            self.abandon()
            raise
        for key in set(keys):  # An evaluation may ask for the same image twice.
            del self._requests[key]
        if not self._requests:
            self.abandon()
        return results

    def abandon(self) -> None:
        self._failure.append(ShardError("abandoned"))
        if self._pool:
            self._pool.close()
        self._pool, self._requests, self._failure = None, {}, []
