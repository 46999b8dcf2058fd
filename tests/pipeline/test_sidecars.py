"""Sidecars that a person edits in RUN/folder, and the trigger word."""

import json

import pytest

import capfilt
from capfilt.io.storage import Location
from capfilt.store.corrections import read_corrections
from capfilt.writers.trigger import with_trigger
from tests.helpers import jpeg, tar_samples, write
from tests.own_models import INSTANT
from tests.pipeline.test_corrections import Shapes, correct, kept, line

OPTIONS = INSTANT | {"threshold": 0, "format": ["folder", "webdataset"], "trigger": "sks"}
WEB, CAPTION = "folder/00000_000000_0.txt", "folder/00000_000000_1.txt"


@pytest.fixture
def photos(tmp_path):
    for seed, text in ((1, "a red dog, running"), (2, "SKS, a blue cat")):
        write(tmp_path / f"photos/{seed}.jpg", jpeg(seed))
        write(tmp_path / f"photos/{seed}.txt", text)
    return tmp_path / "photos"


def edits(run):
    return [(line.replaces, line.text) for line in read_corrections(Location.of(run)).lines]


def sidecars(run):
    return [path.read_text("utf-8") for path in sorted(run.glob("folder/*.txt"))]


@pytest.mark.parametrize(
    ("text", "trigger", "written"),
    [
        ("a dog", "sks", "sks, a dog"),
        ("sks, a dog", "sks", "sks, a dog"),
        ("a photo of SKS.", "sks", "sks, a photo of SKS."),
        ("SKS, a dog", "sks", "SKS, a dog"),
        ("a dog and a cat", "dog", "dog, a dog and a cat"),
        ("red-haired", "red", "red, red-haired"),
        ("Rose petals", "rose", "rose, Rose petals"),
        ("two masks and sks_2", "sks", "sks, two masks and sks_2"),
        ("ohwx  man smiling", "ohwx man", "ohwx  man smiling"),
        ("a <toy> dog", "<toy>", "<toy>, a <toy> dog"),
        ("a cat", "c.t", "c.t, a cat"),
    ],
)
def test_the_trigger_is_in_front_once(text, trigger, written):
    assert with_trigger(text, trigger) == written


@pytest.mark.parametrize(
    ("saved", "text"),
    [
        ("sks, a café", "a café"),
        ("\ufeffSks,a café\r\n", "a café"),
        ("a\ncafé\n", "a café"),
        ("sks, a red dog", "a red dog"),
    ],
)
def test_an_edit_becomes_a_correction(photos, run, saved, text, caplog):
    capfilt.run(photos, run, policy="web", **OPTIONS)
    write(run / WEB, saved)
    capfilt.export(run)
    assert edits(run) == [("a red dog, running", text)]
    assert sidecars(run) == [f"sks, {text}", "SKS, a blue cat"]
    assert tar_samples(run / "webdataset")[0]["txt"].decode() == f"sks, {text}"
    assert capfilt.verify(run).problems == {}
    capfilt.run(photos, run, trigger="ohwx", threshold=1)
    assert (sidecars(run)[0], len(edits(run))) == (f"ohwx, {text}", 1)
    assert ("damaged" in caplog.text, (run / "work/edited").exists()) == (False, False)


def test_edits_meet_a_new_trigger_and_captioner_in_one_command(photos, run):
    capfilt.run(photos, run, **OPTIONS)
    write(run / WEB, "sks, one")
    write(run / CAPTION, "sks, two")
    write(run / "folder/00000_000001_0.txt", "SKS, three")
    capfilt.run(photos, run, trigger="ohwx", captioner=Shapes())
    assert sorted(sidecars(run)) == [
        *("ohwx, a red and blue square", "ohwx, one", "ohwx, three", "ohwx, two")
    ]


@pytest.mark.parametrize(
    "saved", ["\ufeffsks, a red dog, running\r\n", "a red dog, running", "", "\n", None]
)
def test_what_is_no_edit_is_written_again(photos, run, saved):
    capfilt.run(photos, run, **OPTIONS)
    (run / WEB).unlink() if saved is None else write(run / WEB, saved)
    capfilt.export(run)
    assert ((run / WEB).read_text(), edits(run)) == ("sks, a red dog, running", [])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_what_can_not_be_read_is_not_lost(photos, run, encoding):
    capfilt.run(photos, run, **OPTIONS)
    write(run / WEB, saved := "a café".encode(encoding))
    with pytest.raises(capfilt.UsageError, match="save it as UTF-8"):
        capfilt.export(run, trigger="ohwx")
    capfilt.export(run, discard_edits=True)
    assert [path.read_bytes() for path in run.glob("work/edited/folder/*")] == [saved]


def test_an_edit_counts_once_and_can_be_edited_again_before_the_export(photos, run):
    capfilt.run(photos, run, policy="web", **OPTIONS)
    for saved in ("first", "a red dog, running", "second"):
        write(run / WEB, f"sks, {saved}")
        capfilt.select(run)
        assert kept(run, 1) == [saved]
    correct(run, line(1, "undo"))
    capfilt.export(run)
    assert sidecars(run)[0] == "sks, a red dog, running"


def test_the_review_page_begins_with_the_edits(photos, run):
    capfilt.run(photos, run, **OPTIONS)
    write(run / WEB, "sks, mine")
    with capfilt.review(run, port=0):
        assert edits(run) == [("a red dog, running", "mine")]
    capfilt.export(run)
    assert ((run / WEB).read_text(), len(edits(run))) == ("sks, mine", 1)
    assert "`edited` are corrections" in (run / "folder/README.md").read_text()


def test_a_text_that_is_moved_to_the_other_sidecar(photos, run):
    capfilt.run(photos, run, **OPTIONS)
    write(run / WEB, caption := (run / CAPTION).read_text())
    write(run / CAPTION, "mine")
    capfilt.export(run)
    assert sorted(sidecars(run)[:2]) == sorted([caption, "sks, mine"])


def test_copies_keep_their_own_edits(photos, run):
    write(photos / "2.jpg", jpeg(1))
    capfilt.run(photos, run, policy="web", **OPTIONS)
    write(run / WEB, "one")
    write(run / "folder/00000_000001_0.txt", "two")
    capfilt.export(run)
    assert sidecars(run) == ["sks, one", "sks, two"]


def test_an_edit_goes_with_the_picture_and_not_with_its_name(photos, run):
    capfilt.run(photos, run, policy="web", reencode=True, **OPTIONS)
    write(run / WEB, "mine")
    (photos / "1.jpg").rename(photos / "3.jpg")
    write(photos / "1.jpg", jpeg(9))
    capfilt.run(photos, run)
    rows = map(json.loads, (run / "folder/metadata.jsonl").read_text().splitlines())
    assert [row["key"] for row in rows if row["source"] == "edited"] == ["3.jpg"]
