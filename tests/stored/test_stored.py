"""What users have stored keeps opening.

Each archive holds a tiny captioner, an adapter with its training checkpoint and feature cache, a
fused adapter, a pretraining stopped halfway and one finished, the inputs, and a finished run, as
one format version wrote them. An archive is never made again: a new version adds its own, with
`python -m tests.stored.test_stored tests/stored/vN.tar.gz`.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import fsspec
import pytest

import capfilt
from capfilt.inference.filter import Filter
from tests import helpers, tiny

# Neither names a place on any machine, so an archive opens anywhere.
INPUTS = "memory://stored/inputs"
MODELS = {"captioner": "example/captioner", "filter": "example/filter"}
TRAINING = {"adapter": True, "captioner": MODELS["captioner"], "epochs": 2, "device": "cpu"}
PRETRAINING = tiny.PRETRAINING | {"text_width": 8, "vision_width": 4, "checkpoint_every": 3}
FORMATS = ["webdataset", "parquet", "folder", "blip-json"]


@contextmanager
def mounted(folder):
    """The inputs in memory, without their time stamps, and the models as if on a hub."""
    memory = fsspec.filesystem("memory")
    memory.put(f"{folder}/inputs/", f"{INPUTS}/", recursive=True)
    with (
        mock.patch("capfilt.storage.VERSION_KEYS", ()),
        mock.patch("capfilt.hub.download", lambda name, revision: folder / name),
    ):
        yield
    memory.rm(INPUTS, recursive=True)


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.gz")), ids=lambda path: path.name)
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    with mounted(tmp_path):
        yield tmp_path


def test_a_run_is_still_finished(stored, vit_images):
    before = helpers.decisions(stored / "run")
    assert capfilt.status(stored / "run").exported == 3
    assert capfilt.run(INPUTS, stored / "run").complete
    assert (helpers.decisions(stored / "run"), vit_images) == (before, [])


def test_a_run_selects_and_exports_again(stored):
    texts = [row["text"] for row in helpers.decisions(stored / "run") if row["text"]]
    capfilt.select(stored / "run", threshold=0, policy="both")
    assert capfilt.export(stored / "run").pairs_written == len(texts) == 9
    assert [s["txt"].decode() for s in helpers.tar_samples(stored / "run/webdataset")] == texts


def test_a_run_takes_the_later_rules_and_a_report(stored, vit_images):
    rules = {"drop_duplicates": True, "min_side": 30, "policy": "web", "keep_fraction": 0.5}
    assert capfilt.select(stored / "run", **rules).pairs_kept == 2
    assert capfilt.export(stored / "run").pairs_written == 2
    assert capfilt.select(stored / "run", min_side=31).pairs_kept == 0
    capfilt.report(stored / "run")
    assert "data:image/jpeg" in (stored / "run/report.html").read_text()
    assert vit_images == []


def test_an_adapter_scores_as_it_did(stored):
    row = next(row for row in helpers.decisions(stored / "run") if row["key"] == "0001")
    scores = Filter.load(MODELS["filter"], device="cpu").score([helpers.jpeg(1)], [row["text"]])
    assert scores[0][0] == pytest.approx(row["itm"], abs=0.01)


def test_a_fused_adapter_scores_as_it_did(stored):
    if not (folder := stored / "fused").exists():
        pytest.skip("version 1 has none")
    assert fused_scores(folder) == pytest.approx(
        json.loads((folder / "scores.json").read_text()), abs=1e-3
    )


def fused_scores(folder):
    return Filter.load(folder, device="cpu").score([helpers.jpeg(1)], [["red", "a blue dog"]])[0]


def test_training_resumes_from_its_checkpoint_and_features(stored, vit_images):
    folder = stored / MODELS["filter"]
    metrics = json.loads((folder / "adapter.json").read_text())["training"]["metrics"]
    assert capfilt.finetune_filter(f"{INPUTS}/00.tar", folder, **TRAINING) == metrics
    assert vit_images == []


def test_pretraining_resumes_to_the_same_end(stored):
    config = json.loads((stored / "finished/config.json").read_text())
    metrics = capfilt.pretrain(f"{INPUTS}/00.tar", stored / "halfway", **PRETRAINING)
    assert metrics == pytest.approx(config["capfilt"]["training"]["metrics"], abs=1e-3)
    ours, theirs = (Filter.load(stored / name, device="cpu") for name in ("halfway", "finished"))
    arguments = [helpers.jpeg(1)], ["a red dog"]
    assert ours.score(*arguments)[0] == pytest.approx(theirs.score(*arguments)[0], abs=1e-3)


def save_pretrainings(folder):
    capfilt.pretrain(f"{INPUTS}/00.tar", folder / "whole", **PRETRAINING)
    (folder / "whole/filter").rename(folder / "finished")
    shutil.rmtree(folder / "whole")
    stop = mock.patch.object(capfilt.Progress, "measure", side_effect=[*"123", KeyboardInterrupt])
    with stop, suppress(KeyboardInterrupt):
        capfilt.pretrain(f"{INPUTS}/00.tar", folder / "halfway", **PRETRAINING)


def save_fused(folder):
    with tempfile.TemporaryDirectory() as scratch:
        data = helpers.write_colour_squares(Path(scratch, "a.tar"), 48, 0)
        recipe = TRAINING | {"fuse_likelihood": True, "validation_share": 0.5}
        capfilt.finetune_filter(data, Path(scratch, "filter"), **recipe)
        for file in Path(scratch, "filter").glob("adapter.*"):
            helpers.write(folder / file.name, file.read_bytes())
    helpers.write(folder / "scores.json", json.dumps(fused_scores(folder)))


def make_archive(target, folder):
    helpers.write_tar(folder / "inputs/00.tar", [*helpers.sample_members(range(3)), ("x.jpg", b"")])
    helpers.write(folder / "inputs/photos/a.jpg", helpers.jpeg(3))
    helpers.write_tar(folder / "inputs/01.tar", helpers.sample_members([4]))
    tiny.save_captioner(folder / MODELS["captioner"])
    with mounted(folder):
        capfilt.finetune_filter(f"{INPUTS}/00.tar", folder / MODELS["filter"], **TRAINING)
        capfilt.run(INPUTS, folder / "run", policy="best", threshold=0, format=FORMATS, **MODELS)
        (folder / "run/report.html").unlink()  # It names its folder.
        save_pretrainings(folder)
        save_fused(folder / "fused")
    shutil.make_archive(target.removesuffix(".tar.gz"), "gztar", folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make_archive(sys.argv[1], Path(scratch))
