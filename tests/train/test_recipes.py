"""The papers' settings, and the means of keeping to them."""

import json

import pytest
import torch

import capfilt
from capfilt import Filter
from capfilt.blip.tokenizer import normalize
from capfilt.settings.recipes import read_recipe
from capfilt.settings.training import (
    CaptionerTuningSettings,
    FilterTuningSettings,
    PretrainSettings,
)
from capfilt.train.batch_size import reaching_whole_batch, shortfall
from capfilt.train.schedule import Schedule
from tests import helpers

PAPERS = {
    "pretrain-albef": (PretrainSettings, 8, 512, 1e-4),
    "pretrain-blip-base": (PretrainSettings, 32, 2880, 3e-4),
    "pretrain-blip-large": (PretrainSettings, 32, 2400, 2e-4),
    "finetune-captioner": (CaptionerTuningSettings, 8, 256, 1e-5),
    "finetune-filter": (FilterTuningSettings, 8, 256, 1e-5),
}


def paper(name, **changes):
    recipe = read_recipe(helpers.ROOT / f"pipelines/papers/{name}.toml")
    return PAPERS[name][0].build(recipe, changes)


@pytest.mark.parametrize("name", PAPERS)
def test_a_recipe_has_its_papers_batch_on_any_number_of_gpus(name):
    _, gpus, whole, rate = PAPERS[name]
    assert paper(name).learning_rate == rate
    for processes in (1, 4, 8, gpus):
        settings = reaching_whole_batch(paper(name), processes)
        assert settings.batch_size * settings.accumulate * processes == whole
        is_faithful = processes == gpus or name == "finetune-captioner"
        assert (shortfall(settings, processes) is None) == is_faithful


@pytest.mark.parametrize(
    ("given", "processes", "split", "warning"),
    [
        ({"batch_size": 75}, 8, (72, 5), "does not give ITC the same negatives"),
        ({}, 64, (45, 1), None),
        ({}, 7, (82, 5), "a step has 2,870 pairs, not the --whole-batch of 2,880"),
        ({"accumulate": 2}, 8, (90, 2), "a step has 1,440 pairs"),
        ({"whole_batch": 0}, 1, (90, 1), None),
    ],
)
def test_the_whole_batch_is_reached_or_warned_of(given, processes, split, warning):
    settings = reaching_whole_batch(paper("pretrain-blip-base", **given), processes)
    assert (settings.batch_size, settings.accumulate) == split
    assert (
        warning in shortfall(settings, processes) if warning else not shortfall(settings, processes)
    )


def test_a_step_takes_the_whole_batch(pretrain, trainers, caplog):
    pretrain("model", whole_batch=9, steps=3)
    assert trainers[0].task.queue.pushed == 3 * 9
    assert "by accumulating 3 batches of 3" in caplog.text


def test_albefs_cosine_ends_at_its_floor():
    schedule = Schedule.of(paper("pretrain-albef"), batches_per_epoch=1000)
    rates = [schedule.rate(step) for step in (2000, 16_000, 29_999)]
    assert rates == pytest.approx([1e-4, 5.5e-5, 1e-5])


def test_an_epoch_is_of_the_pairs_that_are_trained_on(tmp_path, pretrain, trainers):
    members = [*helpers.sample_members(range(20)), *helpers.sample_members(range(20))]
    twice = helpers.write_tar(tmp_path / "0.tar", members)
    pretrain("model", twice, steps=None, epochs=1, validation_share=0.1)
    assert (len(trainers[0].task.loader.held_out), len(trainers[0].history)) == (4, 32 / 4)


def test_albef_has_its_own_punctuation():
    text = "A <PERSON>'s T-shirt, red/blue? U.S."
    assert normalize(text, "albef") == "a persons t shirt red blue us"


def test_a_new_albef_is_trained_and_run_without_an_end_token(pretrain, trainers, squares, tmp_path):
    model = pretrain("model", architecture="albef")
    capfilt.finetune_filter(squares, tmp_path / "tuned", filter=model, steps=1)
    loaded = [Filter.load(folder).backend.tokenizer for folder in (model, tmp_path / "tuned")]
    for tokenizer in [trainer.task.tokenizer for trainer in trainers] + loaded:
        tokens, mask = tokenizer.batch(["A red-square?", "red " * 9], tokenizer.cls, 5)
        pieces = map(tokenizer.bert.convert_ids_to_tokens, tokens.tolist())
        assert list(map(" ".join, pieces)) == ["[CLS] a red square [PAD]", "[CLS]" + " red" * 4]
        assert torch.equal(mask, tokens != tokenizer.pad)
    extras = json.loads((model / "filter/config.json").read_text())["capfilt"]
    assert (extras["format_version"], extras["text_format"]) == (2, "albef")
