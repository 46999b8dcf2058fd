import pytest
import torch
from PIL import Image
from torch import nn

import capfilt
from capfilt import Captioner, Filter
from capfilt.backends import int8, onednn
from capfilt.backends.blip.pixels import encode, to_pixels
from tests import tiny
from tests.helpers import COLOURS, decisions, picture

PICTURES = [picture(seed) for seed in range(7)]
SQUARES = [Image.new("RGB", (16, 16), colour) for colour in COLOURS]
TEXTS = ["a red square", "a blue square", "two big dogs"]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def int8_error(layer, rows, centre, spread):
    weights = onednn.quantize_weights(layer.weight, layer.bias, centre, spread)
    errors = (onednn.Int8Linear(layer, weights)(rows) - layer(rows)).norm(dim=1)
    return (errors / layer(rows).norm(dim=1)).mean()


def test_outlier_channels_and_huge_tokens_are_survived():
    torch.manual_seed(0)
    layer, rows = nn.Linear(256, 64), torch.randn(600, 256)
    rows[:, :3] = rows[:, :3] * 60 + 200
    layer.weight[:, :3] /= 200
    rows[::50] *= 1000
    seen, unseen = rows.chunk(2)
    ways = int8.smoothings(layer, seen)
    best = min(ways, key=lambda way: int8.trial_error(layer, seen, *way))
    assert int8_error(layer, unseen, *best) < 0.03
    assert int8_error(layer, unseen, torch.zeros(256), torch.ones(256)) > 0.3


@pytest.mark.parametrize("value", [1.0, -1.0, 0.0])
def test_the_largest_codes_do_not_overflow(value):
    layer = nn.Linear(4096, 16)
    layer.weight.fill_(1)
    rows = torch.full((3, 4096), value)
    assert int8_error(layer, rows, torch.zeros(4096), torch.ones(4096)) < 1e-5


def test_scores_and_logits_follow_those_of_fp32(captioner, adapter, itm):
    def margins(model, precision):
        filter = Filter.load(model, precision=precision, device="cpu").backend
        pictures = SQUARES if model == adapter else PICTURES  # It knows only plain colours.
        return torch.tensor(filter.margins(filter.encode(pictures), [TEXTS] * len(pictures)))

    def logits(model, precision):
        writer = Captioner.load(model, precision=precision, device="cpu").backend
        tokens = writer.tokenizer.batch(TEXTS * len(PICTURES), tiny.DEC, 10)[0]
        pixels = to_pixels(PICTURES, tiny.IMAGE_SIZE)
        return writer.model(tokens, encode(writer.model, pixels, writer.runtime))

    for output, model in ((margins, itm), (margins, adapter), (logits, captioner)):
        full = output(model, "fp32")
        assert 0 < (output(model, "int8") - full).std() < 0.1 * full.std()


def test_both_towers_and_the_heads_are_converted(captioner, adapter, itm):
    options = {"precision": "int8", "device": "cpu"}
    assert onednn.linears(Captioner.load(captioner, **options).backend.model) == {}
    assert onednn.linears(Filter.load(adapter, **options).backend.model) == {}
    assert [*onednn.linears(Filter.load(itm, **options).backend.model)] == [
        "vision_projection",
        "text_projection",
    ]


def test_conversion_happens_once_for_each_weights_and_size(tmp_path, assets, monkeypatch, caplog):
    def captions(**options):
        return Captioner.load(tmp_path, precision="int8", device="cpu", **options).caption(PICTURES)

    calls, calibrate = [], int8.calibrate
    monkeypatch.setattr(int8, "calibrate", lambda *a: calls.append(1) or calibrate(*a))
    tiny.save_captioner(tmp_path, seed=100)
    assert (captions() == captions(batch_size=2), len(calls)) == (True, 1)
    captions(image_size=16)
    tiny.save_captioner(tmp_path, seed=101)
    before = set(assets.rglob("*.safetensors"))
    captions()
    assert len(calls) == 3

    [cached] = set(assets.rglob("*.safetensors")) - before
    whole = cached.read_bytes()
    cached.write_bytes(whole[:-100])
    captions()
    assert (cached.read_bytes(), len(calls)) == (whole, 4)
    assert f"{cached} is damaged" in caplog.text


def test_sharing_the_captioner_changes_no_score(data, tmp_path, models):
    capfilt.run(data, tmp_path / "shared", precision="int8", **models)
    capfilt.plan(data, tmp_path / "apart", precision="int8", **models)
    for stage in (capfilt.caption, capfilt.score, capfilt.select):
        stage(tmp_path / "apart")
    assert decisions(tmp_path / "shared") == decisions(tmp_path / "apart")
