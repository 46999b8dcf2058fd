import json
import random

import pytest
import torch
from safetensors.torch import load_file

import capfilt
from capfilt import Captioner, Filter
from capfilt.blip import finding
from capfilt.train.filter_data.pairing import TrainingImage, pair_up
from capfilt.train.tasks.adapter_filter import MatchTask
from tests import tiny
from tests.helpers import picture, write_colour_squares


@pytest.fixture
def train(tmp_path, captioner):
    data = write_colour_squares(tmp_path / "squares.tar", 21, seed=1)

    def train(name, **options):
        recipe = {"epochs": 3, "batch_size": 6, "checkpoint_every": 5, "validation_share": 0.2}
        options = recipe | {"captioner": captioner, "device": "cpu"} | options
        capfilt.finetune_filter(data, tmp_path / name, adapter=True, **options)
        return tmp_path / name

    return train


def after_steps(monkeypatch, steps, action):
    losses, calls = MatchTask.forward, iter(range(1000))

    def patched(task, batch):
        return action(losses(task, batch)) if next(calls) >= steps else losses(task, batch)

    monkeypatch.setattr(MatchTask, "forward", patched)


def test_it_learns_to_match_unseen_images(adapter, tmp_path):
    unseen = write_colour_squares(tmp_path / "unseen.tar", 40, seed=9)
    figures = capfilt.eval_filter(unseen, filter=adapter, wrong_field="json.wrong").figures
    assert figures["json.wrong"].auc > 0.95
    assert figures["true"].kept > 0.9 > 0.2 > figures["json.wrong"].kept


def test_only_the_update_and_the_head_are_saved(adapter, captioner):
    names = load_file(adapter / "adapter.safetensors")
    assert len(names) == 2 * 4 * 2 + 2
    assert all("self_attention" in name or name.startswith("itm_head") for name in names)
    config = json.loads((adapter / "adapter.json").read_text())
    assert config["format_version"] == 2
    assert config["backbone"]["digest"] == finding.find_captioner(str(captioner)).digest


def test_a_shared_backbone_changes_neither_model(captioner, adapter):
    pictures, texts = [picture(seed) for seed in range(4)], ["a red square"] * 4
    writer = Captioner.load(captioner)
    before = writer.caption(pictures)
    sharing = Filter.load(adapter, captioner=writer)
    assert sharing.backend.model.vision is writer.backend.model.vision
    assert sharing.backend.model.text.blocks[0].mlp is writer.backend.model.text.blocks[0].mlp
    assert writer.caption(pictures) == before
    assert sharing.score(pictures, texts) == Filter.load(adapter).score(pictures, texts)


def test_an_adapter_refuses_a_backbone_that_changed(train, tmp_path):
    backbone = tiny.save_captioner(tmp_path / "backbone")
    folder = train("filter", captioner=backbone)
    tiny.save_captioner(backbone, seed=5)
    with pytest.raises(capfilt.UsageError, match="trained on other weights"):
        Filter.load(folder)


def test_resuming_equals_an_unbroken_run(train, monkeypatch, vit_images):
    unbroken = train("unbroken")
    vit_images.clear()

    def interrupt(losses):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        after_steps(patch, 7, interrupt)
        with pytest.raises(KeyboardInterrupt):
            train("resumed")
    resumed = train("resumed")
    assert sum(vit_images) == 21, "each image passes through the ViT once"
    for name in ("adapter.safetensors", "adapter.json", "work/metrics.jsonl"):
        assert (resumed / name).read_bytes() == (unbroken / name).read_bytes()


def test_a_checkpoint_of_other_settings_is_not_resumed(train):
    train("filter")
    with pytest.raises(capfilt.UsageError, match="other data or settings"):
        train("filter", seed=1)


def test_another_models_folder_is_not_written_into(train, tmp_path):
    tiny.save_captioner(tmp_path / "model")
    with pytest.raises(capfilt.UsageError, match="holds another model"):
        train("model")


def test_a_non_finite_loss_leaves_the_last_checkpoint(train, monkeypatch, tmp_path):
    after_steps(monkeypatch, 6, lambda losses: {"itm": losses["itm"] * torch.nan})
    with pytest.raises(capfilt.CapfiltError, match="not finite at step 7"):
        train("filter")
    state = torch.load(tmp_path / "filter/work/checkpoint.pt")
    assert len(state["history"]) == 5
    assert all(weight.isfinite().all() for weight in state["weights"].values())
    assert not (tmp_path / "filter/adapter.json").exists()


def test_training_in_bf16_keeps_fp32_weights(train):
    weights = load_file(train("filter", precision="bf16") / "adapter.safetensors")
    assert {weight.dtype for weight in weights.values()} == {torch.float32}
    assert all(weight.abs().sum() > 0 for weight in weights.values())


def test_gradient_checkpointing_saves_activations_and_changes_no_weight(train):
    kept, weights = {}, {}
    for name in ("plain", "checkpointed"):
        sizes = kept.setdefault(name, [])
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, sizes=sizes: sizes.append(t.numel()) or t, lambda t: t
        ):
            folder = train(name, gradient_checkpointing=name != "plain")
        weights[name] = load_file(folder / "adapter.safetensors")
    assert sum(kept["checkpointed"]) < sum(kept["plain"]) / 2
    torch.testing.assert_close(weights["checkpointed"], weights["plain"], atol=1e-4, rtol=0)


def test_partners_trade_texts_and_hard_ones_share_words():
    images = [TrainingImage(f"{i}", (f"the topic{i // 2} number{i}",)) for i in range(20)]
    examples = pair_up(images, hard_share=1, rng=random.Random(0))
    assert sorted(example.image for example in examples) == sorted(images)
    for one, other in zip(examples[::2], examples[1::2], strict=True):
        assert one.texts == other.texts[::-1] == (*one.image.texts, *other.image.texts)
        assert one.texts[0].split()[1] == one.texts[1].split()[1]
