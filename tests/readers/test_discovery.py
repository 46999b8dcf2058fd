import gzip
import json
import os

import pytest

import capfilt
from capfilt.errors import UsageError
from capfilt.readers.finding import braces
from tests import helpers
from tests.helpers import jpeg, pairs, read, write
from tests.readers.files import A, B, C, names, write_files, write_parquet


@pytest.mark.parametrize(
    "pattern", ["", "*", "0*.tar", "{00..02}.tar", "{00,01,02}.t?r", "../**/0?.tar"]
)
def test_folders_globs_and_ranges(data, pattern):
    assert names(data / pattern) == ["00.tar", "01.tar", "02.tar"]


def test_a_name_that_exists_is_literal_and_counts_once(tmp_path, data):
    odd = (data / "00.tar").rename(tmp_path / "set [1] {a,b}.tar")
    assert names([odd, odd]) == [odd.name]


def test_shards_of_one_name_stay_apart(tmp_path):
    for folder in "ab":
        helpers.write_shards(tmp_path / folder, shards=1)
    write(tmp_path / "b/01.tar.gz", gzip.compress((tmp_path / "a/00.tar").read_bytes()))
    assert names(tmp_path) == ["00.tar", "b/00.tar", "01.tar.gz"]
    assert len(read(tmp_path)) == 15


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{00..03}.tar", r"03\.tar does not exist"),
        ("*.tgz", "does not exist"),
        ("{0..99999999999}.tar", "over 1,000,000 names"),
        ("{a,b}" * 40, "over 1,000,000 names"),
        ("{a..z}" * 5, "over 1,000,000 names"),
        ("{x," + "{a,b}" * 40 + "}", "over 1,000,000 names"),
        ("{a," * 500 + "}" * 500, "nests braces over 10 deep"),
        ("{a,b}" * 19, "a{19} does not exist"),
        ("{00,01.tar", "lacks a brace"),
    ],
)
def test_a_missing_input_is_named(data, pattern, message):
    with pytest.raises(UsageError, match=message):
        names(data / pattern)


@pytest.mark.parametrize(
    "pattern", ["a", "{1..9}{a,b,}", "{a,{b,c}{0..20..5}}x{Z..c}", "{a}{}", "{{a,b}}", "{9..-2},"]
)
def test_braces_are_counted_as_they_expand(pattern):
    assert braces.count(pattern) == len(list(braces.expand(pattern)))


def test_a_fifo_is_skipped_in_a_folder_and_refused_by_name(tmp_path):
    write(tmp_path / "a.jpg", A)
    for name in ("a.txt", "a.csv", "b.jpg", "c.tar", "d.zip", "metadata.csv"):
        os.mkfifo(tmp_path / name)
    for pattern in ("", "*", "a.jpg"):
        assert pairs(tmp_path / pattern) == [(A, ())]
    for pattern in ("c.tar", "{a,b}.jpg"):
        with pytest.raises(UsageError, match="is a pipe, a socket or a device"):
            read(tmp_path / pattern)


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(UsageError, match="no tars, Parquet files, images or manifests"):
        names(tmp_path)


@pytest.mark.parametrize("pattern", ["", "*"])
@pytest.mark.parametrize("layout", ["webdataset", "files"])
def test_img2dataset_tables_and_statistics_are_no_inputs(tmp_path, layout, pattern):
    members = {"000000000.jpg": A, "000000000.txt": "one", "000000000.json": '{"url": "u"}'}
    if layout == "files":
        write_files(tmp_path / "00000", members)
    else:
        helpers.write_tar(tmp_path / "00000.tar", members.items())
    write_parquet(tmp_path / "00000.parquet", [{"url": "http://127.0.0.1/a", "caption": "one"}])
    write(tmp_path / "00000_stats.json", "{}")
    assert [(s.image, s.texts, s.metadata) for s in read(tmp_path / pattern)] == [
        (A, ("one",), {"url": "u"})
    ]


@pytest.mark.parametrize("column", ["jpg", "png", "webp"])
def test_img2dataset_parquet(tmp_path, column):
    rows = [
        {"key": "k0", "caption": "one", column: A},
        {"key": "k1", "caption": "two", column: None},
    ]
    write_parquet(tmp_path / "00000.parquet", [*rows, {"key": "k2", "caption": None, column: C}])
    assert pairs(tmp_path) == [(A, ("one",)), "no image", (C, ())]
    assert [sample.key for sample in read(tmp_path)] == ["k0", "k1", "k2"]


