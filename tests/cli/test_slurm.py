"""pipelines/slurm.sh, with stand-ins for sbatch, which runs each task at once, and for capfilt."""

import subprocess

import pytest

from tests import helpers

SBATCH = """#!/bin/bash
    tasks=0
    while [[ $1 == --* ]]; do
        [[ $1 == --array=* ]] && tasks=$(seq 1 "${1##*-}")
        [[ $1 == --dependency=* || $1 == --gres=* ]] && echo "$1" >> calls
        shift
    done
    for task in $tasks; do SLURM_JOB_ID=7 SLURM_ARRAY_TASK_ID=${task#0} bash "$@" >&2; done
    echo "7;cluster"
"""
# Its `run` ends as one with a failed shard does, which must stop no later step.
CAPFILT = '#!/bin/bash\nIFS="|"; echo "$*" >> calls; [[ $1 != run ]]'


@pytest.fixture
def submit(tmp_path):
    """Runs the script with further flags, and returns the calls that it made."""
    for name, script in {"sbatch": SBATCH, "capfilt": CAPFILT}.items():
        helpers.write(tmp_path / name, script).chmod(0o755)

    def call(*flags):
        command = [helpers.ROOT / "pipelines/slurm.sh", "2", "my data", "-o", "$(run)", *flags]
        subprocess.run(command, cwd=tmp_path, env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, check=True)
        return (tmp_path / "calls").read_text().splitlines()

    return call


def test_the_slurm_script_submits_the_parts_and_then_the_rest(submit):
    assert submit() == [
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


@pytest.mark.parametrize(
    ("flags", "gres"),
    [(["--device", "cpu"], "none"), (["--device=cpu"], "none"), (["--device", "cuda:1"], "gpu:1")],
)
def test_the_users_device_and_workers_are_the_only_ones(submit, flags, gres):
    calls = submit(*flags, "--workers", "3")
    assert {call for call in calls if "--gres" in call} == {f"--gres={gres}"}
    runs = [call for call in calls if call.startswith("run|")]
    assert [(call.count("--device"), "|".join(flags) in call) for call in runs] == [(1, True)] * 4
    assert max(call.count("--workers") for call in calls) == 1
