import gzip
import json

import pytest

import capfilt
from capfilt.errors import ShardError, UsageError
from capfilt.io.storage import Location
from tests import helpers
from tests.helpers import pairs, read, tar_bytes, write, write_tar
from tests.readers.files import TWO_PAIRS, A, B, C, parquet_bytes, shards, write_files

BARE = [("a.jpg", A), ("b.jpg", B)]
CSV = "image_name,caption\nb.jpg,two\na.jpg,one\n"


def rows(column, names=("a.jpg", "b.jpg")):
    return [{column: name, "text": text} for name, text in zip(names, ("one", "two"), strict=True)]


@pytest.mark.parametrize("inputs", [[""], ["*"], ["0.tar"], ["0.tar", "0.*"]])
@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("0.csv", CSV),
        ("0.tar.csv", CSV),
        ("0.tsv", "key\tcaption\na\tone\nb\ttwo\n"),
        ("0.jsonl", "\n".join(map(json.dumps, rows("file_name", ["0/a.jpg", "/x/b.jpg"])))),
        ("0.json", json.dumps(rows("image"))),
        ("0.parquet", parquet_bytes(rows("image_path"))),
        ("0.parquet", parquet_bytes([r | {"url": "http://127.0.0.1/"} for r in rows("key", "ab")])),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_a_table_of_the_tars_name(tmp_path, inputs, name, table):
    write_files(tmp_path, {"0.tar": tar_bytes(BARE), name: table})
    assert pairs([tmp_path / own for own in inputs]) == TWO_PAIRS


@pytest.mark.parametrize("image_field", ["auto", "image_name", "jpg"])
def test_the_image_field_may_be_the_tars_or_the_tables(tmp_path, image_field):
    members = [(f"./pictures/{name}", data) for name, data in [*BARE, ("c.jpg", C)]]
    write_files(tmp_path, {"0.tar.gz": gzip.compress(tar_bytes(members)), "0.csv": CSV})
    assert pairs(tmp_path, image_field=image_field) == [*TWO_PAIRS, (C, ())]


@pytest.mark.parametrize("tars", ["*.tar", ""])
def test_one_named_table_for_several_tars(tmp_path, tars):
    write_tar(tmp_path / "in/0.tar", BARE[:1])
    write_tar(tmp_path / "in/1.tar", BARE[1:])
    assert pairs([write(tmp_path / "captions.txt", CSV), tmp_path / "in" / tars]) == TWO_PAIRS


def test_names_that_repeat_need_their_folder_or_tar(tmp_path):
    tars = [write_tar(tmp_path / f"{n}.tar", [("a.jpg", data)]) for n, data in enumerate((A, B))]
    table = write(tmp_path / "t.json", json.dumps(rows("image", ["a.jpg"] * 2)))
    with pytest.raises(UsageError, match=r"several tars have a\.jpg"):
        read([*tars, table])
    write(table, json.dumps(rows("image", ["0/a.jpg", "1.tar/a.jpg"])))
    assert pairs([*tars, table]) == TWO_PAIRS

    tar = write_tar(tmp_path / "t.tar", [("cats/a.jpg", A), ("dogs/a.jpg", B)])
    write(table, json.dumps(rows("image", ["cats/a.jpg", "cows/a.jpg"])))
    assert pairs(tar) == [TWO_PAIRS[0], (B, ())]
    write(table, json.dumps(rows("image")))
    with pytest.raises(ShardError, match=r"a\.jpg could mean several pictures"):
        read(tar)


def test_a_named_table_that_fits_nothing_is_refused(tmp_path, data):
    table = write(tmp_path / "t.csv", "image,caption\nz.jpg,one\n")
    with pytest.raises(UsageError, match=r"set --image-root.*Nor does it have texts"):
        read([write_tar(tmp_path / "0.tar", BARE), table])
    with pytest.raises(UsageError, match="not joined to tars that have texts"):
        read([data, table])


@pytest.mark.parametrize(
    ("members", "table"),
    [
        ([("a.jpg", A), ("a.txt", "own")], rows("key", "ab")),
        ([("a.jpg", A), ("a.json", {"caption": "own"})], rows("key", "ab")),
        ([*((f"{n}.jpg", A) for n in range(99)), ("1.txt", "own")], rows("key", "12")),
        (BARE, [{"key": "a", "url": "http://127.0.0.1/a.jpg", "status": "success"}]),
    ],
)
def test_a_table_that_adds_no_text_leaves_the_shard_as_it_was(tmp_path, members, table):
    tar = write_tar(tmp_path / "0.tar", members)
    write(tmp_path / "0.parquet", parquet_bytes(table))
    assert [(s.table, s.version) for s in shards(tmp_path)] == [
        (None, Location.of(tar).info().version)
    ]


def test_a_text_field_that_only_the_table_has(tmp_path):
    members = [("a.jpg", A), ("a.txt", "own"), ("b.jpg", B)]
    write_files(tmp_path, {"0.tar": tar_bytes(members), "0.csv": CSV})
    assert pairs(tmp_path, text_field="txt") == [(A, ("own",)), (B, ())]
    assert pairs(tmp_path, text_field="caption") == TWO_PAIRS


def test_a_run_follows_its_table(tmp_path, run, models):
    def texts():
        return [sample["txt"] for sample in helpers.tar_samples(run / "webdataset")]

    data = write_files(tmp_path / "in", {"0.tar": tar_bytes(BARE), "0.csv": CSV})
    capfilt.run(data, run, policy="web", threshold=0, **models)
    assert texts() == [b"one", b"two"]
    write(data / "0.csv", CSV.replace("two", "three"))
    capfilt.run(data, run)
    assert texts() == [b"one", b"three"]
    (data / "0.csv").unlink()
    with pytest.raises(UsageError, match="--prune"):
        capfilt.run(data, run)
