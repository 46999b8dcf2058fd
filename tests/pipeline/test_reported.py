"""What is reported is true."""

import pyarrow.parquet as pq
import pytest

import capfilt
from tests import helpers
from tests.helpers import jpeg
from tests.own_models import INSTANT


@pytest.fixture
def two_kinds(tmp_path):
    """At 0.5 the first tar keeps its web texts, and the second none."""
    for name, text in ("a", "red or blue"), ("b", "green"):
        members = [m for n in range(3) for m in [(f"{n}.jpg", jpeg(n)), (f"{n}.txt", text)]]
        helpers.write_tar(tmp_path / f"data/{name}.tar", members)
    return tmp_path / "data"


@pytest.mark.parametrize(("policy", "outdated"), [("both", 6), ("web", 3)])
def test_output_that_a_selection_has_outdated_is_not_shown_as_ready(
    cli, two_kinds, run, policy, outdated
):
    capfilt.run(two_kinds, run, threshold=0, policy=policy, **INSTANT)
    shown = cli("select", run, "--threshold=0.5").out
    assert "The output is out of date. `capfilt export` writes this selection." in shown
    assert f"{run}/webdataset" not in shown
    summary = capfilt.report(run)
    assert (summary.pairs_written, summary.pairs_outdated) == (0, outdated)
    assert capfilt.status(run).exported == 1
    summary = capfilt.export(run)
    assert (summary.pairs_written, summary.pairs_outdated) == (summary.pairs_kept, 0)
    assert f"{run}/webdataset" in cli("select", run).out


def test_the_time_left_counts_all_parts_and_workers(tmp_path, run):
    data = helpers.write_shards(tmp_path / "data", shards=8, each=2)
    capfilt.run(data, run, part="0/4", workers=2, **INSTANT)
    tables = [pq.read_metadata(path).metadata for path in run.glob("work/scores/*/*")]
    assert [notes[b"workers"] for notes in tables] == [b"8", b"8"]
    each = sum(float(notes[b"seconds"]) for notes in tables) / 2
    status = capfilt.status(run)
    assert status.seconds_left == pytest.approx(each)
    assert status.samples_per_second == pytest.approx(8 * 2 / each)
