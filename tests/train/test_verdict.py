"""A fine-tune says whether it has worked."""

import json
import math

import pytest

import capfilt
from capfilt import Captioner, Filter
from capfilt.train import trainings, verdict
from tests import helpers

LEARNING = {"steps": 60, "learning_rate": 0.02, "warmup_steps": 2}


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return helpers.write_colour_squares(tmp_path_factory.mktemp("many") / "0.tar", 52, seed=2)


@pytest.fixture
def classes(tmp_path):
    """Sixteen pictures in the order of their classes, with the class's name as the text."""
    samples = sorted(
        helpers.pairs(helpers.write_colour_squares(tmp_path / "0.tar", 16, seed=3)),
        key=lambda pair: pair[1],
    )
    for number, (image, (text,)) in enumerate(samples):
        helpers.write(tmp_path / f"classes/{number:02d}.jpg", image)
        helpers.write(tmp_path / f"classes/{number:02d}.txt", text.split()[1])
    return tmp_path / "classes"


@pytest.mark.parametrize("adapter", ["--adapter", "--no-adapter"])
def test_a_filter_that_has_learnt_nothing_says_so(classes, captioner, tmp_path, cli, adapter):
    flags = ["--captioner", captioner, "--steps=10", adapter]
    outcome = cli("finetune", "filter", classes, "-o", tmp_path / "new", *flags)
    warnings = " ".join(outcome.err.split())
    assert outcome.status == 0
    assert "the filter is no better than chance" in warnings
    assert "the warm-up never ended: it takes 20 steps, and there were 10" in warnings
    assert "too little to validate on: 3 held-out images" in warnings
    assert ("Use it with" in outcome.out, "no better than chance" in outcome.out) == (False, True)


def test_a_good_filter_is_shown_beside_its_start(many, captioner, tmp_path, cli):
    options = LEARNING | {"captioner": captioner, "batch_size": 32, "hard_negatives": 0}
    flags = ["--adapter", *helpers.flags(options)]
    outcome = cli("finetune", "filter", many, "-o", tmp_path / "new", *flags)
    metrics = capfilt.finetune_filter(many, tmp_path / "new", adapter=True, **options)
    assert metrics["validation_images"] == 10
    assert metrics["start_auc"] < 0.75 < 0.95 < metrics["validation_auc"]
    row = next(line for line in outcome.out.splitlines() if "AUC" in line)
    assert row.split()[-2:] == [f"{metrics[name]:.3f}" for name in ("start_auc", "validation_auc")]
    assert ("warning" in outcome.err, "Use it with --filter" in outcome.out) == (False, True)


@pytest.mark.parametrize("kind", ["captioner", "filter"])
def test_the_starts_figure_is_of_the_starting_model(many, captioner, itm, tmp_path, kind):
    train = getattr(capfilt, f"finetune_{kind}")
    options = {kind: captioner if kind == "captioner" else itm, "steps": 2, "warmup_steps": 0}
    still, moved = (
        train(many, tmp_path / f"{rate}", learning_rate=rate, **options) for rate in (1e-12, 0.01)
    )
    for name in ["lm"] if kind == "captioner" else ["auc", "itc"]:
        assert moved[f"start_{name}"] == pytest.approx(still[f"validation_{name}"], abs=1e-4)
        assert moved[f"start_{name}"] != pytest.approx(moved[f"validation_{name}"], abs=1e-4)


SEEN = verdict.separation([1] * 20, [-1] * 20, verdict.SEEN) | {"validation_seen_images": 20}


@pytest.mark.parametrize(("images", "held_out"), [(2, 0), (15, 3)])
def test_copies_count_as_one_image_when_some_are_held_out(captioner, tmp_path, images, held_out):
    data = helpers.write_tar(tmp_path / "0.tar", [*helpers.sample_members(range(images))] * 8)
    metrics = capfilt.finetune_captioner(data, tmp_path / "new", captioner=captioner, epochs=1)
    assert (metrics["validation_images"], metrics["step"]) == (held_out, images - held_out)


def figures(true, wrong, **more):
    return verdict.separation(true, wrong, "validation_") | {"validation_images": len(true)} | more


