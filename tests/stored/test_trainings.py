"""Trained models and checkpoints keep opening. `trainings.py` says what each archive holds."""

import json

import pytest

import capfilt
from capfilt import Filter, UsageError
from tests import helpers
from tests.stored.archives import HERE
from tests.stored.conftest import unpacked
from tests.stored.trainings import ALBEF, SQUARES, TUNING, albef_scores, captions


@pytest.fixture(params=sorted(path.name for path in HERE.glob("trainings-v*.tar.gz")))
def trained(request, tmp_path):
    yield from unpacked(tmp_path, "v2.tar.gz", request.param)


def said(folder):
    return json.loads((folder / "said.json").read_text())


def test_models_say_what_they_did(trained):
    assert albef_scores(trained / "albef") == pytest.approx(said(trained)["albef"], abs=1e-4)
    for name in ("pretrained", "tuned"):
        assert captions(trained / name) == said(trained)[name]


def test_albef_resumes_to_the_same_end(trained):
    record = json.loads((trained / "albef/config.json").read_text())["capfilt"]["training"]
    metrics = capfilt.pretrain(SQUARES, trained / "albef-halfway", **ALBEF)
    assert metrics == pytest.approx(record["metrics"], abs=1e-3)
    assert albef_scores(trained / "albef-halfway") == pytest.approx(
        said(trained)["albef"], abs=1e-3
    )
    assert capfilt.pretrain(SQUARES, trained / "albef-halfway", **ALBEF) == metrics


def test_albef_keeps_its_text_format_when_it_is_tuned(trained):
    capfilt.finetune_filter(SQUARES, trained / "new", filter=trained / "albef", steps=1)
    old, new = (
        Filter.load(trained / name).backend.tokenizer.text_format for name in ("albef", "new")
    )
    assert old == new


def test_a_finished_training_keeps_its_bytes(trained):
    """They are in the fingerprint of every run that has used the model."""
    before = helpers.results(trained / "tuned")
    capfilt.finetune_captioner(SQUARES, trained / "tuned", **TUNING)
    assert helpers.results(trained / "tuned") == before


def test_trainings_go_on_for_longer_and_name_other_changes(trained):
    with pytest.raises(UsageError, match="--batch-size was 8 and is now 4"):
        capfilt.finetune_captioner(SQUARES, trained / "tuned", **TUNING | {"batch_size": 4})
    with pytest.raises(UsageError, match="--seed was 0 and is now 1"):
        capfilt.pretrain(SQUARES, trained / "albef-halfway", **ALBEF | {"seed": 1})
    assert capfilt.finetune_captioner(SQUARES, trained / "tuned", **TUNING, steps=7)["step"] == 7
    assert capfilt.pretrain(SQUARES, trained / "albef-halfway", **ALBEF | {"epochs": 2})["step"] > 8
