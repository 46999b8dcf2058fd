"""Who may work in a run directory: one whole job, or any number of different parts.

The system frees a lock when its holder dies. Object stores have no such thing, and go unguarded.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from capfilt.errors import UsageError
from capfilt.io.storage import Location

# Parts that start together take turns at the run's lock, each for a moment.
PART_PATIENCE_SECONDS = 60


@contextmanager
def held(file: Location, refusal: str, patience: float = 0) -> Iterator[None]:
    if not file.is_local:
        yield
        return
    try:
        lock = FileLock(file.url, timeout=patience).acquire()
    except Timeout:
        raise UsageError(refusal) from None
    with lock:
        yield


def busy(root: Location) -> str:
    return f"another capfilt is working in {root}; wait for it to end"


@contextmanager
def whole_run(root: Location) -> Iterator[None]:
    with held(root / "work/lock", busy(root)):
        if has_running_parts(root):
            raise UsageError(f"parts are still working in {root}; wait for them to end")
        yield


@contextmanager
def turn(root: Location) -> Iterator[None]:
    with held(root / "work/lock", busy(root), PART_PATIENCE_SECONDS):
        yield


@contextmanager
def one_part(root: Location, index: int, parts: int) -> Iterator[None]:
    with held(root / f"work/parts/{index}-of-{parts}", f"this --part is running in {root} already"):
        yield


def has_running_parts(root: Location) -> bool:
    folder = root / "work/parts"
    try:
        for name in folder.names():
            with held(folder / name, name):
                pass
    except UsageError:
        return True
    return False