@pytest.mark.parametrize("row_group_size", [3, 40, 1000])
def test_a_big_hugging_face_parquet_is_split(tmp_path, row_group_size):
    rows = [
        {"image": {"bytes": jpeg(i), "path": None}, "text": f"dog {i}", "label": i}
        for i in range(50)
    ]
    path = write_parquet(tmp_path / "train.parquet", rows, row_group_size=row_group_size)
    assert names(path, shard_size=21) == ["train.parquet", "train.parquet#1", "train.parquet#2"]
    assert pairs(path, shard_size=21) == [(jpeg(i), (f"dog {i}",)) for i in range(50)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"URL": "http://127.0.0.1/a.jpg", "TEXT": "one"}, "img2dataset"),
        ({"left": A, "right": B}, "it has left, right; set --image-field"),
        ({"image": A, "legende": "un chat"}, "--text-field legende"),
    ],
)
def test_a_parquet_that_cannot_be_used_says_why(tmp_path, row, message):
    with pytest.raises(UsageError, match=message):
        read(write_parquet(tmp_path / "a.parquet", [row]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-20],
        lambda data: data[:-200] + bytes(192) + data[-8:],
        lambda data: data.replace(b"caption one", b"caption \xe9\xe9\xe9"),
    ],
    ids=["cut", "footer", "not UTF-8"],
)
def test_a_damaged_parquet_fails_alone(data, run, models, damage):
    whole = write_parquet(data / "0.parquet", [{"jpg": A, "text": "caption one"}], compression=None)
    write(whole, damage(whole.read_bytes()))
    summary = capfilt.run(data, run, **models)
    assert summary.samples_read == 15
    assert "the Parquet file is cut, corrupt" in summary.shards_failed["0.parquet"]


def test_a_dead_link_is_a_failed_shard(data, run, models):
    (data / "03.tar").symlink_to("unmounted/03.tar")
    assert list(capfilt.run(data, run, **models).shards_failed) == ["03.tar"]
    assert list(capfilt.run(data / "*.tar", run).shards_failed) == ["03.tar"]


@pytest.mark.parametrize(
    "inputs",
    [[""], ["", "a.jpg", "sub"], ["*"], ["**"], ["**/*.jpg", "metadata.csv"], ["metadata.csv", ""]],
)
def test_however_a_folder_is_named_each_picture_comes_once(tmp_path, inputs):
    files = {
        "a.jpg": A,
        "sub/b.jpg": B,
        "c.jpg": C,
        "metadata.csv": "file_name,text\na.jpg,one\nsub/b.jpg,two",
    }
    clutter = {
        ".checkpoints/a.jpg": A,
        "Thumbs.db": b"",
        "old/work/run.json": "{}",
        "old/folder/0.jpg": A,
    }
    write_files(tmp_path, files | clutter)
    assert sorted(pairs([tmp_path / name for name in inputs])) == sorted(
        [(A, ("one",)), (B, ("two",)), (C, ())]
    )


def test_a_parquet_of_images_beside_a_folder_of_its_name(tmp_path):
    write_parquet(tmp_path / "train.parquet", [{"jpg": A}])
    write(tmp_path / "train/b.jpg", B)
    assert pairs(tmp_path) == [(B, ()), (A, ())]


def test_a_metadata_file_beside_shards_is_not_an_input(data):
    write(data / "metadata.csv", "url,caption\nhttp://127.0.0.1/a.jpg,one")
    assert len(read(data)) == 15


def test_metadata_without_texts_leaves_them_to_the_sidecars(tmp_path):
    write_files(tmp_path, {"a.jpg": A, "a.txt": "one", "metadata.csv": "file_name,label\na.jpg,3"})
    assert [(s.texts, s.metadata) for s in read(tmp_path)] == [(("one",), {"label": "3"})]
    write(tmp_path / "metadata.jsonl", '{"file_name": "a.jpg", "text": "two"}')
    with pytest.raises(UsageError, match="two metadata files"):
        read(tmp_path)


