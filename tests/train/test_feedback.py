"""From a run's corrections and marks, and from a trusted set, to better models."""

import json
from dataclasses import replace

import numpy as np
import pytest

import capfilt
from capfilt import UsageError
from capfilt.backends.ensemble.recipe import Recipe, read_recipe
from capfilt.io.storage import Location
from capfilt.pipeline.feedback import marked
from capfilt.rules.corrections import Correction
from capfilt.store.audit import Mark, changing_audit
from capfilt.store.corrections import add_corrections
from capfilt.store.state import read_run
from capfilt.train.ensemble.examples import Example
from capfilt.train.ensemble.fitting import Fitting
from tests import helpers

START = Recipe("", "", {"english": {"bias": 0, "itc": 1, "blip_itm": 1}, "chinese": {"itc": 2}})


def drawn(count, weights):
    """Examples whose truth follows these weights of (bias, itc, blip_itm)."""
    rng = np.random.default_rng(0)
    signals = rng.normal(0, 2, (count, 2))
    right = rng.random(count) < 1 / (1 + np.exp(-weights[0] - signals @ weights[1:]))
    return [
        Example(n, "english", {"itc": a, "blip_itm": b}, float(right[n]))
        for n, (a, b) in enumerate(signals.tolist())
    ]


def test_many_examples_decide_the_weights_and_few_only_pull_at_them():
    truth = np.array([-1, 2, 0])
    few, many = (Fitting(START, drawn(count, truth)).fitted().weights for count in (8, 4000))
    assert list(many["english"].values()) == pytest.approx(truth, abs=0.15)
    moved = np.array(list(few["english"].values())) - [0, 1, 1]
    assert 0 < np.linalg.norm(moved) < np.linalg.norm(truth - [0, 1, 1]) * 0.6
    assert few["chinese"] == many["chinese"] == START.weights["chinese"]


def test_the_figures_are_of_examples_that_the_fit_has_not_seen(monkeypatch):
    def by_heart(fitting):
        return replace(
            START, weights={"english": {f"{e.image}": 9.0 for e in fitting.examples if e.right}}
        )

    examples = [replace(e, signals={f"{e.image}": 1.0}) for e in drawn(40, np.zeros(3))]
    monkeypatch.setattr(Fitting, "fitted", by_heart)
    assert Fitting(START, examples).figures(seed=0)["validation_auc"] == 0.5


def test_marks_of_kept_pairs_do_not_let_the_rejected_ones_in():
    """The marks are mostly right, whatever the score, so alone they would flatten the weights."""
    examples = drawn(600, np.array([2, 0, 0]))
    kept = [e for e in examples if e.margin(START) > 0]
    rejected = [e for e in examples if e.margin(START) < -3]
    anchors = [replace(e, right=1 / (1 + np.exp(-e.margin(START)))) for e in rejected]
    alone, held = (Fitting(START, kept, own).fitted() for own in ([], anchors))
    passing = [np.mean([e.margin(fit) > 0 for e in rejected]) for fit in (alone, held)]
    assert passing[0] > 0.9 > 0.05 > passing[1]


@pytest.fixture
def trusted(tmp_path):
    return helpers.write_colour_squares(tmp_path / "trusted.tar", 60, seed=4)


def test_a_trusted_set_mends_a_wrong_cut(trusted, ensemble, tmp_path, cli):
    recipe = read_recipe(str(ensemble))
    english = recipe.weights["english"] | {"bias": 12}
    replace(recipe, weights=recipe.weights | {"english": english}).save(tmp_path / "lax")
    flags = ["--ensemble", "--filter", tmp_path / "lax", "-o", tmp_path / "new"]
    outcome = cli("finetune", "filter", trusted, *flags)
    assert (outcome.status, "Use it with --filter" in outcome.out) == (0, True), outcome.err
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["ensemble.json"]
    assert json.loads((tmp_path / "new/ensemble.json").read_text())["format_version"] == 1
    unseen = helpers.write_colour_squares(tmp_path / "unseen.tar", 20, seed=8)
    before, after = (
        capfilt.eval_filter(unseen, filter=tmp_path / name, wrong_field="json.wrong").figures
        for name in ("lax", "new")
    )
    assert before["json.wrong"].kept > 0.6 > 0.2 > after["json.wrong"].kept
    assert after["true"].kept > 0.8


def test_the_ensemble_is_fitted_in_bf16_too(trusted, ensemble, tmp_path):
    options = {"ensemble": True, "filter": ensemble, "limit": 12}
    full, half = (
        capfilt.finetune_filter(trusted, tmp_path / "new", precision=precision, **options)
        for precision in ("fp32", "bf16")
    )
    assert full != half == pytest.approx(full, abs=0.1)


def mark(run, rows, is_right):
    with changing_audit(Location.of(run)) as audit:
        for row in rows:
            own = Mark.of(row | {"right": is_right(row)})
            audit.marks[own.pair] = own


