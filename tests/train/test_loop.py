import json
import os
import runpy
import signal
import socket
import sys
from unittest import mock
from unittest.mock import Mock

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import capfilt
from capfilt.settings.running import ModelSettings
from capfilt.train import ranks
from capfilt.train.loop import Trainer
from capfilt.train.schedule import Schedule
from capfilt.train.tasks.caption import CaptionTask
from capfilt.train.tasks.joint import JointTask
from tests import helpers, tiny
from tests.children import CONTEXT, events, run_child
from tests.machines import A100, with_cards

NOISY = {"steps": 14, "checkpoint_every": 4, "validation_share": 0.2, "shuffle_buffer": 5}


def everything(folder):
    files = helpers.results(folder)
    return files | {"metrics": (folder / "work/metrics.jsonl").read_bytes()}


def saved(folder):
    return torch.load(folder / "work/checkpoint.pt")


@pytest.mark.parametrize("architecture", ["blip", "albef"])
def test_a_kill_and_a_resume_equal_an_unbroken_run(squares, data, tmp_path, architecture):
    options = tiny.PRETRAINING | NOISY | {"architecture": architecture, "accumulate": 2}
    options |= {"vision_layers": 2, "drop_path": 0.3, "input_weight": [1, 2]}
    log = tmp_path / "log"

    def train(name, *fault):
        return run_child(
            ["pretrain", squares, data, "-o", tmp_path / name, *helpers.flags(options)], log, *fault
        )

    assert train("unbroken") == 0, log.read_text()
    renames = [n for n, (_, path) in enumerate(events(log)) if path.endswith("checkpoint.pt")]
    assert train("resumed", "SIGKILL", renames[1]) == -signal.SIGKILL
    assert len(saved(tmp_path / "resumed")["history"]) == 4
    assert train("resumed") == 0, log.read_text()
    assert everything(tmp_path / "resumed") == everything(tmp_path / "unbroken")
    assert list(tmp_path.rglob(".unfinished-*")) == []


@pytest.mark.parametrize("adapter", [False, True])
def test_a_captioner_resumes_exactly(squares, captioner, tmp_path, monkeypatch, adapter):
    def train(name):
        capfilt.finetune_captioner(
            squares, tmp_path / name, captioner=captioner, adapter=adapter, **NOISY
        )
        return everything(tmp_path / name)

    def stop_at_9(task, epochs, steps=iter(range(1, 99))):  # noqa: B008
        if next(steps) == 9:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(CaptionTask, "after_step", stop_at_9)
        with pytest.raises(KeyboardInterrupt):
            train("resumed")
    assert train("resumed") == train("unbroken")


def be_a_rank(*arguments):
    sys.argv[1:] = map(str, arguments)
    runpy.run_module("tests.train.rank", run_name="__main__")


def test_two_ranks_end_with_the_same_weights_and_queues(squares, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": f"{port}", "GLOO_SOCKET_IFNAME": "lo"}
    processes = [CONTEXT.Process(target=be_a_rank, args=(squares, tmp_path)) for _ in "01"]
    for rank, process in zip("01", processes, strict=True):
        with mock.patch.dict(os.environ, group | {"WORLD_SIZE": "2", "RANK": rank}):
            process.start()
    try:
        for rank in processes:
            rank.join(240)
        assert [rank.exitcode for rank in processes] == [0, 0]
    finally:
        for rank in processes:
            rank.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    assert len(first["state"]) == 6
    torch.testing.assert_close(first["state"], second["state"], atol=0, rtol=0)
    assert first["state"]["unbroken"]["task"]["pushed"] == 2 * 6 * 2 * 4
    assert not set(first["images"]) & set(second["images"])
    assert everything(tmp_path / "resumed") == everything(tmp_path / "unbroken")
    assert (tmp_path / "cycle/bootstrap.json").exists()


def test_processes_on_gpus_have_a_cpu_backend_to_wait_in(monkeypatch):
    """torch sends objects, and so `by_first`'s wait, by the CPU's backend if there is one."""
    group = Mock(**{"is_initialized.return_value": False})
    monkeypatch.setattr(ranks, "dist", group)
    monkeypatch.setattr(torch.backends.cuda, "enable_cudnn_sdp", Mock())
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    with with_cards(A100, A100), ranks.joined(ModelSettings(batch_size=2, precision="bf16")):
        config = torch.distributed.BackendConfig(*group.init_process_group.call_args.args)
    assert config.get_device_backend_map() == {"cpu": "gloo", "cuda": "nccl"}


def test_accumulating_equals_a_larger_batch(squares, captioner, tmp_path):
    options = {"captioner": captioner, "steps": 3, "dropout": 0, "learning_rate": 0.01}
    whole = capfilt.finetune_captioner(squares, tmp_path / "a", batch_size=6, **options)
    parts = capfilt.finetune_captioner(
        squares, tmp_path / "b", batch_size=2, accumulate=3, **options
    )
    assert parts == pytest.approx(whole, abs=1e-4)


def test_gradient_checkpointing_changes_no_weight_and_saves_activations(pretrain):
    kept = {}
    for name in ("plain", "checkpointed"):
        sizes = kept.setdefault(name, [])
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, sizes=sizes: sizes.append(t.numel()) or t, lambda t: t
        ):
            pretrain(name, gradient_checkpointing=name != "plain")
    assert sum(kept["checkpointed"]) < sum(kept["plain"]) / 2
    assert everything(pretrain("plain")) == everything(pretrain("checkpointed"))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("architecture", ["blip", "albef"])
