"""Many small remote requests, whose waits overlap. The answers come in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from capfilt.io.storage import REQUESTS_AT_ONCE

T = TypeVar("T")
Answer = TypeVar("Answer")

# More than are in flight, so that one slow request does not leave the other threads idle.
REQUESTS_AHEAD = 4 * REQUESTS_AT_ONCE
BYTES_AHEAD = 64 * 2**20


def fetch_ahead(
    fetch: Callable[[T], Answer], items: Iterable[T], size: Callable[[T], int] = lambda item: 0
) -> Iterator[Answer]:
    """Work like `map`, errors included, but fetch ahead on threads.

    The items that are held ahead stay within BYTES_AHEAD, unless a single one is larger.
    """
    pool, held = ThreadPoolExecutor(REQUESTS_AT_ONCE), 0
    asked: deque[tuple[Future[Answer], int]] = deque()
    try:
        for item in items:
            while asked and (len(asked) >= REQUESTS_AHEAD or held + size(item) > BYTES_AHEAD):
                held -= asked[0][1]
                yield asked.popleft()[0].result()
            asked.append((pool.submit(fetch, item), size(item)))
            held += size(item)
        while asked:
            yield asked.popleft()[0].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # The caller has left, and waits for none.
