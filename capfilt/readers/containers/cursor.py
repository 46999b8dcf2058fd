"""Reads ranges of rows from a file that has few places at which a read can start.

A Parquet row group can be read only from its beginning, and may hold hundreds of shards. So a
reader that stops inside one is kept, and the next shard goes on from there.
"""

import atexit
import os
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pyarrow as pa

from capfilt.errors import ShardError

ROWS_AT_ONCE = 16
LARGE_ROW = 2**14


class Batch(NamedTuple):
    rows: pa.RecordBatch
    first: int
    """The number of its first row in the file."""
    group_end: float
    """The next row at which a read could start."""
    oversized: bool = False
    """Whether this is a single row whose large cells were left unread."""


Batches = Generator[Batch, None, None]


class Cursor:
    def __init__(self, source: Hashable, batches: Batches) -> None:
        self.source, self.batches = source, batches
        self.batch = next(batches, None)

    def leads_to(self, row: int) -> bool:
        return self.batch is not None and self.batch.first <= row < self.batch.group_end

    def rows(self, start: int, stop: int) -> Iterator[tuple[dict[str, Any], Batch]]:
        while batch := self.batch:
            skipped, end = max(start - batch.first, 0), batch.first + len(batch.rows)
            if end > start:
                yield from (
                    (r, batch) for r in batch.rows[skipped : stop - batch.first].to_pylist()
                )
            if end >= stop:
                return
            self.batch = next(self.batches, None)


# A few cursors are kept, since the next shard may be opened before this one is finished.
paused: deque[Cursor] = deque(maxlen=4)
atexit.register(paused.clear)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=paused.clear)


def rows_between(
    source: Hashable, start: int, stop: int, batches: Callable[[], Batches]
) -> Iterator[tuple[dict[str, Any], Batch]]:
    """Yield the rows from `start` to `stop`. `source` identifies the file and its version, and
    `batches` opens it at or before `start`."""
    cursor = resumed(source, start) or Cursor(source, batches())
    with suppress(GeneratorExit):  # A report reads only the first rows of a shard.
        yield from cursor.rows(start, stop)
    if cursor.leads_to(stop):
        paused.append(cursor)
    else:
        cursor.batches.close()


def resumed(source: Hashable, row: int) -> Cursor | None:
    for cursor in reversed(list(paused)):
        if cursor.source == source and cursor.leads_to(row):
            with suppress(ValueError):  # Another thread has taken it.
                paused.remove(cursor)
                return cursor
    return None


def rows_at_once(size: int, rows: int) -> int:
    return 1 if size > rows * LARGE_ROW else ROWS_AT_ONCE


@contextmanager
def damage_reported(kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ShardError(
            f"the {kind} file is cut, corrupt or out of reach ({error}); fetch it again"
        ) from error
