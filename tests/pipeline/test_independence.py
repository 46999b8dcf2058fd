"""The output depends on the inputs, the settings and the corrections, and on nothing else."""

import shutil

import pytest
from PIL import Image

import capfilt
from tests import helpers
from tests.helpers import decisions, encode, jpeg, snapshot, tar_samples, write, write_tar
from tests.own_models import INSTANT
from tests.pipeline.test_corrections import correct, line


def kept(run):
    return sorted((row["key"], row["text"]) for row in decisions(run) if row["kept"])


def test_a_caption_is_seeded_by_its_picture(tmp_path, run, models):
    for seed in range(1, 5):
        write(tmp_path / f"photos/{seed}.jpg", jpeg(seed))
    options = models | {"threshold": 0}
    capfilt.run(tmp_path / "photos", run, **options)
    before = kept(run)
    write(tmp_path / "photos/0.jpg", jpeg(0))
    renamed = (tmp_path / "photos").rename(tmp_path / "renamed")
    capfilt.run(renamed, run)
    capfilt.run(renamed, tmp_path / "fresh", **options)
    assert kept(run) == kept(tmp_path / "fresh")
    assert kept(run)[1:] == before
    assert len({text for _, text in before}) == 4


@pytest.mark.parametrize(
    "rule",
    [
        {"max_repeats": 1},
        {"drop_duplicates": True},
        {"drop_near_duplicates": True},
        {"keep_fraction": 0.5},
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", ["tars", "folder"])
def test_a_tie_does_not_go_to_what_was_added_first(tmp_path, run, rule, layout):
    data, options = tmp_path / "data", INSTANT | {"num_captions": 0} | rule
    for name in "ba":
        members = [(f"{name}.jpg", jpeg(0)), (f"{name}.txt", "red or blue")]
        if layout == "tars":
            write_tar(data / f"{name}.tar", members)
        else:
            for file, content in members:
                write(data / file, content)
        capfilt.run(data, run, **options)
    assert [key[0] for key, _ in kept(run)] == ["a"]


def test_a_contested_name_does_not_either(tmp_path, run):
    for seed, name in (1, "a.png"), (2, "a.jpg"):
        write(tmp_path / "photos" / name, jpeg(seed))
        capfilt.run(tmp_path / "photos", run, format="folder", keep_names=True, **INSTANT)
    assert snapshot(run / "folder", "*.jpg") == {"a.jpg": jpeg(2), "a_2.jpg": jpeg(1)}


@pytest.mark.parametrize("shard_size", [1, 10])
def test_a_mask_is_no_sample_though_it_was_planned_before_its_photo(tmp_path, run, shard_size):
    mask = Image.new("L", (40, 30))
    mask.paste(255, (0, 0, 20, 30))
    write(tmp_path / "photos/a_mask.png", encode(mask, "PNG"))
    write(tmp_path / "photos/b.jpg", jpeg(2))
    assert capfilt.run(tmp_path / "photos", run, shard_size=shard_size, **INSTANT).samples_kept == 2
    write(tmp_path / "photos/a.jpg", jpeg(1))
    assert capfilt.run(tmp_path / "photos", run).complete
    assert sorted(s["json"]["key"] for s in tar_samples(run / "webdataset")) == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize("off", [0, None])
def test_a_fraction_can_be_turned_off(data, run, tmp_path, off):
    capfilt.run(data, run, keep_fraction=0.2, **INSTANT)
    summary = capfilt.run(data, run, keep_fraction=off)
    assert summary == capfilt.run(data, tmp_path / "fresh", **INSTANT)
    assert summary == capfilt.run(data, tmp_path / "off", keep_fraction=off, **INSTANT)
    assert 0 < summary.texts_kept["web"] < 15
    capfilt.select(run, keep_fraction=0.2, threshold=0.3)
    assert capfilt.select(run, keep_fraction=off).settings["threshold"] == 0.3


def test_a_format_that_is_no_longer_asked_for(data, run):
    capfilt.run(data, run, threshold=0, trigger="sks", **INSTANT)
    tars = snapshot(run, "webdataset/*")
    assert capfilt.export(run, format="parquet", trigger="", text_only=True).pairs_outdated == 0
    assert capfilt.verify(run).ok

    assert capfilt.export(run, policy="web").pairs_outdated == 30
    assert list(capfilt.verify(run).problems) == [str(run / "webdataset")]
    assert snapshot(run, "webdataset/*") == tars

    correct(run, line(1, "drop"))
    assert capfilt.export(run).pairs_outdated == 0
    written = [
        (sample["jpg"], sample["txt"].decode()) for sample in tar_samples(run / "webdataset")
    ]
    assert written == [(jpeg(n), f"sks, {helpers.text(n)}") for n in range(15) if n != 1]
    assert capfilt.verify(run).ok

    shutil.rmtree(run / "webdataset")
    correct(run, line(2, "drop"))
    assert capfilt.export(run).pairs_outdated == 0
    assert (capfilt.verify(run).ok, (run / "webdataset").exists()) == (True, False)


def test_it_keeps_the_only_copy_of_an_input_that_was_pruned_without_it(data, run):
    capfilt.run(data, run, threshold=0, **INSTANT)
    (data / "02.tar").unlink()
    capfilt.run(data, run, format="parquet", prune=True)
    correct(run, line(1, "drop"))
    assert capfilt.export(run).pairs_outdated == 10
    assert len(tar_samples(run / "webdataset")) == 28
