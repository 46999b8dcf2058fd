import pytest

import capfilt
from capfilt.backends.blip.captioner import BlipCaptioner
from tests import helpers

DIRTY = ["A <b>red</b> dog &amp;amp; a cat https://example.com/a", "a big  cat", "Stock Photo"]
CLEAN = ["A red dog & a cat", "a big  cat", ""]
NOTHING_LEFT = "nothing left after --clean-text"


@pytest.fixture
def dirty(tmp_path):
    members = []
    for number, text in enumerate(DIRTY):
        members += [(f"{number}.jpg", helpers.jpeg(number)), (f"{number}.txt", text)]
    return helpers.write_tar(tmp_path / "dirty.tar", members)


def rows(run, source):
    return [row for row in helpers.decisions(run) if row["source"] == source]


@pytest.mark.parametrize(
    "sparing", [{}, {"caption_when": "needed", "policy": "web-else-synthetic"}]
)
def test_clean_texts_are_scored_and_written(dirty, run, models, sparing):
    assert capfilt.run(dirty, run, clean_text=True, threshold=0, **models, **sparing).complete
    web = rows(run, "web")
    assert [(row["text"], row["original"]) for row in web] == list(zip(CLEAN, DIRTY, strict=True))
    assert [row["reason"] for row in web] == [None, None, NOTHING_LEFT]
    assert web[2]["itm"] is None
    caption = rows(run, "synthetic")[-1]
    assert (caption["key"], caption["kept"], caption["original"]) == ("2", True, None)
    written = [sample["txt"] for sample in helpers.tar_samples(run / "webdataset")]
    assert CLEAN[0].encode() in written
    assert all(written)
    assert capfilt.verify(run).ok


def test_a_finished_run_keeps_its_captions(dirty, run, models, monkeypatch):
    capfilt.run(dirty, run, threshold=0, **models)
    before, captions, margins = helpers.decisions(run), helpers.captions(run), rows(run, "web")
    assert "original" not in before[0]
    monkeypatch.delattr(BlipCaptioner, "caption")

    assert capfilt.run(dirty, run, clean_text=True).complete
    assert helpers.captions(run) == captions
    assert [row["text"] for row in rows(run, "web")] == CLEAN
    assert rows(run, "web")[0]["margin"] != margins[0]["margin"]
    assert rows(run, "web")[1]["margin"] == margins[1]["margin"]

    capfilt.score(run, clean_text=False)
    capfilt.select(run)
    assert helpers.decisions(run) == [pytest.approx(row, abs=1e-4) for row in before]


def test_the_trusted_set_is_left_as_it_is(dirty, data, run, models):
    capfilt.run(data / "00.tar", run, human=dirty, clean_text=True, **models)
    assert [(row["text"], row["original"]) for row in rows(run, "human")] == [
        (text, None) for text in DIRTY
    ]


def test_each_text_keeps_its_own_numbers(tmp_path, run, models):
    fields = {"captions": ["<br>", "a dog", "a cat"], "rating": [9, 1, 9]}
    tar = helpers.write_tar(tmp_path / "a.tar", [("a.jpg", helpers.jpeg(0)), ("a.json", fields)])
    capfilt.run(tar, run, clean_text=True, threshold=0, at_least="web:rating=5", **models)
    assert [row["reason"] for row in rows(run, "web")] == [NOTHING_LEFT, "rating under 5", None]


def test_work_outside_a_run_gets_no_empty_text(dirty):
    expected = [(CLEAN[0],), (CLEAN[1],), ()]
    assert [sample.texts for sample in helpers.read(dirty, clean_text=True)] == expected
    assert [sample.texts for sample in capfilt.inspect(dirty, clean_text=True).samples] == expected
