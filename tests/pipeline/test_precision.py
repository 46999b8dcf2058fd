"""A run that goes from machine to machine. The GPUs are pretended."""

import json
import os
from contextlib import nullcontext

import pytest
import torch

import capfilt
from capfilt import UsageError
from capfilt.executors import ray
from capfilt.io.storage import Location
from capfilt.pipeline.annotate import precision
from capfilt.pipeline.annotate.passes import prepare
from capfilt.pipeline.plan import plan_inputs
from capfilt.store.opening import locked
from tests.machines import A100, T4, in_this_process, with_cards


@pytest.fixture(autouse=True)
def cpu_without_bf16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"architecture": "x86_64"})


@pytest.fixture
def go(data, run, captioner, adapter, vit_images, caplog):
    """Runs, and gives the precision and how many images the models saw."""

    def go(**options):
        vit_images.clear()
        caplog.clear()
        summary = capfilt.run(data, run, captioner=captioner, filter=adapter, **options)
        assert summary.complete
        return summary.models["captioner"]["precision"], sum(vit_images)

    return go


def as_of_earlier_release(run):
    for file in (run / "work/run.json", run / "work/spare/run.json"):
        state = json.loads(file.read_text())
        del state["precision_chooser"]
        file.write_text(json.dumps(state))


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(("fast", "tried"), [(False, "fp32"), (True, "int8")])
def test_a_trial_binds_no_gpu_and_the_export_redoes_nothing(
    go, data, run, caplog, fast, tried, is_old
):
    assert go(limit=7, fast=fast)[0] == tried
    if is_old:
        as_of_earlier_release(run)
    capfilt.plan(data, run)
    with with_cards(A100):
        assert go(part="0/2", device="cuda") == ("bf16", 10)
        assert f"from {tried}, which another machine chose, to bf16" in caplog.text
        assert (go(part="1/2", device="cuda"), caplog.messages) == (("bf16", 5), [])
    assert (go(), caplog.messages) == (("bf16", 0), [])
    assert go(precision="auto") == go(device="cuda") == ("bf16", 0)


def test_a_trials_work_is_kept_on_the_same_machine(go, caplog):
    go(limit=5)
    assert (go(), caplog.messages) == (("fp32", 10), [])


@pytest.mark.parametrize("fast", [False, True])
def test_a_plan_binds_nothing(go, data, run, fast, caplog):
    capfilt.plan(data, run, fast=fast)
    with with_cards(T4):
        assert (go(), caplog.messages) == (("fp16", 15), [])


@pytest.mark.parametrize("is_old", [False, True])
def test_a_users_precision_holds(go, data, run, is_old):
    capfilt.plan(data, run, precision="fp32")
    if is_old:
        as_of_earlier_release(run)
    go(limit=5)
    with with_cards(A100):
        assert go() == ("fp32", 10)
        assert go(fast=True)[0] == "fp32"
        assert go(precision="auto") == ("bf16", 15)


def test_a_users_int8_is_refused_on_a_gpu(go):
    go(limit=5, precision="int8")
    with with_cards(A100), pytest.raises(UsageError, match="give --device cpu, or another"):
        go()


def test_a_cpu_goes_on_with_a_gpus_work(go, caplog):
    with with_cards(A100):
        go(part="1/3")
    assert go(part="2/3") == ("bf16", 5)
    assert caplog.messages == [
        "going on in bf16, like the rest of the run; --precision fp32 suits this machine, "
        "and would redo 1 of 3 shards"
    ]


def test_a_gpu_goes_on_with_a_cpus_work(go, caplog):
    go(part="1/3")
    with with_cards(A100):
        assert go() == ("fp32", 10)
    assert "--precision bf16 suits" in caplog.text


def test_work_is_kept_though_its_input_was_copied_to_the_cluster(go, data):
    go()
    for shard in data.iterdir():
        os.utime(shard, (0, 0))
    with with_cards(A100):
        assert go() == ("fp32", 0)


def test_a_gpu_takes_over_a_job_that_a_cpu_has_hardly_begun(go, monkeypatch, caplog):
    monkeypatch.setattr(precision, "SMALL_SHARE", 0.4)
    go(part="1/3")
    with with_cards(A100):
        assert go() == ("bf16", 15)
    assert "redoes 1 of 3 shards" in caplog.text


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    ("part", "device", "outcome", "warning"),
    [
        ("", "cuda", ("int8", 0), ""),
        ("0/2", "auto", ("int8", 5), "going on in int8 on the CPU"),
        ("0/2", "cuda", ("bf16", 15), "redoes 2 of 3 shards"),
        ("1/2", "auto", ("bf16", 15), "redoes 1 of 3 shards"),
    ],
)
def test_work_in_int8_meets_a_gpu(go, run, caplog, part, device, outcome, warning, is_old):
    go(fast=True, part=part)
    stored = set(run.glob("work/captions/*/*.parquet"))
    if is_old:
        as_of_earlier_release(run)
    with with_cards(A100):
        assert go(device=device) == outcome
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)
    assert stored <= set(run.glob("work/captions/*/*.parquet"))


@pytest.mark.parametrize("has_trial", [False, True])
def test_parts_that_start_at_once_on_different_cards_agree(
    go, data, run, captioner, adapter, has_trial
):
    if has_trial:
        go(limit=5)
    options = {"captioner": captioner, "filter": adapter, "part": "1/2"}
    with locked(Location.of(run), True, options) as first:
        plan_inputs(first, data, prune=False)
        with with_cards(T4):
            prepare(first, caption=True, score=True)  # It has saved nothing yet.
        with with_cards(A100):
            assert go(part="0/2") == ("fp16", 10)


def test_a_part_that_was_slow_to_start_follows_those_that_have_ended(go, data, run):
    go(limit=5)
    with locked(Location.of(run), True, {"part": "1/2"}) as slow:
        plan_inputs(slow, data, prune=False)
        with with_cards(T4):
            go(part="0/2")
        with with_cards(A100):
            prepare(slow, caption=True, score=True)
    assert slow.settings.running.precision == "fp16"


@pytest.mark.parametrize(
    ("cards", "chosen"), [([T4], "fp16"), ([A100], "bf16"), ([A100, T4], "fp16")]
)
def test_on_ray_the_workers_cards_decide(go, monkeypatch, cards, chosen):
    def answer(question, card):
        with with_cards(card):
            return question()

    def run_on_ray(factory, jobs, workers, gpus, progress, *on_success):
        asked_for_gpus.append(gpus)
        with with_cards(*cards):
            yield from in_this_process(factory, jobs, workers, progress, *on_success)

    asked_for_gpus = []
    monkeypatch.setattr(ray, "is_joining", lambda: True)
    monkeypatch.setattr(ray, "cluster", lambda: nullcontext([{"CPU": 1, "GPU": len(cards)}]))
    monkeypatch.setattr(ray, "ask_workers", lambda ask, *_: {answer(ask, own) for own in cards})
    monkeypatch.setattr(ray, "run_on_ray", run_on_ray)
    assert go(engine="ray", device="cuda") == (chosen, 15)
    assert asked_for_gpus == [True, False]  # The models, and then the export.
