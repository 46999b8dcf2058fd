import pytest

import capfilt
from capfilt import UsageError
from capfilt.io import locks
from capfilt.io.storage import Location
from tests import helpers
from tests.children import run_parts_at_once
from tests.helpers import results


def test_parts_at_the_same_time_equal_one_job(data, run, tmp_path, models, vit_images):
    run_parts_at_once(["run", data, "-o", run, *helpers.flags(models)], tmp_path)
    assert results(run) == {}
    assert capfilt.run(data, run).complete
    assert vit_images == []
    capfilt.run(data, tmp_path / "alone", **models)
    alone = [pytest.approx(row, abs=1e-4) for row in helpers.decisions(tmp_path / "alone")]
    assert helpers.decisions(run) == alone


@pytest.mark.parametrize("first", [0, 1])
def test_parts_cover_the_plan_once_counted_from_either_end(data, run, models, vit_images, first):
    parts = [capfilt.run(data, run, part=f"{first + i}/4", **models) for i in range(4)]
    assert all(summary.complete for summary in parts)
    assert sorted(summary.samples_read for summary in parts) == [0, 5, 5, 5]
    assert (sum(vit_images), capfilt.status(run).scored) == (15, 3)


def test_the_stages_have_parts_too(data, run, models):
    capfilt.plan(data, run, **models)
    assert capfilt.caption(run, part="0/2").captioned == 2
    assert (capfilt.score(run, part="0/2").pending, capfilt.status(run).pending) == (0, 1)


def test_a_part_answers_only_for_its_own_shards(data, run, models, cli):
    (data / "01.tar").write_bytes((data / "01.tar").read_bytes()[:3000])
    arguments = ["run", data, "-o", run, *helpers.flags(models)]
    assert [cli(*arguments, f"--part={part}").status for part in ("1/2", "2/2")] == [1, 0]
    assert list(capfilt.status(run).failed) == ["01.tar"]


def test_a_running_part_is_left_undisturbed(data, run, models):
    capfilt.run(data, run, part="0/3", **models)
    in_flight = helpers.write(next((run / "work/scores").iterdir()) / ".unfinished-0", b"")
    with locks.one_part(Location.of(run), 1, 3):
        assert capfilt.run(data, run, part="2/3").complete
        for options, message in [
            ({}, "parts are still working"),
            ({"part": "1/3"}, "running in .* already"),
            ({"part": "2/3", "seed": 1}, "give all parts the same command"),
        ]:
            with pytest.raises(UsageError, match=message):
                capfilt.run(data, run, **options)
    assert in_flight.exists()
    assert capfilt.run(data, run).settings["seed"] == 0
    assert not in_flight.exists()


def test_what_a_part_refuses_is_not_recorded(data, run, models):
    capfilt.plan(data, run, **models)
    with pytest.raises(UsageError, match="multiple of"):
        capfilt.run(data, run, part="1/2", image_size=30)
    assert capfilt.run(data, run, part="1/2").complete


def test_a_later_part_with_other_settings_says_what_it_costs(data, run, models, caplog):
    capfilt.run(data, run, part="0/2", **models)
    capfilt.run(data, run, part="1/2", seed=1)
    assert caplog.messages == ["this part's settings leave 2 finished shards to do again"]
