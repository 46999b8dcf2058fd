import multiprocessing
import subprocess
import sys
import time
from pathlib import Path

import pytest

from capfilt.errors import CapfiltError, ChangedInput, UsageError
from capfilt.executors.processes import run_in_processes
from capfilt.progress import Progress
from tests.executors.toys import Toy
from tests.helpers import ROOT, write


class Tally(Progress):
    done = count = 0

    def advance(self, amount, count=0):
        self.done, self.count = self.done + amount, self.count + count


@pytest.fixture
def diary(tmp_path):
    yield tmp_path / "diary"
    assert multiprocessing.active_children() == []


def entries(diary):
    return [line.split() for line in diary.read_text().splitlines()]


def test_each_job_is_done_once_and_announced_to_the_worker_that_gets_it(diary, caplog):
    tally = Tally()
    assert list(run_in_processes(Toy(diary, {3: "warning"}), range(20), 2, tally)) == []
    worker_of = {job: pid for job, _, pid in entries(diary)}
    assert sorted(int(job) for job, _, _ in entries(diary)) == list(range(20))
    announced = [(upcoming, pid) for _, upcoming, pid in entries(diary) if upcoming != "None"]
    assert len(announced) > 10
    assert all(worker_of[upcoming] == pid for upcoming, pid in announced)
    assert (tally.done, tally.count, caplog.messages) == (20, 20, ["mind this"])


def test_a_deadly_job_is_given_up_and_costs_no_other(diary):
    tally = Tally()
    [(job, error)] = run_in_processes(Toy(diary, {1: "death"}), range(5), 1, tally)
    assert (job, str(error)) == (1, "its worker died on each of 3 attempts (Killed)")
    assert sorted(job for job, _, _ in entries(diary)) == list("0111234")
    assert (tally.done, tally.count) == (5, 4)


def test_errors_keep_their_kind_and_only_one_from_torch_costs_the_worker(diary):
    failed = dict(run_in_processes(Toy(diary, {0: "changed", 1: "cuda"}), range(3), 1, Tally()))
    assert isinstance(failed[0], ChangedInput)
    assert str(failed[1]) == "RuntimeError: CUDA error"
    first, second, third = (pid for _, _, pid in entries(diary))
    assert first == second != third


def test_a_full_disk_stops_the_rest(diary):
    assert list(dict(run_in_processes(Toy(diary, {1: "full"}), range(5), 1, Tally()))) == [1]
    assert len(entries(diary)) == 2


@pytest.mark.parametrize(
    ("fate", "kind", "message"),
    [("usage", UsageError, "a mistake"), ("death", CapfiltError, "workers die as they start")],
)
def test_workers_that_cannot_start_end_the_run(diary, fate, kind, message):
    with pytest.raises(kind, match=message):
        list(run_in_processes(Toy(diary, {"start": fate}), range(3), 1, Tally()))


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_worker_does_not_outlive_a_killed_parent(diary):
    script = (
        "import sys; from tests.executors.test_processes import *; "
        "list(run_in_processes(Toy(Path(sys.argv[1]), {0: 'sleep'}), [0], 1, Tally()))"
    )
    with subprocess.Popen([sys.executable, "-c", script, diary], cwd=ROOT) as parent:
        until(lambda: Path(diary).exists() and entries(diary))
        worker = entries(diary)[0][2]
        assert is_running(worker)
        parent.kill()
    until(lambda: not is_running(worker))


def test_a_script_without_a_guard_is_told_so_however_large_its_plan(tmp_path):
    script = write(
        tmp_path / "script.py",
        "from capfilt.executors.processes import Progress, run_in_processes\n"
        "list(run_in_processes(bytes(10**7), [0], 1, Progress()))",
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert '__name__ == "__main__"' in done.stderr.splitlines()[-1]
