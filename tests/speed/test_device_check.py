"""`check-device`, on the CPU and on pretended GPUs."""

import json
import math

import pytest

import capfilt
from capfilt.backends.blip.captioner import BlipCaptioner
from capfilt.backends.transformers.contrastive import ContrastiveScorer
from capfilt.io import hub
from capfilt.speed import checked_models, device_check
from capfilt.speed import models as random_models
from capfilt.speed.comparing import Answer, difference
from tests import helpers
from tests.machines import A100, in_this_process, with_cards, with_mps

ALL = ["blip", "blip-graphs", "adapter", "itm", "contrastive", "ensemble", "transformers"]


@pytest.fixture
def tiny_models(captioner, ensemble, itm, family):
    others = {"itm": itm, "other_captioner": family("git"), "samples": 3, "batch_size": 2}
    return {"captioner": captioner, "filter": ensemble} | others


@pytest.fixture
def here(monkeypatch):
    monkeypatch.setattr(device_check, "run_in_processes", in_this_process)
    monkeypatch.setattr("torch.backends.cudnn.allow_tf32", True)


def test_the_table_has_every_backend_though_one_fails(cli, tiny_models, tmp_path):
    options = tiny_models | {"itm": tmp_path / "a|b", "device": "cpu"}
    outcome = cli("check-device", *helpers.flags(options))
    intro, _, head, _, *lines = outcome.out.splitlines()
    assert (outcome.status, "On `cpu` in fp32" in intro, head.count("|")) == (1, True, 8)
    rows = {cells[0]: cells[1:] for cells in (line[2:-2].split(" | ") for line in lines)}
    assert list(rows) == ALL
    *figures, result = rows.pop("itm")
    assert (figures, result[:10], r"a\|b is neither" in result) == ([""] * 5, "**failed**", True)
    assert [(cells[3], cells[5]) for cells in rows.values()] == [("2", "ok")] * 6
    assert (rows["blip-graphs"][2], rows["adapter"][2]) == ("3 of 3", "")
    assert all(float(cells[4].replace(",", "")) > 0 for cells in rows.values())


def test_every_backend_runs_on_mps(tiny_models, here):
    with with_mps() as mps:
        result = capfilt.check_device(device="mps", **tiny_models)
    assert {name: check.problem for name, check in result.backends.items()} == dict.fromkeys(ALL)
    assert (result.precision, mps.transfers > 0) == ("fp32", True)


def test_wrong_answers_on_the_gpu_are_found(tiny_models, here, monkeypatch, cli):
    cosines, to_caption = ContrastiveScorer.cosines, BlipCaptioner.to_caption

    def drifting(self, *arguments):
        drift = 0.5 * (self.runtime.precision == "bf16")
        return [[cosine + drift for cosine in row] for row in cosines(self, *arguments)]

    monkeypatch.setattr(ContrastiveScorer, "cosines", drifting)
    monkeypatch.setattr(
        BlipCaptioner, "to_caption", lambda s, t: f"{to_caption(s, t)} {s.runtime.device}."
    )
    options = tiny_models | {"backend": ["blip", "contrastive", "itm"]}
    with with_cards(A100):
        outcome = cli("check-device", "--json", *helpers.flags(options))
    backends = json.loads(outcome.out)["backends"]
    assert [check["problem"] for check in backends.values()] == [
        "in fp32, only 0 of 3 captions are the CPU's",
        "in bf16, it differs from the CPU by more than 0.15",
        None,
    ]
    assert outcome.status == 1
    assert backends["contrastive"]["fp32_difference"] == pytest.approx(0, abs=1e-5)


def test_random_weights_need_no_download(cli, monkeypatch, here):
    small = {"hidden_size": 24, "intermediate_size": 8, "num_hidden_layers": 1}
    small["num_attention_heads"] = 2
    monkeypatch.setattr(random_models, "VISION", random_models.VISION | small | {"image_size": 32})
    monkeypatch.setattr(random_models, "TEXT", random_models.TEXT | small)
    monkeypatch.setattr(random_models, "SIGLIP", dict.fromkeys(random_models.SIGLIP, small))
    monkeypatch.setattr(checked_models, "GIT", small | {"vision_config": small})
    monkeypatch.setattr(hub, "download", lambda *_: pytest.fail("a download"))
    outcome = cli("check-device", "--random-weights", "--device=cpu", "--samples=1")
    assert (outcome.status, outcome.out.count("| ok |")) == (0, len(ALL)), outcome.out


def test_without_a_gpu_nothing_passes(cli, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    outcome = cli("check-device")
    assert (outcome.status, "there is no --device cuda here" in outcome.err) == (2, True)


def test_a_filter_is_judged_by_its_worst_text_and_a_captioner_by_its_typical_image():
    def answers(caption, *numbers):
        return [Answer(caption, [number]) for number in numbers]

    assert difference(answers(None, 4, -1.5), answers(None, 4, -0.5)) == 0.25
    assert difference(answers("a", -11, -20, -9), answers("a", -10, -20, -3)) == 0.1
    with pytest.raises(capfilt.CapfiltError, match="not finite"):
        device_check.finite_difference(answers("a", math.nan), answers("a", -1))
