"""Workers with real models, and what can be known of Ray without starting it."""

import json
import os
from pathlib import Path

import pytest

import capfilt
from capfilt.errors import UsageError
from capfilt.executors import ray
from capfilt.pipeline.annotate import dispatch
from capfilt.pipeline.export.worker import Order
from tests import helpers
from tests.executors.toys import Saboteur
from tests.helpers import decisions


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(helpers.ROOT), prepend=os.pathsep)


def decided_by_one_process(data, run, models):
    capfilt.run(data, run.with_name("alone"), **models)
    return [pytest.approx(row, abs=1e-4) for row in decisions(run.with_name("alone"))]


def sabotaged(executor, diary):
    """Kills the models' workers. Ray also runs the export's, which are left in peace."""
    return lambda factory, *rest: executor(
        factory if isinstance(factory, Order) else Saboteur(factory, diary), *rest
    )


def check_deaths(data, run, models, cli, **engine):
    diary, expected = run.with_name("diary"), decided_by_one_process(data, run, models)
    options = helpers.flags(models | engine | {"workers": 2, "batch_size": 2})
    with pytest.MonkeyPatch.context() as patch:
        for module, name in (dispatch, "run_in_processes"), (ray, "run_on_ray"):
            patch.setattr(module, name, sabotaged(getattr(module, name), diary))
        outcome = cli("run", data, "-o", run, *options)
    assert (outcome.status, "Traceback" in outcome.err) == (1, False), outcome.err
    [(shard, cause)] = json.loads((run / "summary.json").read_text())["shards_failed"].items()
    assert (shard, cause.startswith("its worker died on each of 3 attempts")) == ("02.tar", True)
    assert sorted(diary.read_text().split()) == list("011222")
    assert decisions(run) == expected[:20]
    assert list(run.rglob(".unfinished-*")) == []

    assert capfilt.run(data, run).complete
    assert decisions(run) == expected


def test_deaths_lose_nothing_and_a_deadly_shard_is_reported(data, run, models, cli):
    check_deaths(data, run, models, cli, engine="local")


@pytest.mark.usefixtures("new_interpreters")
def test_a_worker_in_a_new_interpreter_decides_alike(data, run, models):
    assert capfilt.run(data, run, workers=1, **models).complete
    assert decisions(run) == decided_by_one_process(data, run, models)


def test_what_a_worker_refuses_is_one_line_and_is_not_recorded(data, run, models, cli):
    capfilt.plan(data, run, **models)
    outcome = cli("run", data, "-o", run, "--workers=1", "--image-size=30")
    assert outcome.status == 2
    _reading, _example, error = filter(None, outcome.err.splitlines())
    assert error == "error: --image-size must be a multiple of the model's 8 px patch"
    assert capfilt.run(data, run).complete


def test_a_result_counts_only_if_it_is_in_the_run(data, run, models, monkeypatch):
    monkeypatch.setattr(dispatch, "dispatch", lambda *_: iter(()))
    failed = capfilt.run(data, run, **models).shards_failed
    assert [cause.endswith("all workers must share it") for cause in failed.values()] == [True] * 3


def test_a_ray_of_our_own_is_started_so_that_it_calls_nobody(monkeypatch):
    seen = {}

    def init(address, **options):
        seen.update(os.environ | options)
        seen["cluster file"] = Path("~/ray_bootstrap_config.yaml").expanduser().read_text()
        raise ConnectionError

    with monkeypatch.context() as before_import:
        for name, value in ray.PRIVATE.items():
            before_import.setenv(name, value)
        monkeypatch.setattr("ray.init", init)
    with pytest.raises(UsageError, match="can't reach Ray"), ray.cluster():
        pass
    assert ray.PRIVATE.items() <= seen.items()
    assert (seen["include_dashboard"], seen["cluster file"]) == (False, "{}")
    assert seen["runtime_env"]["env_vars"]["HOME"] == str(Path.home()) != seen["HOME"]


HEAD, GPU_NODE = {"CPU": 4}, {"CPU": 30, "GPU": 4}


@pytest.mark.parametrize(
    ("nodes", "workers", "gpus", "actors", "each"),
    [
        ([HEAD, GPU_NODE, GPU_NODE], None, True, 8, (7, 1)),
        ([HEAD, GPU_NODE], 12, True, 12, (2, 0.333)),
        ([HEAD, GPU_NODE, {"CPU": 28}], None, False, 2, (28, 0)),
        ([{}, HEAD], 8, True, 8, (0.5, 0)),
    ],
)
def test_a_cluster_is_shared_out(nodes, workers, gpus, actors, each):
    shares = dict(zip(("num_cpus", "num_gpus"), each, strict=True))
    assert ray.share_out(nodes, workers, gpus) == (actors, shares)
