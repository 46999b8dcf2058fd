"""Locks on a file system that has no flock, with holders on other machines."""

import errno
import fcntl
import subprocess
import sys
from contextlib import contextmanager

import pytest

import capfilt
from capfilt import UsageError
from capfilt.io import locks
from capfilt.io.storage import Location

LEASE_SECONDS = 2.0
HOLDER = f"""
import errno, fcntl, socket, sys
def flock(*_): raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock, socket.gethostname = flock, lambda: "another-node"
from capfilt.io.storage import Location
from capfilt.io import locks
locks.LEASE_SECONDS, root = {LEASE_SECONDS}, Location.of(sys.argv[1])
with eval(sys.argv[2]):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def no_flock(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE_SECONDS)


@contextmanager
def held_until_killed(run, lock):
    command = [sys.executable, "-c", HOLDER, str(run), lock]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline() == b"held\n"
            assert "another-node" in next(run.rglob("*.lease")).read_text()
            yield
        finally:
            holder.kill()


@pytest.mark.parametrize("part", ["1/3", ""])
def test_a_part_excludes_others_only_while_it_lives(data, run, models, part):
    capfilt.plan(data, run, **models)
    with held_until_killed(run, "locks.one_part(root, 1, 3)"):
        with pytest.raises(UsageError, match=r"running in .* already|parts are still working"):
            capfilt.run(data, run, part=part)
        assert capfilt.run(data, run, part="2/3").complete
    assert capfilt.run(data, run, part=part).complete
    assert list(run.rglob("*.lease")) == []


@pytest.mark.parametrize("lock", [locks.whole_run, locks.turn])
def test_a_whole_job_excludes_others_only_while_it_lives(run, lock, monkeypatch):
    monkeypatch.setattr(locks, "PART_PATIENCE_SECONDS", 1)
    root = Location.of(run)
    with (
        held_until_killed(run, "locks.whole_run(root)"),
        pytest.raises(UsageError, match="another capfilt is working"),
        lock(root),
    ):
        pass
    with lock(root):
        assert "another-node" not in (run / "work/lock.lease").read_text()


def test_the_lock_that_an_earlier_release_left_blocks_nothing(data, run, models):
    capfilt.plan(data, run, **models)
    (run / "work/parts").mkdir()
    (run / "work/parts/1-of-3").write_text("1234\nanother-node\n")
    assert capfilt.run(data, run, part="1/3").complete
