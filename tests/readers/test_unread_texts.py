"""Pictures with no text, while something nearby looks like their captions."""

import json

import pytest

from tests import helpers
from tests.helpers import pairs, read, tar_bytes
from tests.readers.files import TWO_PAIRS, A, B, C, parquet_bytes, write_files, zip_bytes

PICTURES = {"images/a.jpg": A, "images/b.jpg": B}
CSV = "image,caption\na.jpg,one\nb.jpg,two\n"
COCO = {"images": [{"id": 1, "file_name": "a.jpg"}], "info": {"description": "a set"}}
BARE_TAR = [("a.jpg", A), ("b.jpg", B)]


@pytest.mark.parametrize("named", ["", "images", "images/*.jpg"])
@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({"captions.txt": CSV}, "F/captions.txt looks like a table .* --image-root F/images$"),
        ({"images/list.csv": CSV}, "F/images/list.csv looks like .* give it as the input$"),
        ({"all.csv": CSV.replace("\na", "\nimages/a")}, "F/all.csv .* give it as the input$"),
        ({"8k.token.txt": "a.jpg#0\tA red dog .\nb.jpg#0\tA cat .\n"}, "F/8k.token.txt looks"),
        ({"ids.csv": "id,caption\na,one\n"}, "F/ids.csv looks like a table"),
        (
            {
                "annotations/captions_val.json": json.dumps(COCO),
                "annotations/instances_val.json": json.dumps(COCO),
            },
            "F/annotations/captions_val.json looks like a table .* --image-root F/images$",
        ),
        ({"captions/a.txt": "a dog"}, "F/captions/a.txt .* of a.jpg; put .* as F/images/a.txt"),
        ({"labels/b.txt": "一只狗"}, "F/labels/b.txt looks like the caption of b.jpg"),
        ({"texts/a.json": '{"caption": "one"}'}, "as F/images/a.json"),
        ({"images/a.tags": "dog, red"}, "F/images/a.tags .* set --text-field tags$"),
        ({"images/a.en.txt": "a dog"}, "set --text-field en.txt$"),
        ({"images/a_caption.txt": "a dog"}, "a_caption.txt .* as F/images/a.txt"),
        ({"images/a.json": '{"width": 3}', "t.csv": CSV}, "F/t.csv looks like a table"),
        ({"images/a.txt": "one", "t.csv": CSV}, ".1 in all., but F/t.csv"),
        (
            {"images/metadata.csv": "file_name,label\na.jpg,a dog", "captions/a.txt": "a dog"},
            "F/captions/a.txt looks like the caption",
        ),
        ({"images/texts.xlsx": "PK"}, "save it as CSV"),
    ],
)
def test_near_a_folder(tmp_path, said, named, files, advice):
    read(write_files(tmp_path, PICTURES | files) / named)
    assert len(said(advice)) == len(said("have no text.*, but")) == 1


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({"metadata.jsonl": '{"file_name": "images/a.jpg", "text": "one"}'}, "F/metadata.jsonl"),
        ({"t.parquet": parquet_bytes([{"path": "a.jpg", "text": "one"}])}, "F/t.parquet"),
    ],
)
def test_a_table_above_the_folder(tmp_path, said, files, advice):
    read(write_files(tmp_path, PICTURES | files) / "images")
    assert said(f"{advice} looks like a table")


@pytest.mark.parametrize(
    "files",
    [
        {"README.txt": "See a.jpg, which is the best\nof them all.\nThanks."},
        {"labels/a.txt": "0 0.5 0.5 0.2 0.2"},
        {"images/a.npz": b"PK\3\4\0\0", "images/a.xmp": "<x>a dog</x>"},
        {"train.txt": "a.jpg\nb.jpg\n"},
        {"other.csv": "image,caption\nz.jpg,a dog\n"},
        {"others/a.jpg": C, "others/a.txt": "a dog"},
    ],
)
def test_what_is_no_caption_is_not_offered(tmp_path, said, files):
    read(write_files(tmp_path, PICTURES | files))
    assert not said("have no text.*, but")


def test_no_advice_when_no_text_is_wanted(tmp_path, said):
    read(write_files(tmp_path, PICTURES | {"captions.txt": CSV}), text_field="none")
    assert not said("")


def test_a_stray_text_does_not_silence_the_warning(tmp_path, said):
    read(write_files(tmp_path, PICTURES | {"notes.txt": "to do"}))
    assert said("no texts in the first samples")


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({"0.tar": tar_bytes(BARE_TAR), "all.csv": CSV}, "F/all.csv .* together with 0.tar"),
        ({"0.tar": tar_bytes([*BARE_TAR, ("metadata.csv", CSV)])}, "it holds metadata.csv"),
        ({"0.tar": tar_bytes([*BARE_TAR, ("texts/a.txt", "one")])}, "pack it as a.txt"),
        ({"0.tar": tar_bytes([("a.jpg", A), ("a.en.txt", "one")])}, "set --text-field en.txt"),
        (
            {"0.tar": tar_bytes([("k.in.jpg", A), ("k.out.jpg", B), ("k.edit.txt", "one")])},
            "set --image-field out.jpg --text-field edit.txt",
        ),
        (
            {"0.tar": tar_bytes(BARE_TAR), "0.csv": "image,caption\nz.jpg,one\n"},
            "F/0.csv has no row for a.jpg: its first is for z.jpg",
        ),
        ({"i.zip": zip_bytes(dict(BARE_TAR)), "t.csv": CSV}, "F/t.csv .* together with i.zip"),
        ({"i.zip": zip_bytes(PICTURES | {"captions.txt": CSV})}, "unzip that file"),
    ],
)
def test_in_and_near_an_archive(tmp_path, said, files, advice):
    read(write_files(tmp_path, files))
    assert said(advice)


def test_the_advice_works(tmp_path):
    write_files(tmp_path, PICTURES | {"captions.txt": CSV})
    assert pairs(tmp_path / "captions.txt", image_root=tmp_path / "images") == TWO_PAIRS
    for field in ("tags", "en.txt"):
        write_files(tmp_path, {f"images/a.{field}": "one", f"images/b.jpg.{field}": "two"})
        for named in ("images", "images/*.jpg"):
            assert pairs(tmp_path / named, text_field=field)[:2] == TWO_PAIRS


def test_inspect_and_plan_say_the_same(tmp_path, run, cli, models):
    data = write_files(tmp_path / "in", PICTURES | {"captions.txt": CSV})
    for outcome in (cli("inspect", data), cli("plan", data, "-o", run, *helpers.flags(models))):
        assert outcome.status == 0
        assert "captions.txt looks like a table of their captions" in outcome.err


def test_a_caption_on_each_line_gets_a_note(tmp_path, said):
    write_files(tmp_path, {"a.jpg": A, "a.txt": "a red field\nred, plain\n"})
    assert pairs(tmp_path, split_lines=True) == [(A, ("a red field", "red, plain"))]
    assert not said("")
    assert pairs(tmp_path) == [(A, ("a red field\nred, plain",))]
    assert said("the text of a.jpg has several lines.* --split-lines")
