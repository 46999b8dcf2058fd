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
PARTS = "work/parts"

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
    """Watch these locks for one lease's time, and return those whose holders did not renew."""
    silent: dict[Location, object] = {file: seen for file in files if (seen := renewal(file))}
    deadline = time.monotonic() + LEASE_SECONDS
    while silent and time.monotonic() < deadline:
        time.sleep(LEASE_SECONDS / RENEWALS_PER_LEASE)
        silent = {file: seen for file, seen in silent.items() if renewal(file) == seen}
    return silent


def parts_leases(root: Location) -> list[Location]:
    names = (root / PARTS).names() if root.is_local else ()
    return [root / PARTS / name.removesuffix(LEASE) for name in names if name.endswith(LEASE)]


def remove_leases(silent: dict[Location, object]) -> None:
    """The caller must hold the run's lock, so that no part takes one of the leases meanwhile."""
    for file, seen in silent.items():
        if renewal(file) == seen:
            os.remove(file.url + LEASE)


def outwait_killed_parts(root: Location) -> None:
    """A part calls this before it takes the run's lock, since the wait would block the others."""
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
    """The run's lock, which parts take one after another, each for a moment."""
    return held(root / "work/lock", busy(root), PART_PATIENCE_SECONDS)


def one_part(root: Location, index: int, parts: int) -> AbstractContextManager[None]:
    return held(root / PARTS / f"{index}-of-{parts}", f"this --part is running in {root} already")


def has_running_parts(root: Location) -> bool:
    names = (name for name in (root / PARTS).names() if LEASE not in name)
    return any(is_held(root / PARTS / name) for name in names)
