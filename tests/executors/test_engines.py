"""Workers, parts and Ray, with real models. Ray is the one that capfilt starts, on loopback."""

import json
import os
from pathlib import Path

import pytest

import capfilt
from capfilt.errors import UsageError
from capfilt.executors import ray
from capfilt.pipeline.annotate import dispatch
from capfilt.pipeline.export.worker import Order
from capfilt.progress import Progress
from tests import helpers
from tests.executors.toys import Saboteur, Toy
from tests.helpers import decisions


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(helpers.ROOT), prepend=os.pathsep)


@pytest.fixture
def expected(data, tmp_path, models):
    capfilt.run(data, tmp_path / "alone", **models)
    return [pytest.approx(row, abs=1e-4) for row in decisions(tmp_path / "alone")]


def sabotaged(executor, diary):
    """Kills the models' workers. Ray also runs the export's, which are left in peace."""
    return lambda factory, *rest: executor(
        factory if isinstance(factory, Order) else Saboteur(factory, diary), *rest
    )


@pytest.mark.parametrize("engine", ["local", "ray"])
def test_deaths_lose_nothing_and_a_deadly_shard_is_reported(
    data, run, tmp_path, models, expected, cli, monkeypatch, engine
):
    diary = tmp_path / "diary"
    options = helpers.flags(models | {"engine": engine, "workers": 2, "batch_size": 2})
    with monkeypatch.context() as patch:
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


@pytest.mark.usefixtures("new_interpreters")
def test_a_worker_in_a_new_interpreter_decides_alike(data, run, models, expected):
    assert capfilt.run(data, run, workers=1, **models).complete
    assert decisions(run) == expected


def test_what_a_worker_refuses_is_one_line_and_is_not_recorded(data, run, models, cli):
    capfilt.plan(data, run, **models)
    outcome = cli("run", data, "-o", run, "--workers=1", "--image-size=30")
    assert outcome.status == 2
    assert outcome.err.strip() == "error: --image-size must be a multiple of the model's 8 px patch"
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


def test_each_kind_of_card_is_asked_and_no_doomed_argument_is_used(tmp_path, monkeypatch, recwarn):
    def start(address, **options):
        cards = {"accelerator_type:T4": 1, "accelerator_type:A100": 1}
        init(address, num_gpus=1, resources=cards, **options)

    def card():
        import ray

        given = ray.get_runtime_context().get_assigned_resources()
        return tuple(sorted(set(given) - {"CPU"}))

    def refuse():
        raise UsageError("the driver is too old")

    with monkeypatch.context() as before_import:
        for name, value in ray.PRIVATE.items():
            before_import.setenv(name, value)
        from ray import init
    monkeypatch.setattr("ray.init", start)
    with ray.cluster():
        asked = ray.ask_workers(card, None, True)
        assert asked == {("GPU", "accelerator_type:A100"), ("GPU", "accelerator_type:T4")}
        assert ray.ask_workers(card, None, False) == {()}
        with pytest.raises(UsageError, match=r"^the driver is too old$"):
            ray.ask_workers(refuse, None, True)
        assert list(ray.run_on_ray(Toy(tmp_path / "diary", {}), [0], 1, True, Progress())) == []
    assert [own for own in recwarn if "will be removed" in str(own.message)] == []
