"""Single pictures on a server are asked for many at a time, in order, and within bounds."""

import threading
from collections import Counter

import pytest

import capfilt
from capfilt.io import fetching
from capfilt.io.fetching import REQUESTS_AHEAD, fetch_ahead
from capfilt.io.storage import REQUESTS_AT_ONCE
from tests.helpers import jpeg, pairs, snapshot, write
from tests.own_models import INSTANT
from tests.servers import serve

PICTURES = 40


class Crowd:
    """Holds requests for pictures until enough have come together, and counts those in flight."""

    def __init__(self, enough):
        self.enough, self.changed = enough, threading.Condition()
        self.waiting, self.most = Counter(), Counter()

    def __call__(self, request):
        method = request.command
        if request.path.endswith(".jpg"):
            with self.changed:
                self.waiting[method] += 1
                self.most[method] = max(self.most[method], self.waiting[method])
                self.changed.notify_all()
                if not self.changed.wait_for(lambda: self.most[method] >= self.enough, 30):
                    self.enough = 0  # The test has failed, and need not wait again.
                self.waiting[method] -= 1


@pytest.fixture
def photos(tmp_path):
    for seed in range(PICTURES):
        write(tmp_path / f"photos/{seed}.jpg", jpeg(seed))
    rows = "".join(f"{seed}.jpg,red {seed}\n" for seed in range(PICTURES))
    return write(tmp_path / "photos/list.csv", f"image,caption\n{rows}").parent


def test_planning_scoring_and_exporting_each_overlap_their_requests(photos, run, tmp_path):
    capfilt.run(photos / "list.csv", tmp_path / "local", threshold=0, **INSTANT)
    with serve(photos) as server:
        for step, method in [
            (lambda: capfilt.plan(f"{server.url}/list.csv", run, threshold=0, **INSTANT), "HEAD"),
            (lambda: capfilt.caption(run), "GET"),
            (lambda: capfilt.score(run), "GET"),
            (lambda: capfilt.export(run), "GET"),
        ]:
            server.intercept = crowd = Crowd(REQUESTS_AT_ONCE)
            step()
            assert crowd.most[method] >= REQUESTS_AT_ONCE
    tars = snapshot(run, "webdataset/*.tar")
    assert len(tars) == 1
    assert tars == snapshot(tmp_path / "local", "webdataset/*.tar")


def test_a_picture_over_the_limit_is_not_asked_for(photos):
    write(photos / "3.jpg", bytes(5000))
    with serve(photos) as server:
        found = pairs(f"{server.url}/list.csv", max_member_bytes=4000)
        assert ("GET", "/3.jpg") not in {(asked.command, asked.path) for asked in server.log}
    expected = [(jpeg(seed), (f"red {seed}",)) for seed in range(PICTURES)]
    assert found == [*expected[:3], "file over --max-member-bytes", *expected[4:]]


def test_a_picture_that_is_refused_fails_its_shard_alone(photos, run):
    with serve(photos) as server:
        capfilt.plan(f"{server.url}/list.csv", run, shard_size=30, **INSTANT)
        server.intercept = lambda request: request.path == "/35.jpg" and (403, {})
        status = capfilt.caption(run)
    assert (status.captioned, list(status.failed)) == (1, ["list.csv#1"])


def test_answers_and_errors_come_in_order_whichever_is_ready_first():
    last_has_failed = threading.Event()

    def fetch(number):
        if number == 3:
            last_has_failed.set()
            raise OSError("refused")
        assert last_has_failed.wait(30)
        return number

    answers = fetch_ahead(fetch, range(4))
    assert [next(answers) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(OSError, match="refused"):
        next(answers)


@pytest.mark.parametrize(("size", "ahead"), [(0, REQUESTS_AHEAD), (30, 3), (1000, 1)])
def test_only_so_many_requests_and_bytes_are_ahead(monkeypatch, size, ahead):
    monkeypatch.setattr(fetching, "BYTES_AHEAD", 100)
    drawn = []
    items = (drawn.append(number) or number for number in range(200))
    # The last one that was drawn still waits for room.
    leads = [len(drawn) - 1 - n for n in fetch_ahead(lambda n: n, items, lambda _: size)]
    assert (len(leads), max(leads)) == (200, ahead)
