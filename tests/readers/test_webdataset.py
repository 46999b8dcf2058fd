import gzip
import io
import os
import pickle
import tarfile

import pytest

import capfilt
from capfilt.errors import ShardError, UsageError
from tests import helpers
from tests.helpers import jpeg, pairs, read, tar_bytes, write, write_tar

A, B, C = (jpeg(seed) for seed in range(3))
CLEAN = [
    ("a.jpg", A),
    ("a.txt", "one"),
    ("b.jpg", B),
    ("b.txt", "two"),
    ("c.jpg", C),
    ("c.txt", "three"),
]
EXPECTED = [(A, ("one",)), (B, ("two",)), (C, ("three",))]


@pytest.fixture(params=["seekable", "streamed"])
def shard(request, tmp_path):
    """Both ways of reading. The gzip is named .tar, as some projects ship it."""

    def make(members):
        data = members if isinstance(members, bytes) else tar_bytes(members)
        return write(
            tmp_path / "shard.tar", data if request.param == "seekable" else gzip.compress(data)
        )

    return make


@pytest.mark.parametrize(
    "members",
    [
        CLEAN,
        [("./", b""), *((f"./{name}", data) for name, data in CLEAN)],
        [("v1.0/", b""), *((f"v1.0/{name}", data) for name, data in CLEAN)],
        [(".DS_Store", b"x"), *(m for n, d in CLEAN for m in [(f"._{n}", b"fork"), (n, d)])],
        [(name.upper().replace("B.JPG", "B.jpeg"), data) for name, data in CLEAN],
        [(f"photo.v{name}", data) for name, data in CLEAN],
        [(name.replace(".txt", ".jpg.txt"), data) for name, data in CLEAN],
        [(name.replace("a.", "p.").replace("b.", "p.v2."), data) for name, data in CLEAN],
        [(f"same{name[1:]}", data) for name, data in CLEAN],
        [
            ("a.jpg", A),
            ("a.txt", "one"),
            ("a.png", B),
            ("a.txt", "two"),
            ("a.txt", "three"),
            ("a.webp", C),
        ],
        [(name.replace(".jpg", ".image.jpg"), data) for name, data in CLEAN],
        [(n.replace(".jpg", ".input.jpg").replace(".txt", ".outputs.txt"), d) for n, d in CLEAN],
        [
            (f"{n[0]}.in.jpg", d) if n.endswith("jpg") else (f"{n[0]}.meta.json", {"text": d})
            for n, d in CLEAN
        ],
        [(n, d if n.endswith("jpg") else f"\ufeff{d}\r\n") for n, d in CLEAN],
        [(n, d) if n.endswith("jpg") else (n[0] + ".json", {"Caption": d}) for n, d in CLEAN],
    ],
    ids=lambda members: members[2][0],
)
def test_these_give_the_clean_result(shard, members):
    assert pairs(shard(members)) == EXPECTED


def test_scattered_members_need_a_seekable_tar(tmp_path):
    data = tar_bytes(CLEAN[::2] + CLEAN[1::2])
    assert pairs(write(tmp_path / "a.tar", data)) == EXPECTED
    with pytest.raises(ShardError, match="tar --sort=name"):
        read(write(tmp_path / "a.tgz", gzip.compress(data)))


def test_a_key_that_comes_again_is_another_sample(shard):
    members = [("a.jpg", A), *CLEAN[2:4], ("a.jpg", C), ("a.txt", "three")]
    assert pairs(shard(members)) == [(A, ()), *EXPECTED[1:]]


def test_a_whole_tar_of_one_dotted_family(shard):
    members = [
        (f"frame.{i:03d}.{s}", d)
        for i in range(100)
        for s, d in [("jpg", A), ("npy", b""), ("txt", f"frame {i}")]
    ]
    samples = read(shard(members))
    assert [(s.key, s.texts, s.extras) for s in samples] == [
        (f"frame.{i:03d}", (f"frame {i}",), {"npy": b""}) for i in range(100)
    ]


@pytest.mark.parametrize("image_field", ["auto", "input.jpg"])
def test_labelled_members_can_be_named(shard, image_field):
    path = shard([("k.input.jpg", A), ("k.outputs.txt", "one")])
    assert pairs(path, image_field=image_field, text_field="outputs.txt") == EXPECTED[:1]


@pytest.mark.parametrize(("image", "text"), [("p.v1.jpg", "p.v2.txt"), ("p.seg.png", "p.jpg.txt")])
def test_a_picture_does_not_get_a_missing_pictures_text(shard, image, text):
    assert pairs(shard([(image, A), (text, "two")])) == [(A, ()), "no image"]


def test_members_that_differ_only_in_case_are_both_kept(shard):
    (sample,) = read(shard([*CLEAN[:2], ("a.NPY", b"first"), ("a.npy", b"second")]))
    assert sorted(sample.extras.values()) == [b"first", b"second"]


def test_extras_belong_to_their_sample(shard):
    members = [
        ("x.depth.png", C),
        ("x.jpg", A),
        ("x.npy", b"array"),
        ("x.seg.png", B),
        ("x.txt", "one"),
    ]
    (sample,) = read(shard(members))
    assert (sample.key, sample.image, sample.texts) == ("x", A, ("one",))
    assert sample.extras == {"depth.png": C, "npy": b"array", "seg.png": B}
    assert pairs(shard(members), image_field="seg.png") == [(B, ("one",))]


