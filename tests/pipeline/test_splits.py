"""A dataset's splits stay apart in the output."""

import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset

import capfilt
from capfilt.io.storage import Location
from capfilt.readers.splits import Clue, Splits, split_field, training_part
from capfilt.records import Shard
from tests import helpers
from tests.helpers import jpeg, write, write_tar
from tests.own_models import INSTANT

FORMATS = ["webdataset", "parquet", "folder", "blip-json"]
OPTIONS = INSTANT | {"threshold": 0, "policy": "web", "format": FORMATS}
SEEDS = {"train": [0, 2, 4], "val": [3], "test": [1, 5]}
ROWS = sorted((seed, split) for split, seeds in SEEDS.items() for seed in seeds)
TEXTS = {split: [f"text {seed}" for seed in seeds] for split, seeds in SEEDS.items()}


def table(seeds, **columns):
    images = [{"bytes": jpeg(seed), "path": None} for seed in seeds]
    return pa.table({"image": images, "text": [f"text {seed}" for seed in seeds]} | columns)


def hub_files(folder):
    (folder / "data").mkdir(parents=True)
    for split, seeds in SEEDS.items():
        pq.write_table(table(seeds), folder / f"data/{split}-00000-of-00001.parquet")
    return folder


def in_memory(_):
    return datasets.DatasetDict({k: datasets.Dataset(table(seeds)) for k, seeds in SEEDS.items()})


def saved_to_disk(folder):
    in_memory(folder).save_to_disk(folder)
    return folder


def tars(folder):
    for split, seeds in SEEDS.items():
        members = [m for n in seeds for m in ((f"{n}.jpg", jpeg(n)), (f"{n}.txt", f"text {n}"))]
        write_tar(folder / f"pets-{split}-000.tar", members)
    return folder


def subfolders(folder):
    for seed, split in ROWS:
        write(folder / f"images/{split}/{seed}.jpg", jpeg(seed))
        write(folder / f"images/{split}/{seed}.txt", f"text {seed}")
    return folder


def split_column(folder):
    folder.mkdir()
    seeds, splits = zip(*ROWS, strict=True)
    pq.write_table(table(seeds, split=splits), folder / "all.parquet")
    return folder


def karpathy(folder):
    images = [
        {
            "filepath": "val2014",
            "filename": f"{n}.jpg",
            "split": s,
            "sentences": [{"raw": f"text {n}"}],
        }
        for n, s in ROWS
    ]
    for seed, _ in ROWS:
        write(folder / f"val2014/{seed}.jpg", jpeg(seed))
    return write(folder / "dataset_coco.json", json.dumps({"images": images}))


def lists_by_split(folder):
    for seed, _ in ROWS:
        write(folder / f"{seed}.jpg", jpeg(seed))
    lists = {
        k: [{"image": f"{n}.jpg", "caption": f"text {n}"} for n in v] for k, v in SEEDS.items()
    }
    return write(folder / "lists.json", json.dumps(lists))


def texts_by_split(run):
    found = {path.name: helpers.read(path) for path in (run / "webdataset").glob("*/")}
    return {split: [sample.texts[0] for sample in samples] for split, samples in found.items()}


@pytest.mark.parametrize(
    "layout",
    [hub_files, in_memory, saved_to_disk, tars, subfolders, split_column, karpathy, lists_by_split],
)
def test_splits_stay_apart(layout, tmp_path, run):
    capfilt.run(layout(tmp_path / "test"), run, **OPTIONS | {"format": "webdataset"})
    assert (texts_by_split(run), capfilt.verify(run).problems) == (TEXTS, {})


@pytest.mark.parametrize("options", [{"keep_names": True}, {"repack": 2, "workers": 2}])
def test_loaders_find_the_splits(tmp_path, run, options):
    capfilt.run(subfolders(tmp_path / "in"), run, **OPTIONS, **options)
    expected = {"train": TEXTS["train"], "validation": TEXTS["val"], "test": TEXTS["test"]}
    for format, image, text in (
        ("webdataset", "jpg", "txt"),
        ("parquet", "image", "text"),
        ("folder", "image", "text"),
    ):
        loaded = datasets.load_dataset(str(run / format), cache_dir=tmp_path / "cache")
        assert {split: list(rows[text]) for split, rows in loaded.items()} == expected
        assert loaded["test"][0][image].size == (40, 30)
    sizes = json.loads((run / "webdataset/train/sizes.json").read_text())
    assert list(sizes.values()) == ([2, 1] if "repack" in options else [3])
    shards = [str(run / "webdataset/train" / name) for name in sizes]
    samples = webdataset.WebDataset(shards, shardshuffle=False).decode()
    assert [sample["txt"] for sample in samples] == TEXTS["train"]
    assert helpers.pairs(run / "blip-json/val/annotations.json") == [(jpeg(3), ("text 3",))]
    assert (run / "folder/val/images/3.jpg").exists() == ("keep_names" in options)
    assert capfilt.verify(run).problems == {}


