"""What a worker in another process says of a job."""

from collections.abc import Callable

from capfilt.errors import CapfiltError, ShardError, describe
from capfilt.executors import ATTEMPTS, is_full_disk


def attempt(work: Callable[[], object]) -> Exception | None:
    """The error, if any, as one that surely pickles."""
    try:
        work()
    except CapfiltError as error:
        return error
    except Exception as error:
        if isinstance(error, OSError) and is_full_disk(error):
            return OSError(error.errno, error.strerror)
        # torch raises these, and after a CUDA error a process can't use its GPU again.
        kind = BrokenWorker if isinstance(error, RuntimeError) else ShardError
        return kind(describe(error))
    return None


class BrokenWorker(ShardError):
    """A failure after which the worker has to be replaced."""


def too_many_deaths(detail: str) -> ShardError:
    return ShardError(f"its worker died on each of {ATTEMPTS} attempts ({detail})")
