import subprocess

import pytest

import capfilt
from capfilt import UsageError
from capfilt.io import locks
from capfilt.io.storage import Location
from tests import helpers
from tests.helpers import results


def test_parts_at_the_same_time_equal_one_job(data, run, tmp_path, models, vit_images):
    parts = [
        subprocess.Popen(
            helpers.command("run", data, "-o", run, *helpers.flags(models | {"part": part})),
            stdout=subprocess.PIPE,
            text=True,
        )
        for part in ("1/2", "2/2")
    ]
    assert ["without --part" in part.communicate()[0] for part in parts] == [True, True]
    assert [part.returncode for part in parts] == [0, 0]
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


def test_the_slurm_script_submits_the_parts_and_then_the_rest(tmp_path):
    """With stand-ins for sbatch, which runs each task at once, and for capfilt."""
    sbatch = """#!/bin/bash
        tasks=0
        while [[ $1 == --* ]]; do
            [[ $1 == --array=* ]] && tasks=$(seq 1 "${1##*-}")
            [[ $1 == --dependency=* || $1 == --gres=* ]] && echo "$1" >> calls
            shift
        done
        for task in $tasks; do SLURM_JOB_ID=7 SLURM_ARRAY_TASK_ID=${task#0} bash "$@" >&2; done
        echo "7;cluster"
    """
    for name, script in {
        "sbatch": sbatch,
        "capfilt": '#!/bin/bash\nIFS="|"; echo "$*" >> calls',
    }.items():
        helpers.write(tmp_path / name, script).chmod(0o755)
    command = [helpers.ROOT / "pipelines/slurm.sh", "2", "my data", "-o", "$(run)"]
    subprocess.run(command, cwd=tmp_path, env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, check=True)
    assert (tmp_path / "calls").read_text().splitlines() == [
        "plan|my data|-o|$(run)",
        "--gres=gpu:1",
        "run|--device|cuda|my data|-o|$(run)|--part|1/2",
        "run|--device|cuda|my data|-o|$(run)|--part|2/2",
        "--gres=gpu:1",
        "--dependency=afterany:7",
        "run|--device|cuda|my data|-o|$(run)|--part|1/1",
        "select|$(run)",
        "--dependency=afterany:7",
        "export|$(run)|--part|1/2|--workers|1",
        "export|$(run)|--part|2/2|--workers|1",
        "--gres=gpu:1",
        "--dependency=afterany:7",
        "run|--device|cuda|my data|-o|$(run)",
    ]
    (tmp_path / "calls").unlink()
    command += ["--device", "cpu"]
    subprocess.run(command, cwd=tmp_path, env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, check=True)
    calls = (tmp_path / "calls").read_text().splitlines()
    assert {call for call in calls if "--gres" in call} == {"--gres=none"}
