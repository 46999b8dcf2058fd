"""Runs the work in this process."""

import errno
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from capfilt.errors import UsageError

Job = TypeVar("Job")


def run_each(
    worker: Callable[[Job], object], jobs: Iterable[Job]
) -> Iterator[tuple[Job, Exception]]:
    """Do every job, and yield those that failed. Only a full disk stops the rest."""
    for job in jobs:
        try:
            worker(job)
        except UsageError:
            raise
        except Exception as error:
            yield job, error
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                return