def test_a_runs_marks_are_fitted_with_no_model(
    trusted, ensemble, captioner, run, tmp_path, vit_images
):
    capfilt.run(trusted, run, captioner=captioner, filter=ensemble, candidates=1, keep_blank=True)
    with pytest.raises(UsageError, match="has no marks"):
        capfilt.finetune_filter(run, tmp_path / "new")
    rows = [row for row in helpers.decisions(run) if row["text"]]
    mark(run, rows, lambda row: True)
    with pytest.raises(UsageError, match="both right and wrong"):
        capfilt.finetune_filter(run, tmp_path / "new")

    cut = np.quantile([row["margin"] for row in rows if row["source"] == "synthetic"], 0.7)
    mark(run, rows, lambda row: bool(row["source"] == "web" or row["margin"] > cut))
    start = read_recipe(str(ensemble))
    margins = [e.margin(start) for e in marked(read_run(Location.of(run)), start).examples]
    assert margins == pytest.approx([row["margin"] for row in rows], abs=1e-4)
    vit_images.clear()
    metrics = capfilt.finetune_filter(run, tmp_path / "new")
    assert (metrics["marks"], vit_images) == (len(rows), [])
    assert metrics["validation_itm"] < metrics["start_itm"]
    assert read_recipe(str(tmp_path / "new")).weights["english"] == start.weights["english"]

    def mistakes():
        again = [row for row in helpers.decisions(run) if row["text"]]
        pairs = zip(rows, again, strict=True)
        return sum(
            (old["margin"] > cut) != new["kept"] for old, new in pairs if old["source"] != "web"
        )

    before = mistakes()
    capfilt.run(trusted, run, filter=tmp_path / "new")
    assert mistakes() < before / 2
    with pytest.raises(UsageError, match="give -o another folder"):
        capfilt.finetune_filter(run, tmp_path / "new")


def test_mistakes_are_named(data, models, ensemble, run, tmp_path):
    capfilt.run(data, run, **models)
    fit = {"ensemble": True, "filter": ensemble}
    for inputs, output, options, message in [
        (run, "new", {}, "is no ensemble"),
        ([run, data], "new", {}, "one run's marks, or to trusted data"),
        (data, "new", fit | {"epochs": 2}, "--epochs has no effect"),
        (data, "new", {"fast": True}, "--fast has no effect without --ensemble"),
        (data, "run", fit, "holds other files"),
    ]:
        with pytest.raises(UsageError, match=message):
            capfilt.finetune_filter(inputs, tmp_path / output, **options)
    with pytest.raises(UsageError, match="--text-field would apply to the run's corrections"):
        capfilt.finetune_captioner([run, data], tmp_path / "new", text_field="txt")
    with pytest.raises(UsageError, match="has no corrected captions"):
        capfilt.finetune_captioner(run, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_run_stands_for_the_texts_that_a_person_vouched_for(
    data, models, run, tmp_path, trainers, caplog
):
    capfilt.run(data, run, threshold=0, **models)
    rows = [row for row in helpers.decisions(run) if row["source"] == "synthetic"]
    a, b, c, d, e, f = (row["checksum"] for row in rows[::2][:6])
    lines = [
        Correction(a, "write", "a dog"),
        Correction(a, "edit", "a big dog", replaces="a dog"),
        Correction(b, "edit", "a cat", replaces=rows[2]["text"], source="synthetic"),
        Correction(c, "choose", rows[4]["text"], source="synthetic"),
        *(Correction(d, "write", "undone"), Correction(d, "undo")),
        *(Correction(e, "write", "dropped"), Correction(e, "drop")),
        Correction(f, "keep"),
        Correction("0" * 32, "write", "gone"),
    ]
    add_corrections(Location.of(run), lines)
    capfilt.finetune_captioner(run, tmp_path / "new", steps=1)
    wanted = [(a, "a big dog"), (b, "a cat"), (c, rows[4]["text"])]
    assert trainers[0].task.loader.corpus.sampled == wanted
    assert "left out 1 corrected pictures" in caplog.text


def test_correct_tune_and_run_again(squares, trusted, models, run, tmp_path):
    capfilt.run(trusted, run, keep_blank=True, text_field="none", **models)
    rows = {row["position"]: row for row in helpers.decisions(run)}
    lines = [Correction(rows[n]["checksum"], "write", helpers.COLOURS[n % 4]) for n in range(50)]
    add_corrections(Location.of(run), lines)
    options = {"epochs": 20, "learning_rate": 0.01}
    metrics = capfilt.finetune_captioner(run, tmp_path / "new", **options)
    assert metrics["validation_lm"] < metrics["start_lm"] / 2
    assert capfilt.finetune_captioner(run, tmp_path / "new", **options) == metrics
    again = models | {"captioner": tmp_path / "new", "decoding": "greedy", "text_field": "none"}
    capfilt.run(squares, tmp_path / "again", keep_blank=True, **again)
    written = [row["text"] for row in helpers.decisions(tmp_path / "again")]
    assert (written[0::4], written[1::4]) == (["red"] * 6, ["green"] * 6)
