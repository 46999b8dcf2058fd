"""`--template`: one text for each picture, made of its own text and its caption."""

import json

import pyarrow.parquet as pq
import pytest
from PIL import Image

import capfilt
from capfilt.io.images import checksum
from capfilt.io.storage import Location
from capfilt.rules.corrections import Correction
from capfilt.store.corrections import add_corrections
from capfilt.writers.one_line import one_line
from capfilt.writers.template import Template
from tests.helpers import encode, picture, tar_samples, write
from tests.own_models import INSTANT
from tests.pipeline.test_sidecars import sidecars

USUAL = "{trigger}, {text}, {caption}"
FORMATS = ["folder", "webdataset", "parquet", "blip-json"]
OPTIONS = INSTANT | {"format": FORMATS, "trigger": "sks", "template": USUAL, "threshold": 0}
FIRST = "folder/00000_000000.txt"


def reddish(seed):
    return encode(Image.blend(Image.new("RGB", (40, 30), "red"), picture(seed), 0.3))


@pytest.fixture
def photos(tmp_path):
    for seed in (1, 2):
        write(tmp_path / f"photos/{seed}.jpg", reddish(seed))
    write(tmp_path / "photos/1.txt", "sks, 1dog\nlong hair,\n")
    return tmp_path / "photos"


@pytest.mark.parametrize(
    ("form", "trigger", "texts", "captions", "written"),
    [
        (USUAL, "sks", ["a, b,"], ["A dog."], "sks, a, b, A dog."),
        (USUAL, "", ["A dog.", "It runs."], ["A pet."], "A dog, It runs, A pet."),
        (USUAL, "", ["in the U.S.", "so..."], ["a dog"], "in the U.S., so..., a dog"),
        (USUAL, "", ["A dog."], [], "A dog."),
        (USUAL, "", [], ["a dog"], "a dog"),
        (USUAL, "sks", ["a", "b"], [], "sks, a, b"),
        (USUAL, "sks", ["SKS"], ["sks, a {text} \\1"], "sks, a {text} \\1"),
        ("{caption}", "sks", ["a"], ["a dog"], "sks, a dog"),
        ("{trigger}: {caption}", "", [], ["a dog"], "a dog"),
        ("{caption}. Tags: {text}.", "", ["a"], ["A dog."], "A dog. Tags: a."),
        ("{caption}. Tags: {text}.", "", [], ["A dog"], "A dog."),
        ("{text} - {caption}", "", [], ["a dog"], "a dog"),
        ("{caption} ({text})", "", [], ["a dog"], "a dog"),
        ("{text} | {caption}, by {trigger}", "", ["a"], [], "a"),
        ("a photo of {trigger} {caption}", "sks", [], ["asleep"], "a photo of sks asleep"),
    ],
)
def test_empty_parts_leave_nothing_behind(form, trigger, texts, captions, written):
    template = Template(form, trigger)
    assert template.filled(texts, captions) == written
    assert template.around(template.bare(written)) == written


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("red hair\nblue eyes\r\n\r\nfrom above\n", "red hair, blue eyes, from above"),
        ("1girl, solo, long hair,\nsmile", "1girl, solo, long hair, smile"),
        ("1girl, solo, looking at viewer\nA girl.", "1girl, solo, looking at viewer, A girl."),
        ("a kitten\nin a box\n🙂", "a kitten in a box 🙂"),
        ("- a dog\n- a cat", "a dog, a cat"),
        ("a brown dog runs over\nwet grass", "a brown dog runs over wet grass"),
        ("A dog runs\nover grass.\nIt rains.", "A dog runs over grass. It rains."),
    ],
)
def test_lines_of_tags_stay_apart(text, line):
    assert one_line(text) == line


@pytest.mark.parametrize("form", ["{trigger}", "{text}, {captoin}", "a dog"])
def test_a_wrong_template_is_refused(photos, run, form):
    with pytest.raises(capfilt.UsageError, match="--template needs"):
        capfilt.run(photos, run, **OPTIONS | {"template": form})


@pytest.mark.parametrize("policy", ["both", "best", "synthetic", "web-else-synthetic"])
def test_own_texts_are_not_judged(photos, run, policy):
    capfilt.run(photos, run, **OPTIONS | {"threshold": 0.5, "policy": policy})
    assert sidecars(run) == ["sks, 1dog, long hair, something red", "sks, something red"]
    capfilt.export(run, at_least="synthetic:words=3")
    assert sidecars(run) == ["sks, 1dog, long hair"]


def test_every_format_has_each_picture_once(photos, run):
    summary = capfilt.run(photos, run, **OPTIONS)
    expected = ["sks, 1dog, long hair, something red", "sks, something red"]
    assert sidecars(run) == expected
    assert [sample["txt"].decode() for sample in tar_samples(run / "webdataset")] == expected
    assert pq.read_table(run / "parquet/00000.parquet")["text"].to_pylist() == expected
    rows = json.loads((run / "blip-json/annotations.json").read_text())
    assert [row["caption"] for row in rows] == expected
    assert (summary.pairs_written, capfilt.verify(run).problems) == (summary.pairs_kept, {})


@pytest.mark.parametrize(
    ("said", "written"),
    [
        (("edit", "a pup", "something red"), "sks, a pup. Tags: 1dog, long hair"),
        (("edit", "2dogs", "sks, 1dog long hair,"), "sks, something red. Tags: 2dogs"),
        (("drop", "sks, 1dog long hair,"), "sks, something red"),
        (("drop", "something red"), "sks, Tags: 1dog, long hair"),
        (("write", "mine"), "sks, mine"),
    ],
)
def test_a_correction_changes_its_field(photos, run, said, written):
    capfilt.run(photos, run, **OPTIONS | {"template": "{caption}. Tags: {text}"})
    add_corrections(Location.of(run), [Correction(checksum(reddish(1)), *said)])
    capfilt.export(run)
    assert sidecars(run)[0] == written


@pytest.mark.parametrize("form", [USUAL, "{trigger} {text}; {caption}", "{caption}, by {trigger}"])
def test_an_edited_sidecar_is_the_whole_text(photos, run, form):
    capfilt.run(photos, run, **OPTIONS | {"template": form})
    for old, new in (("something", "a pup in"), ("pup", "fox")):
        write(run / FIRST, edited := (run / FIRST).read_text().replace(old, new))
        capfilt.export(run)
        assert sidecars(run)[0] == tar_samples(run / "webdataset")[0]["txt"].decode() == edited
    capfilt.export(run, trigger="ohwx")
    assert sidecars(run)[0] == edited.replace("sks", "ohwx")
    assert capfilt.verify(run).problems == {}