@pytest.mark.parametrize(
    ("splits", "for_training"),
    [
        (["train", "val", "test"], 1),
        (["train", "restval", "test_hard"], 2),
        (["train", "train", "train"], 3),
        (["dev", "test", "test"], 3),
    ],
)
def test_the_part_for_training(tmp_path, run, splits, for_training):
    pq.write_table(table(range(3), split=splits), tmp_path / "all.parquet")
    capfilt.run(tmp_path / "all.parquet", run, **OPTIONS | {"format": "webdataset"})
    samples = helpers.read(training_part(Location.of(run / "webdataset")))
    assert sorted(s.texts[0] for s in samples) == [f"text {n}" for n in range(for_training)]


def test_the_fields_that_name_a_split():
    fields = [{"Subset": "Test"}, {"set": "Lego"}, {"split": "all"}, {"split": "x", "set": "val"}]
    assert list(map(split_field, fields)) == ["test", None, None, "x"]


def test_parts_write_the_same(tmp_path, run):
    capfilt.run(split_column(tmp_path / "in"), run, **OPTIONS)
    for part in ("0/2", "1/2"):
        capfilt.export(run, part=part, repack=2)
    assert capfilt.export(run).complete
    assert (texts_by_split(run), capfilt.verify(run).problems) == (TEXTS, {})


def test_a_second_split_moves_the_first_and_leaves_nothing_behind(tmp_path, run):
    data = tars(tmp_path / "in")
    capfilt.run(data / "pets-test-000.tar", run, **OPTIONS)
    assert (run / "webdataset/00000.tar").exists()
    capfilt.run(data, run)
    for format in FORMATS:
        assert {path.name for path in (run / format).iterdir()} == {*SEEDS, "README.md"}


def test_edits_within_a_split_are_taken_in(tmp_path, run):
    capfilt.run(subfolders(tmp_path / "in"), run, keep_names=True, **OPTIONS)
    folder = run / "folder"
    write(folder / "val/images/3.txt", "mine")
    listed = folder / "test/metadata.jsonl"
    write(listed, listed.read_text().replace('"text 5"', '"also mine"'))
    for suffix in ("jpg", "txt"):
        (folder / f"train/images/0.{suffix}").rename(folder / f"train/zero.{suffix}")
    capfilt.export(run)
    assert texts_by_split(run) == TEXTS | {"val": ["mine"], "test": ["text 1", "also mine"]}
    assert (folder / "train/zero.txt").read_text() == "text 0"
    (folder / "train/zero.jpg").rename(folder / "test/zero.jpg")
    with pytest.raises(capfilt.UsageError, match="move it back into train/"):
        capfilt.export(run)


@pytest.mark.parametrize(
    "samples",
    [
        # Each is a shard's path, a sample's key and `split` field, and the split that it goes to.
        [("/test/a", "test drive.jpg", "", ""), ("/test/a", "train.jpg", "", "")],
        [("/a", "train_station/1.jpg", "", ""), ("/a", "test drive/1.jpg", "", "")],
        [("/a", "train/1.jpg", "", ""), ("/a", "bus/1.jpg", "", "")],
        [("/a", "test/train/1.jpg", "", ""), ("/a", "test/bus/1.jpg", "", "")],
        [("/test/train-0.tar", "1", "", ""), ("/test/train-1.tar", "1", "", "")],
        [("/a", "train2014/1.jpg", "", ""), ("/a", "train2017/1.jpg", "", "")],
        [("/a.csv", "1.jpg", "left", ""), ("/a.csv", "2.jpg", "right", "")],
        [("/c_train.json", "train2014/1.jpg", "", ""), ("/c_train.json", "val2014/1.jpg", "", "")],
        [
            ("/c.json", "val2014/1.jpg", "restval", "restval"),
            ("/c.json", "val2014/2", "test", "test"),
        ],
        [("/test/a", "train/1.jpg", "", "train"), ("/test/a", "val/train/1.jpg", "", "val")],
        [("/a/seg_train", "1.jpg", "", "seg_train"), ("/a/seg_test", "1.jpg", "", "seg_test")],
        [("/a", "trainA/1.jpg", "", "trainA"), ("/a", "testB/1.jpg", "", "testB")],
        [("/a", "trains/1.jpg", "", ""), ("/a", "tests/1.jpg", "", "")],
        [("/train.tar", "1", "test", "train"), ("/test.tar", "1", "train", "test")],
        [
            ("/val.tar", "1", "", "val"),
            ("/test.tar", "1", "", "test"),
            ("/x.tar", "1", "", "train"),
        ],
        [
            ("/fit-dataset-0a.parquet", "1", "", "fit"),
            ("/held-dataset-0b.parquet", "1", "", "held"),
        ],
        [(f"/en/{name}-00000-of-00001.parquet", "1", "", name) for name in ("train", "holdout")],
        [(f"/{name}-00000-of-00001.parquet", "1", "", "") for name in ("cats", "dogs")],
        [(f"/{name}/part-0.parquet", "1", "", name) for name in ("split=train", "split=test")],
        [(f"/{name}/data-00000-of-00001.arrow", "1", "", "") for name in ("cats", "dogs")],
    ],
)
def test_what_counts_as_a_split(samples):
    clues = {}
    for path, key, field, _ in samples:
        shard = Shard(0, "", "files", path, "")
        clues.setdefault(shard, []).append(Clue.of({"key": key, "split": field}))
    splits = Splits(clues)
    found = [splits.of(shard, clue) for shard in clues for clue in clues[shard]]
    assert found == [split for *_, split in samples]