@pytest.mark.parametrize(
    ("value", "texts"),
    [
        (None, ()),
        (float("nan"), ()),
        (" \n", ()),
        ("nan", ()),
        ("NA", ("NA",)),
        (1984, ("1984",)),
        (["one", None, "", " Zwei, 三 🙂"], ("one", " Zwei, 三 🙂")),
    ],
)
def test_text_values(shard, value, texts):
    path = shard([("a.jpg", A), ("a.json", {"meta": {"alt": value}}), ("a.txt", "unused")])
    assert pairs(path, text_field="json.meta.alt") == [(A, texts)]
    assert read(path, text_field="json.meta.alt")[0].metadata["txt"] == "unused"


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ([("x.txt", "alone")], "no image"),
        ([("x.jpg", A), ("x.txt", "café".encode("cp1252"))], "--encoding"),
        ([("x.jpg", A), ("x.txt", "cafe".encode("utf-16-le"))], "--encoding"),
        ([("x.jpg", A), ("x.txt", "a" * 101)], "--max-text-length"),
        ([("x.jpg", bytes(5001)), ("x.txt", "big")], "--max-member-bytes"),
        ([("x.jpg", A), ("x.json", '{"text": "café"}'.encode("cp1252"))], "--encoding"),
        ([("x.jpg", A), ("x.json", "{broken")], "unreadable JSON"),
        ([("x.jpg", A), ("x.json", {"caption": "cut \ud83d"})], "surrogate"),
    ],
)
def test_one_bad_sample_has_a_reason_and_harms_no_other(shard, members, reason):
    first, *rest = pairs(shard(members + CLEAN), max_text_length=100, max_member_bytes=5000)
    assert reason in first
    assert rest == EXPECTED


def offset_of(name):
    with tarfile.open(fileobj=io.BytesIO(tar_bytes(CLEAN))) as archive:
        return archive.getmember(name).offset


WHOLE, THIRD = tar_bytes(CLEAN), offset_of("c.jpg")
DAMAGED = {
    "inside data": WHOLE[: THIRD + 600],
    "inside a header": WHOLE[: THIRD + 100],
    "between members": WHOLE[:THIRD],
    "bad header": WHOLE[:THIRD] + b"garbage!" + WHOLE[THIRD + 8 :],
    "a hole": WHOLE[:THIRD] + bytes(1024) + WHOLE[THIRD + 1024 :],
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_damage_is_noticed_and_can_be_salvaged(shard, damage):
    with pytest.raises(ShardError, match=r"shard\.tar: the tar is cut or corrupt.*--salvage"):
        read(shard(DAMAGED[damage]))
    assert pairs(shard(DAMAGED[damage]), salvage=True) == EXPECTED[:2]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"<html>Not found</html>",
        gzip.compress(WHOLE)[:-4],
        gzip.compress(WHOLE)[:-8] + bytes(8),
    ],
)
def test_what_is_no_whole_tar_fails(tmp_path, data):
    with pytest.raises(ShardError, match="cut or corrupt"):
        read(write(tmp_path / "a.tar", data))


def test_a_damaged_shard_fails_alone_until_salvaged(data, run, models, cli, vit_images):
    write(data / "cut.tar", DAMAGED["between members"])
    outcome = cli("run", data, "-o", run, *helpers.flags(models), "--threshold", 0)
    assert outcome.status == 1
    assert "cut.tar: the tar is cut or corrupt (no end-of-archive marker" in outcome.out
    assert len(helpers.tar_samples(run / "webdataset")) == 30
    assert "**Incomplete:** 1 of 4" in (run / "webdataset/README.md").read_text()
    assert list(capfilt.status(run).failed) == ["cut.tar"]

    vit_images.clear()
    summary = capfilt.run(data, run, salvage=True)
    assert (summary.shards_failed, list(summary.shards_salvaged)) == ({}, ["cut.tar"])
    assert (summary.pairs_written, sum(vit_images)) == (34, 2)


def test_hostile_members_are_only_data(tmp_path, run, models):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    payload = pickle.dumps(Payload())
    members = [
        ("../../up.jpg", A),
        ("../../up.pyd", payload),
        (f"{tmp_path}/absolute.jpg", B),
        ("\udcff.jpg", C),
    ]
    shard = write_tar(tmp_path / "a.tar", members)
    summary = capfilt.run(shard, run, threshold=0, format=["webdataset", "folder"], **models)
    assert summary.samples_kept == 3
    assert helpers.tar_samples(run / "webdataset")[0]["pyd"] == payload
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tar", "run"]
    with pytest.raises(UsageError, match="runs no commands"):
        capfilt.run(f"pipe:mkdir {tmp_path}/ran", run)


@pytest.mark.parametrize("field", ["image_field", "text_field"])
def test_a_mistyped_field_lists_those_found(data, field):
    with pytest.raises(
        UsageError, match=r"-field capshun; the fields found are jpg, json, txt, json\.uid"
    ):
        read(data, **{field: "capshun"})


def test_each_text_field_is_checked(data):
    with pytest.raises(UsageError, match="no sample has --text-field capshun"):
        read(data, text_field=["txt", "capshun"])


def test_no_usable_sample_lists_the_fields(tmp_path, run, models, cli):
    shard = write_tar(tmp_path / "a.tar", [("a.picture", A), ("a.txt", "one")])
    outcome = cli("run", shard, "-o", run, *helpers.flags(models))
    assert outcome.status == 1
    assert "(1 no image). The fields found are: picture, txt; --image-field" in outcome.err
    assert cli("run", shard, "-o", run, "--image-field", "picture").status == 0


def test_texts_under_an_unknown_name_are_not_passed_over(shard):
    path = shard([("a.jpg", A), ("a.json", '{"url": "u", "title": "le café"}'.encode("cp1252"))])
    with pytest.raises(UsageError, match=r"--text-field json\.title"):
        read(path, encoding="cp1252")
    assert pairs(path, encoding="cp1252", text_field="title") == [(A, ("le café",))]