def test_a_picture_that_cannot_be_decoded_is_not_overlooked(tmp_path):
    write_files(tmp_path, {"a.jpg": A, "IMG_1.HEIC": b"ftypheic"})
    assert [s.problem for s in capfilt.inspect(tmp_path).samples] == ["unreadable image", None]


def test_a_plain_folder(tmp_path):
    files = {
        "a.jpg": A,
        "a.png": B,
        "a.txt": "\ufeffcafé 二\r\n",
        "bare.JPG": C,
        "photo.v2.jpeg": B,
        "photo.v2.caption": "two",
        "photo.jpg": A,
        "photo.jpg.TXT": "three",
        "sub/dir/c.webp": C,
        "sub/dir/c.txt": "",
        "lonely.txt": "no picture",
        ".hidden/x.jpg": A,
        "._a.jpg": b"fork",
        ".DS_Store": b"",
        "Thumbs.db": b"",
        "notes.pdf": b"",
    }
    assert [(s.key, s.image, s.texts) for s in read(write_files(tmp_path, files))] == [
        ("a.jpg", A, ("café 二",)),
        ("a.png", B, ("café 二",)),
        ("bare.JPG", C, ()),
        ("photo.jpg", A, ("three",)),
        ("photo.v2.jpeg", B, ("two",)),
        ("sub/dir/c.webp", C, ()),
        ("lonely", None, ("no picture",)),
    ]
    assert pairs(tmp_path / "a.*") == [(A, ("café 二",)), (B, ("café 二",))]
    assert pairs(tmp_path / "a.png") == [(B, ("café 二",))]
    assert len(names(tmp_path, shard_size=3)) == 3


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_sidecar_in_another_encoding(tmp_path, encoding):
    write_files(tmp_path, {"a.jpg": A, "a.txt": "café\r\n".encode(encoding)})
    assert pairs(tmp_path) == ["text is not in the --encoding"]
    assert pairs(tmp_path, encoding=encoding) == [(A, ("café",))]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.jsonl", json.dumps({"file_name": "x/a.jpg", "text": "one"})),
        ("metadata.csv", "file_name,text\nx/a.jpg,one"),
    ],
)
def test_an_imagefolder_with_an_image_that_it_does_not_list(tmp_path, name, text):
    write_files(tmp_path / "train", {name: text, "x/a.jpg": A, "b.jpg": B})
    assert [(s.key, s.texts) for s in read(tmp_path)] == [
        ("train/x/a.jpg", ("one",)),
        ("train/b.jpg", ()),
    ]


def test_links_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path / "elsewhere/a.jpg", A)
    write(tmp_path / "in/b.jpg", B)
    for name, target in {
        "linked": "elsewhere",
        "loop": "in",
        "c.jpg": "in/b.jpg",
    }.items():
        (tmp_path / "in" / name).symlink_to(tmp_path / target)
    assert [sample.key for sample in read(tmp_path / "in")] == ["b.jpg", "c.jpg", "linked/a.jpg"]


def test_outputs_are_never_inputs(data, models):
    for inputs, run in ((data, "first"), (data / "**/*.tar", "first"), (data, "second")):
        summary = capfilt.run(
            inputs, data / run, format=["webdataset", "folder"], threshold=0, **models
        )
        assert summary.samples_read == 15
    for inputs in (data / "first", data / "first/webdataset"):
        with pytest.raises(UsageError, match="part of the run directory"):
            capfilt.run(inputs, data / "first")


def test_inspect(data, cli):
    helpers.write_tar(data / "odd.tar", [("x.jpg", b"<html>"), ("x.txt", "one")])
    outcome = cli("inspect", data)
    assert outcome.status == 0
    for expected in (
        "4 webdataset",
        "json.uid",
        "40 x 30",
        helpers.text(0),
        "unreadable image: 1, such as x",
    ):
        assert expected in outcome.out
    write(data / "cut.tar", b"")
    outcome = cli("inspect", data, "--text-field", "alt", "--json")
    assert outcome.status == 1
    assert [error[:20] for error in json.loads(outcome.out)["errors"]] == [
        "cut.tar: the tar is ",
        "no sample has --text",
    ]