@pytest.mark.parametrize(
    ("metrics", "doubt"),
    [
        (figures([0.7] * 50, [0.7] * 50), "chance: its AUC on 50 held-out images is 0.50"),
        (figures([0.71] * 50, [0.7] * 50), "chance: at a threshold of 0.5 it keeps 100%"),
        (figures([0.7] * 10, [0.7] * 10) | SEEN, "chance: its AUC on 10 held-out images"),
        (figures([1] * 45 + [-2] * 5, [-1] * 50, start_auc=0.95), "worse on the held-out images"),
        ({"validation_images": 10, "validation_lm": 2.1, "start_lm": 2}, "worse on the held-out"),
        (figures([1] * 50, [-1] * 50, start_auc=0.5), ""),
        (figures([1] * 199 + [-2], [-1] * 200, start_auc=1, start_itm=2, validation_itm=1), ""),
        (
            figures([1] * 199 + [-2], [-1] * 200, start_auc=1, start_itm=1, validation_itm=2),
            "worse",
        ),
    ],
)
def test_doubts(metrics, doubt):
    assert [doubt in own for own in verdict.doubts(metrics)] == [True] * bool(doubt)
    assert bool(verdict.has_failed(metrics)) == bool(doubt)


@pytest.mark.parametrize("adapter", [False, True])
def test_a_captioner_of_class_names_writes_class_names(classes, captioner, itm, tmp_path, adapter):
    options = LEARNING | {"adapter": adapter, "prompt": "a photo of", "captioner": captioner}
    capfilt.finetune_captioner(
        classes, tmp_path / "new", **options | ({} if adapter else {"learning_rate": 5e-3})
    )
    models = {"captioner": tmp_path / "new", "filter": itm}
    capfilt.run(classes, tmp_path / "run", decoding="greedy", keep_blank=True, **models)
    rows = [row for row in helpers.decisions(tmp_path / "run") if row["source"] == "synthetic"]
    assert max(len(row["text"].split()) for row in rows) == 1
    assert {"red", "green"} <= {row["text"] for row in rows}
    recorded, given = (
        Captioner.load(tmp_path / "new", **own).backend.settings
        for own in ({}, {"prompt": "a", "min_length": 9})
    )
    assert (recorded.prompt, recorded.min_length, recorded.max_length) == ("a photo of", 5, 30)
    assert (given.prompt, given.min_length) == ("a", 9)


def test_a_captioner_of_long_texts_has_room_for_them(captioner, tmp_path):
    members = [
        (f"{n}.{kind}", own)
        for n in range(4)
        for kind, own in (("jpg", helpers.jpeg(n)), ("txt", "dog " * 45))
    ]
    data, options = helpers.write_tar(tmp_path / "0.tar", members), {"steps": 1, "max_tokens": 60}
    capfilt.finetune_captioner(data, tmp_path / "new", captioner=captioner, **options)
    assert Captioner.load(tmp_path / "new").backend.settings.max_length == 1 + 3 + 45 + 1


FUSED = {"adapter": True, "fuse_likelihood": True, "validation_share": 0.5}


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("captioner", {}),
        ("captioner", {"freeze_vision": True}),
        ("captioner", {"adapter": True}),
        ("filter", {}),
        ("filter", {"freeze_vision": True}),
        ("filter", {"adapter": True, "edits": True, "gradient_checkpointing": True}),
        ("filter", FUSED),
    ],
)
def test_every_fine_tune_runs_in_half_precision(
    many, captioner, tmp_path, kind, options, precision
):
    train = getattr(capfilt, f"finetune_{kind}")
    metrics = train(
        many, tmp_path / "new", captioner=captioner, steps=2, precision=precision, **options
    )
    assert all(map(math.isfinite, metrics.values()))
    if kind == "captioner":
        assert Captioner.load(tmp_path / "new").caption([helpers.jpeg(0)])
    else:
        assert 0 < Filter.load(tmp_path / "new").score([helpers.jpeg(0)], ["a dog"])[0][0] < 1


def test_the_adapter_is_saved_even_if_the_fusing_fails(many, captioner, tmp_path, monkeypatch):
    def train():
        capfilt.finetune_filter(many, tmp_path / "new", captioner=captioner, steps=2, **FUSED)

    def train_and_fail():
        with monkeypatch.context() as patch:
            patch.setattr(trainings, "fit_fusion", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                train()
        return json.loads((tmp_path / "new/adapter.json").read_text())

    assert "fusion" not in train_and_fail()
    assert Filter.load(tmp_path / "new").backend.fusion is None
    train()
    assert "fusion" in train_and_fail()
