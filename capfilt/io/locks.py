"""Who may work in a run directory: one whole job, or any number of different parts.

The system frees a lock when its holder dies. A file system without `flock`, such as Lustre by
default, gets leases: files that their holders keep touching, and that lapse when that stops. Object
stores have neither, and go unguarded.
"""

import errno
import logging
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from filelock import FileLock, SoftFileLease, Timeout

from capfilt.errors import UsageError
from capfilt.io.storage import Location

# Parts that start together take turns at the run's lock, each for a moment.
PART_PATIENCE_SECONDS = 60
LEASE = ".lease"
LEASE_SECONDS = 60.0
RENEWALS_PER_LEASE = 20
NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
PARTS, PRECISIONS = "work/parts", "work/precisions"

log = logging.getLogger("capfilt")


@contextmanager
def held(file: Location, refusal: str, patience: float = 0) -> Iterator[None]:
    """With no `patience`, even a dead holder's lease is not waited out."""
    if not file.is_local:
        yield
        return
    try:
        lock = acquire(file.url, patience)
    except Timeout:
        raise UsageError(refusal) from None
    with lock:
        yield


def acquire(path: str, patience: float) -> AbstractContextManager[object]:
    try:
        # Its own fallback is a file that only a process on the same machine can tell is stale.
        return FileLock(path, timeout=patience, fallback_to_soft=False).acquire()
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
    lease = SoftFileLease(
        path + LEASE,
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=LEASE_SECONDS / RENEWALS_PER_LEASE,
        on_compromise=lambda _: log.warning("lost the lock %s; another job may work here", path),
    )
    return lease.acquire(timeout=patience and patience + LEASE_SECONDS)


def is_held(file: Location) -> bool:
    with suppress(UsageError), held(file, ""):
        return False
    return True


def renewal(file: Location) -> tuple[int, int] | None:
    """Changes whenever the lease is renewed or taken. Opening it gets past NFS's cache."""
    with suppress(FileNotFoundError), open(file.url + LEASE, "rb") as lease:
        status = os.fstat(lease.fileno())
        return status.st_ino, status.st_mtime_ns
    return None


def lapsed(files: list[Location]) -> dict[Location, object]:
    """Those whose leases go unrenewed. All are watched at once, by this machine's clock."""
    silent: dict[Location, object] = {file: seen for file in files if (seen := renewal(file))}
    deadline = time.monotonic() + LEASE_SECONDS
    while silent and time.monotonic() < deadline:
        time.sleep(LEASE_SECONDS / RENEWALS_PER_LEASE)
        silent = {file: seen for file, seen in silent.items() if renewal(file) == seen}
    return silent


def parts_leases(root: Location) -> list[Location]:
    return [
        root / folder / name.removesuffix(LEASE)
        for folder in (PARTS, PRECISIONS)
        if root.is_local
        for name in (root / folder).names()
        if name.endswith(LEASE)
    ]


def remove_leases(silent: dict[Location, object]) -> None:
    """Only for the holder of the run's lock, without which nobody takes a part's lease."""
    for file, seen in silent.items():
        if renewal(file) == seen:
            os.remove(file.url + LEASE)


def outwait_killed_parts(root: Location) -> None:
    """For a part, before its turn: the wait would keep all the others from theirs."""
    if silent := lapsed(parts_leases(root)):
        with turn(root):
            remove_leases(silent)


def busy(root: Location) -> str:
    return f"another capfilt is working in {root}; wait for it to end"


@contextmanager
def whole_run(root: Location) -> Iterator[None]:
    lock = root / "work/lock"
    # For a lease, only time tells whether the holder lives, and a renewal soon says that it does.
    is_abandoned = root.is_local and renewal(lock) and is_held(lock) and lapsed([lock])
    with held(lock, busy(root), PART_PATIENCE_SECONDS if is_abandoned else 0):
        remove_leases(lapsed(list(filter(is_held, parts_leases(root)))))
        if has_running_parts(root):
            raise UsageError(f"parts are still working in {root}; wait for them to end")
        yield


def turn(root: Location) -> AbstractContextManager[None]:
    return held(root / "work/lock", busy(root), PART_PATIENCE_SECONDS)


def running_already(root: Location) -> str:
    return f"this --part is running in {root} already"


def one_part(root: Location, index: int, parts: int) -> AbstractContextManager[None]:
    return held(root / PARTS / f"{index}-of-{parts}", running_already(root))


def part_in_precision(
    root: Location, index: int, parts: int, precision: str
) -> AbstractContextManager[None]:
    """Tells the parts that start later which precision to take."""
    return held(root / PRECISIONS / f"{precision}-{index}-of-{parts}", running_already(root))


def first_held(folder: Location) -> str | None:
    names = sorted(name for name in folder.names() if LEASE not in name)
    return next((name for name in names if is_held(folder / name)), None)


def has_running_parts(root: Location) -> bool:
    return bool(first_held(root / PARTS))


def precision_of_parts(root: Location) -> str | None:
    """That of the parts that are running, or about to."""
    name = first_held(root / PRECISIONS)
    return name and name.partition("-")[0]
