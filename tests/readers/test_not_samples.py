"""Masks, and `--exclude`."""

import json

import pytest
from PIL import Image

import capfilt
from capfilt.errors import UsageError
from capfilt.readers.finding import masks
from tests import helpers
from tests.helpers import encode, pairs, read, write, write_tar
from tests.readers.files import A, B, C, keys, names, write_files, zip_bytes


def mask(mode="L", colour=255, size=(40, 30), format="PNG"):
    image = Image.new(mode, size)
    image.paste(colour, (10, 10, 30, 20))
    return encode(image, format)


MASK = mask()


@pytest.mark.parametrize("named", ["", "*", "**/*.*g"])
@pytest.mark.parametrize(
    "files",
    [
        {"images/a-masklabel.png": MASK},
        {"images/a-masklabel1.png": B, "images/a-masklabel1.txt": "tagged by mistake"},
        {"images/a-condlabel.png": B},
        {"images/gone-masklabel.png": MASK},
        {"images/a_mask.png": MASK},
        {"images/a_mask.jpg": mask(format="JPEG")},
        {"images/mask_a.png": MASK},
        {"images/a.mask.png": mask(size=(80, 60))},
        {"images/a_depth.png": mask(colour=90)},
        {"masks/a.png": MASK},
        {"train_masks/a_mask.png": MASK},
        {"SegmentationClass/a.png": mask("RGB", "red")},
    ],
    ids=lambda files: next(iter(files)),
)
def test_masks_are_left_out_and_named(tmp_path, said, named, files):
    write_files(tmp_path, {"images/a.jpg": A, "images/a.txt": "one"} | files)
    assert pairs(tmp_path / named) == [(A, ("one",))]
    assert said(f"left out: masks.*{next(iter(files)).partition('/')[2]}")


@pytest.mark.parametrize(
    "files",
    [
        {"mask.jpg": A, "gas_mask.jpg": B},
        {"gas.jpg": A, "gas_mask.jpg": B},
        {"gas.jpg": A, "gas_mask.png": encode(Image.new("RGB", (40, 30), "red"), "PNG")},
        {"gas.jpg": A, "gas_mask.png": mask(size=(40, 40))},
        {"gas.jpg": A, "gas_mask.png": MASK, "gas_mask.txt": "a drawing of a gas mask"},
        {"mask/1.jpg": A, "people/1.jpg": B},
        {"masks/a.png": MASK, "masks/b.png": MASK},
        {"a.jpg": A, "a_mask.png": MASK, "metadata.csv": "file_name,text\na_mask.png,one"},
    ],
)
def test_these_are_samples(tmp_path, said, files):
    pictures = [name for name in files if name.endswith(("jpg", "png"))]
    assert sorted(keys(write_files(tmp_path, files))) == sorted(pictures)
    assert not said("left out")


def test_the_mask_of_an_excluded_picture_is_no_sample(tmp_path):
    write_files(tmp_path, {"a.jpg": A, "b.jpg": B, "b_mask.png": MASK})
    assert keys(tmp_path, exclude="b.jpg") == ["a.jpg"]


def test_many_masks_are_judged_by_a_few(tmp_path, monkeypatch):
    monkeypatch.setattr(masks, "CHECKED_OF_A_KIND", 2)
    for number in range(9):
        write_files(tmp_path, {f"{number}.jpg": A, f"masks/{number}.png": MASK})
    assert len(read(tmp_path)) == 9


def test_a_picture_in_another_pictures_row_is_no_sample(tmp_path):
    row = {"file_name": "a.jpg", "conditioning_image": "edges/a.jpg", "text": "one"}
    write_files(tmp_path, {"a.jpg": A, "edges/a.jpg": B, "metadata.jsonl": json.dumps(row)})
    assert keys(tmp_path) == ["a.jpg"]


def test_masks_in_archives(tmp_path, said):
    files = {"a-masklabel.png": MASK, "a.jpg": A, "a.seg.png": MASK, "a.txt": "one"}
    assert keys(write(tmp_path / "a.zip", zip_bytes(files))) == ["a.jpg"]
    tar = write_tar(tmp_path / "a.tar", files.items())
    assert keys(tar, exclude="*-masklabel.png") == ["a"]
    assert not said("in a.tar")
    read(tar)
    assert said(r"a-masklabel.png in a.tar looks like a mask.* --exclude '\*-masklabel.png'")


def test_masks_far_into_a_tar(tmp_path, said):
    read(
        write_tar(
            tmp_path / "a.tar", [*helpers.sample_members(range(120)), ("masks/0007.png", MASK)]
        )
    )
    assert said("masks/0007.png in a.tar looks like a mask.* --exclude masks/")


def test_a_run_that_has_masks_loses_them(tmp_path, run, models, monkeypatch, said, vit_images):
    data = write_files(tmp_path / "in", {"a.jpg": A, "a-masklabel.png": MASK})
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(masks, "among", lambda *_: set())
        assert capfilt.run(data, run, threshold=0, **models).samples_kept == 2
    vit_images.clear()
    summary = capfilt.run(data, run)
    assert (summary.complete, summary.samples_read, vit_images) == (True, 1, [])
    assert said("left out: masks")


FILES = {"a.jpg": A, "a.txt": "one", "old/deep/b.png": B, "old/deep/b.txt": "two"}


@pytest.fixture(params=["folder", "glob", "manifest", "metadata", "tar", "zip"])
def source(request, tmp_path):
    root = tmp_path / "old_project"
    if request.param == "tar":
        return write_tar(root / "x.tar", FILES.items())
    if request.param == "zip":
        return write(root / "x.zip", zip_bytes(FILES))
    write_files(root, FILES)
    if request.param in ("manifest", "metadata"):
        write(root / "metadata.csv", "file_name,text\na.jpg,one\nold/deep/b.png,two")
    return root / {"glob": "**/*.*g", "manifest": "metadata.csv"}.get(request.param, "")


@pytest.mark.parametrize(
    "glob",
    ["*.png", "b.*", "old", "old/", "old*", "./old/*", "deep/*.png", "old/**/b.png", "*.{gif,png}"],
)
def test_exclude(source, said, glob):
    assert pairs(source, exclude=glob) == [(A, ("one",))]
    assert not said("")


def test_a_glob_that_matches_nothing_is_named(source, said):
    assert len(read(source, exclude=["*.PNG", "*.png"])) == 1
    assert [message[:33] for message in said("")] == ["--exclude *.PNG matches no file o"]


@pytest.mark.parametrize("named", ["", "*.tar", "{00..02}.tar"])
def test_whole_shards_are_excluded(data, named, monkeypatch):
    monkeypatch.chdir(data.parent)
    for glob in ("01.tar", "data/01.*", f"{data}/?1.tar"):
        assert names(data / named, exclude=glob) == ["00.tar", "02.tar"]
    with pytest.raises(UsageError, match="but for what --exclude matches"):
        names(data / named, exclude="*.tar")


def test_an_excluded_sidecar_leaves_its_picture(tmp_path):
    files = {"a.jpg": C, "a.txt": "one", "a.caption": "two"}
    for source in (
        write_files(tmp_path / "f", files),
        write_tar(tmp_path / "a.tar", files.items()),
    ):
        assert pairs(source, exclude="*.txt") == [(C, ("two",))]
