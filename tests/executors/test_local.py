import errno

from capfilt.executors.local import JOBS_AHEAD, run_each_prepared


def test_overlapped_jobs_finish_in_order_and_fail_alone():
    finished = []
    failed = run_each_prepared(
        lambda job: 12 // job, lambda *done: finished.append(done), [4, 0, 3, 2]
    )
    assert [(job, type(error)) for job, error in failed] == [(0, ZeroDivisionError)]
    assert finished == [(4, 3), (3, 4), (2, 6)]


def test_a_full_disk_stops_overlapped_jobs():
    def fill(job, prepared):
        raise OSError(errno.ENOSPC, "full")

    prepared = []
    assert [job for job, _ in run_each_prepared(prepared.append, fill, range(100))] == [0]
    assert len(prepared) == 1 + JOBS_AHEAD