def test_mixed_precision_keeps_fp32_weights_and_similar_losses(pretrain, precision, architecture):
    full, mixed = (
        saved(pretrain(p, precision=p, architecture=architecture, dropout=0))
        for p in ("fp32", precision)
    )
    assert {weight.dtype for weight in mixed["weights"].values()} == {torch.float32}
    assert full["history"][0] != mixed["history"][0] == pytest.approx(full["history"][0], rel=0.05)


def test_a_non_finite_loss_leaves_the_last_good_checkpoint(pretrain, monkeypatch, tmp_path):
    forward = JointTask.forward

    def spoilt(task, batch):
        return forward(task, batch) | (
            {"itm": torch.tensor(torch.inf)} if task.queue.pushed > 20 else {}
        )

    monkeypatch.setattr(JointTask, "forward", spoilt)
    with pytest.raises(capfilt.CapfiltError, match="not finite at step 6"):
        pretrain("model", **NOISY)
    assert len(saved(tmp_path / "model")["history"]) == 4
    assert helpers.results(tmp_path / "model") == {}

    monkeypatch.undo()
    history = saved(pretrain("model", **NOISY, learning_rate=1e-4, precision="fp16"))["history"]
    assert history[3]["learning_rate"] > 1e-4 > history[4]["learning_rate"]
    with pytest.raises(capfilt.UsageError, match="other data or settings"):
        pretrain("model", **NOISY)


def test_a_non_finite_validation_is_not_saved(pretrain, monkeypatch, tmp_path):
    verdicts = iter([1.0, torch.nan])
    monkeypatch.setattr(JointTask, "validate", lambda task: {"itm": next(verdicts)})
    with pytest.raises(capfilt.CapfiltError, match="not finite at step 8"):
        pretrain("model", **NOISY)
    assert len(saved(tmp_path / "model")["history"]) == 4


def test_a_full_gpu_gets_advice(pretrain, monkeypatch):
    monkeypatch.setattr(JointTask, "forward", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(capfilt.CapfiltError, match="smaller --batch-size"):
        pretrain("model")


def test_metrics_go_to_json_lines_and_tensorboard(pretrain):
    folder = pretrain("model", tensorboard=True, **NOISY)
    lines = [json.loads(line) for line in (folder / "work/metrics.jsonl").read_text().splitlines()]
    assert [line["step"] for line in lines if "validation_itc" in line] == [4, 8, 12, 14]
    board = EventAccumulator(str(folder / "work/tensorboard")).Reload()
    assert [event.value for event in board.Scalars("lm")] == pytest.approx(
        [line["lm"] for line in lines]
    )


def test_validating_and_training_disturb_no_random_numbers(pretrain):
    state = torch.get_rng_state()
    often, seldom = (saved(pretrain(f"{n}", **NOISY | {"checkpoint_every": n})) for n in (1, 99))
    torch.testing.assert_close(often["weights"], seldom["weights"], atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_finished_training_is_not_done_again_and_other_data_is_refused(
    pretrain, data, monkeypatch
):
    before = everything(pretrain("model"))
    monkeypatch.setattr(Trainer, "step", None)
    assert everything(pretrain("model")) == before
    with pytest.raises(capfilt.UsageError, match="other data or settings"):
        pretrain("model", inputs=data)


def test_the_rate_warms_up_and_decays():
    cosine, stepped = (Schedule(14, 5, 1.0, 4, decay) for decay in (None, 0.9))
    assert [cosine.rate(step) for step in (0, 3, 4, 9)] == pytest.approx([0.25, 1, 1, 0.5])
    assert [stepped.rate(step) for step in (0, 4, 5, 13)] == pytest.approx([0.25, 1, 0.9, 0.81])
