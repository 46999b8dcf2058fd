"""A real Ray, which capfilt starts on loopback. A start takes seconds, so tests share a cluster."""

import os
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest

from capfilt.errors import UsageError
from capfilt.executors import ray
from capfilt.progress import Progress
from tests import helpers
from tests.executors.test_engines import check_deaths
from tests.executors.toys import Toy
from tests.pipeline.test_shared_export import check_export_by_workers, select

CARDS = {"accelerator_type:T4": 1, "accelerator_type:A100": 1}


@pytest.fixture(scope="module")
def library():
    """Ray's own module, imported as capfilt imports it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("PYTHONPATH", str(helpers.ROOT), prepend=os.pathsep)
        patch.setenv("RAY_worker_niceness", "0")  # Or its workers would wait for the other tests.
        with mock.patch.dict(os.environ, ray.PRIVATE):
            module = import_module("ray")
        yield module


@pytest.fixture(scope="module")
def first_start(library):
    """What becomes of a question that is asked while no Ray runs."""
    with warnings.catch_warnings(record=True, action="always") as warned:
        homes = ray.ask_workers(Path.home, None, False)
    return {"homes": homes, "is_left_running": library.is_initialized(), "warnings": warned}


@pytest.fixture(scope="module")
def cluster(library, first_start):
    """It has pretended GPUs. It is the process's second Ray, as is that of a run's export."""
    with_cards = partial(library.init, num_gpus=1, resources=CARDS)
    with mock.patch("ray.init", with_cards), ray.cluster():
        yield


def doomed(warned):
    return [warning for warning in warned if "will be removed" in str(warning.message)]


def test_a_ray_of_our_own_ends_with_its_work_and_gives_workers_the_real_home(first_start):
    assert (first_start["homes"], first_start["is_left_running"]) == ({Path.home()}, False)
    assert doomed(first_start["warnings"]) == []


def test_deaths_lose_nothing_and_a_deadly_shard_is_reported(cluster, data, run, models, cli):
    check_deaths(data, run, models, cli, engine="ray", precision="fp32")


def test_workers_write_the_same_bytes(cluster, data, run, cli):
    select(data, run)
    check_export_by_workers(run, cli, "ray", repack=7)


def test_each_kind_of_card_is_asked_and_no_doomed_argument_is_used(cluster, tmp_path, recwarn):
    def card():
        import ray

        given = ray.get_runtime_context().get_assigned_resources()
        return tuple(sorted(set(given) - {"CPU"}))

    def refuse():
        raise UsageError("the driver is too old")

    asked = ray.ask_workers(card, None, True)
    assert asked == {("GPU", "accelerator_type:A100"), ("GPU", "accelerator_type:T4")}
    assert ray.ask_workers(card, None, False) == {()}
    with pytest.raises(UsageError, match=r"^the driver is too old$"):
        ray.ask_workers(refuse, None, True)
    assert list(ray.run_on_ray(Toy(tmp_path / "diary", {}), [0], 1, True, Progress())) == []
    assert doomed(recwarn) == []
