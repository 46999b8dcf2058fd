import json
import struct
import zipfile

import pytest

import capfilt
from capfilt.errors import ShardError, UsageError
from tests import helpers
from tests.helpers import pairs, read, write
from tests.readers.files import TWO_PAIRS, A, B, C, names, write_files, zip_bytes

PICTURES = {"a.jpg": A, "b.jpg": B}
WITH_SIDECARS = PICTURES | {"a.txt": "one", "b.txt": "two"}
DIRECTORY_ENTRY = b"PK\1\2"


def table(first="a.jpg", second="b.jpg"):
    rows = [{"file_name": first, "text": "one"}, {"file_name": second, "text": "two"}]
    return "\n".join(map(json.dumps, rows))


def inside(folder, files):
    return {folder + name: data for name, data in files.items()}


def patched(data, offset, layout, value):
    """With one field of the first member's entry in the directory changed."""
    data = bytearray(data)
    struct.pack_into(layout, data, data.index(DIRECTORY_ENTRY) + offset, value)
    return bytes(data)


@pytest.mark.parametrize("named", ["", "*", "set.ZIP"])
@pytest.mark.parametrize(
    "files",
    [
        WITH_SIDECARS,
        dict(reversed(WITH_SIDECARS.items())),
        {"set/": "", "__MACOSX/set/._a.jpg": "fork", ".git/c.jpg": C}
        | inside("set/", WITH_SIDECARS),
        inside("set\\", WITH_SIDECARS),
        inside("train/", PICTURES | {"metadata.jsonl": table()}),
        inside("x/", PICTURES) | {"metadata.csv": "file_name,text\nx/a.jpg,one\nx/b.jpg,two"},
    ],
)
def test_a_zip_is_read_as_a_folder(tmp_path, named, files):
    write(tmp_path / "set.ZIP", zip_bytes(files))
    assert pairs(tmp_path / named) == TWO_PAIRS
    assert names(tmp_path / named, shard_size=1) == ["set.ZIP", "set.ZIP#1"]


@pytest.mark.parametrize("named", ["", "*", "metadata.jsonl"])
@pytest.mark.parametrize(
    ("start", "members"),
    [("", ""), ("", "images/"), ("images/", ""), ("images.zip/", ""), ("zip://", "")],
)
def test_a_zip_beside_its_table(tmp_path, named, start, members):
    end = "::images.zip" if start == "zip://" else ""
    files = {
        "images.zip": zip_bytes(inside(members, PICTURES)),
        "metadata.jsonl": table(f"{start}a.jpg{end}", f"{start}b.jpg{end}"),
    }
    assert pairs(write_files(tmp_path, files) / named) == TWO_PAIRS


def test_a_zip_elsewhere_is_named_with_its_table_or_as_the_root(tmp_path):
    archive = write(tmp_path / "far/i.zip", zip_bytes(PICTURES | {"c.jpg": C}))
    manifest = write(tmp_path / "t.jsonl", table("a", "b"))
    assert pairs(manifest, image_root=archive) == TWO_PAIRS
    assert pairs([archive, manifest]) == [*TWO_PAIRS, (C, ())]


def test_zips_whose_members_have_one_name(tmp_path):
    write_files(
        tmp_path, {"train.zip": zip_bytes({"1.jpg": A}), "val.zip": zip_bytes({"1.jpg": B})}
    )
    assert pairs(write(tmp_path / "t.jsonl", table("train/1.jpg", "val/1.jpg"))) == TWO_PAIRS
    assert pairs(write(tmp_path / "val.jsonl", table("2.jpg", "1.jpg"))) == [
        "no image",
        TWO_PAIRS[1],
    ]
    with pytest.raises(UsageError, match="could mean several pictures"):
        read(write(tmp_path / "t.jsonl", table("1.jpg", "2.jpg")))


def test_accents_in_names_as_macos_writes_them(tmp_path):
    data = patched(zip_bytes({"e\u0301.jpg": A, "b.jpg": B}), 8, "<H", 0)
    write_files(tmp_path, {"i.zip": data, "metadata.jsonl": table("\xe9.jpg")})
    assert pairs(tmp_path) == TWO_PAIRS


@pytest.mark.parametrize("backup", [zip_bytes(WITH_SIDECARS | {"c.jpg": C}), b"cut"])
def test_a_zip_among_pictures_is_named_and_not_read(tmp_path, said, backup):
    write_files(tmp_path, WITH_SIDECARS | {"backup.zip": backup})
    assert pairs(tmp_path) == TWO_PAIRS
    assert said("left out: zips .*/backup.zip")
    write(tmp_path / "metadata.jsonl", table("a.jpg", "c.jpg"))
    assert pairs(tmp_path) == [TWO_PAIRS[0], "no image", TWO_PAIRS[1]]


WHOLE = zip_bytes(WITH_SIDECARS)
BAD = {
    "cut or corrupt .File is not a zip": WHOLE[:-30],
    "is encrypted; unzip it": patched(WHOLE, 8, "<H", 1),
    "another method than Deflate": zip_bytes(WITH_SIDECARS, zipfile.ZIP_BZIP2),
    "members overlap": patched(WHOLE, 20, "<I", len(WHOLE)),
    "Bad CRC": patched(zip_bytes({"a.jpg": bytes(10**7)}), 24, "<I", 100),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_zip_says_why(tmp_path, cause):
    with pytest.raises(ShardError, match=cause):
        read(write(tmp_path / "a.zip", BAD[cause]))
    with pytest.raises((ShardError, UsageError), match=cause):
        read(write(tmp_path / "t.jsonl", table()))


def test_large_members_are_not_unpacked(tmp_path):
    archive = write(tmp_path / "a.zip", zip_bytes(WITH_SIDECARS | {"c.jpg": bytes(10**5)}))
    assert pairs(archive, max_member_bytes=5000) == [*TWO_PAIRS, "file over --max-member-bytes"]
    write(archive, zip_bytes(PICTURES | {"metadata.csv": " " * 10**5}))
    with pytest.raises(UsageError, match=r"metadata\.csv in .* is over --max-member-bytes"):
        read(archive, max_member_bytes=5000)


def test_a_cut_zip_fails_alone_and_then_gives_a_clean_runs_output(tmp_path, run, models):
    data = write_files(tmp_path / "in", {"a.zip": WHOLE, "b.zip": WHOLE[:-30]})
    assert list(capfilt.run(data, run, threshold=0, **models).shards_failed) == ["b.zip"]
    write(data / "b.zip", WHOLE)
    assert capfilt.run(data, run).complete
    capfilt.run(data, tmp_path / "clean", threshold=0, **models)
    assert helpers.results(run) == helpers.results(tmp_path / "clean")
    assert sorted(path.name for path in data.iterdir()) == ["a.zip", "b.zip"]
    write(data / "a.zip", WHOLE[:-30])
    assert list(capfilt.run(data, run).shards_failed) == ["a.zip"]
    write(data / "a.zip", WHOLE)
    assert capfilt.run(data, run).complete
    assert helpers.results(run) == helpers.results(tmp_path / "clean")
