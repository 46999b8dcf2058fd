"""Runs the work in this process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

from capfilt.errors import UsageError
from capfilt.executors import Worker, is_full_disk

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
            if is_full_disk(error):
                return


def run_here(worker: Worker, jobs: Sequence[int]) -> Iterator[tuple[int, Exception]]:
    upcoming = dict(pairwise(jobs))
    return run_each(lambda job: worker(job, upcoming.get(job)), jobs)
