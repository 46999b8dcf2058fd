import itertools
import json
import random

import pytest
from PIL import Image

import capfilt
from capfilt.evaluate.filter import auc, swap
from tests import helpers
from tests.helpers import cut, read, write_colour_squares


def test_auc_is_the_share_of_pairs_in_the_right_order():
    rng = random.Random(0)
    true, wrong = [rng.randint(2, 9) for _ in range(40)], [rng.randint(0, 6) for _ in range(30)]
    wins = [(t > w) + (t == w) / 2 for t, w in itertools.product(true, wrong)]
    assert auc(true, wrong) == pytest.approx(sum(wins) / len(wins))


def test_no_image_is_swapped_a_text_of_its_own():
    true = {position: (f"text {position % 5}",) for position in range(20)}
    swapped = swap(true, seed=0)
    assert all(not set(swapped[position]) & set(own) for position, own in true.items())
    assert sum(map(len, swapped.values())) > 10


def test_figures_are_those_of_the_filter(tmp_path, itm, vit_images):
    data = write_colour_squares(tmp_path / "squares.tar", 20, seed=3)
    samples = read(data)[:12]
    texts = [[sample.texts[0], sample.metadata["wrong"]] for sample in samples]
    true, wrong = zip(
        *capfilt.Filter.load(itm).score([s.image for s in samples], texts), strict=True
    )
    threshold = sum(sorted(true)[3:5]) / 2
    options = {"filter": itm, "wrong_field": "json.wrong", "limit": 12, "threshold": threshold}

    result = capfilt.eval_filter(data, **options)
    assert result.images == 12
    assert result.figures["true"].kept == pytest.approx(8 / 12)
    assert result.figures["json.wrong"].kept == sum(w >= threshold for w in wrong) / 12
    assert result.figures["json.wrong"].auc == pytest.approx(auc(true, wrong))

    vit_images.clear()
    for _ in range(2):
        cached = capfilt.eval_filter(data, feature_cache=tmp_path / "features", **options)
        assert cached.figures["json.wrong"].auc == pytest.approx(auc(true, wrong), abs=0.02)
    assert sum(vit_images) == 12

    whole = cut(file := next(tmp_path.glob("features/*/*")))
    capfilt.eval_filter(data, feature_cache=tmp_path / "features", **options)
    assert (sum(vit_images), len(file.read_bytes())) == (13, len(whole))


def test_without_a_field_the_wrong_texts_are_swapped(tmp_path, adapter, cli):
    outcome = cli(
        "eval", "filter", write_colour_squares(tmp_path / "a.tar", 20, 3), "--filter", adapter
    )
    assert outcome.status == 0
    assert "swapped" in outcome.out


def test_an_unknown_field_lists_the_known(data, itm):
    with pytest.raises(capfilt.UsageError, match=r"json\.swapped; the fields are .*json\.uid"):
        capfilt.eval_filter(data, filter=itm, wrong_field="json.swapped")


def test_pairs_are_ranked(tmp_path, adapter):
    red, blue = "a red square", "a blue square"
    for name, pairs in ("a", [[red, blue], [blue, red], [red, blue]]), ("b", []):
        helpers.write(tmp_path / f"{name}.jpg", helpers.encode(Image.new("RGB", (9, 9), "red")))
        fields = {"caption": name, "pairs": pairs, "odd": [[red]]}
        helpers.write(tmp_path / f"{name}.json", json.dumps(fields))
    figures = capfilt.eval_filter(tmp_path, filter=adapter, pair_field="json.pairs").pairs
    assert (figures["json.pairs"].pairs, figures["json.pairs"].accuracy) == (3, 2 / 3)
    for field, message in ("odd", "no list of"), ("caption", "no list of"), ("x", "no pairs in"):
        with pytest.raises(capfilt.UsageError, match=message):
            capfilt.eval_filter(tmp_path, filter=adapter, pair_field=field)
