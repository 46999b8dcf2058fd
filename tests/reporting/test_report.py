import io
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import capfilt
from capfilt.reporting import excerpt
from tests import helpers


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed((run / "report.html").read_text("utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_users_text_stays_text(reported, markup, cli):
    page = Page(reported)
    for text in (markup, '"><u>a', "<i>cut.tar", "<s>", "<b>run"):
        assert text in page.text
    assert (len(page.all("script")), page.all("u"), page.all("i"), page.all("s")) == (1, [], [], [])
    assert all(image["src"].startswith("data:image/jpeg;") for image in page.all("img"))
    assert all(link["href"].startswith("#") for link in page.all("a"))
    assert "<script>" in cli("select", reported, "--show", 99).out


def test_the_figures_are_the_runs(reported):
    text, summary = Page(reported).text, json.loads((reported / "summary.json").read_text())
    assert f"Samples read {summary['samples_read']} 100.0%" in text
    assert f"Pairs written {summary['pairs_written']} " in text
    for expected in ("unreadable image 1 ", "3 copies", "failed: the tar is cut", "✓ kept", "✗ "):
        assert expected in text
    assert summary["models"]["filter"]["digest"] in text
    web = [row["text"] for row in helpers.decisions(reported) if row["source"] == "web"]
    words = [word for own in web for word in re.findall(r"\w+", own.lower())]
    assert re.search(rf"Before {len(web)} {len(words) / len(web):.1f} .*? {len(set(words))} ", text)


@pytest.mark.parametrize(
    "rules",
    [
        {"policy": "both", "best_captions": 1, "min_words": 4},
        {"policy": "web-else-synthetic"},
        {"policy": "best", "min_side": 20},
        {"policy": "best", "keep_other_scripts": True},
        {"policy": "web-else-synthetic", "keep_other_scripts": True},
        {"policy": "synthetic", "keep_fraction": 0.2},
    ],
)
def test_the_slider_foretells_each_selection(reported, rules):
    capfilt.select(reported, **rules)
    kept_at = json.loads(Page(reported).all("input")[0]["data-kept-at"])
    for step in (0, 1, 30, 97, 100):
        summary = capfilt.select(reported, threshold=step / 100)
        counts = summary.texts_kept | {"images": summary.samples_kept}
        assert {name: own[step] for name, own in kept_at.items()} == counts


def test_a_report_follows_the_selection_and_is_not_written_in_vain(reported, cli):
    page = reported / "report.html"
    written = page.stat().st_mtime_ns
    capfilt.report(reported)
    assert page.stat().st_mtime_ns == written
    capfilt.select(reported, min_side=999)
    assert "image under --min-side" in Page(reported).text
    page.unlink()
    capfilt.select(reported)
    assert not page.exists()
    assert "report.html" in cli("report", reported).out
    assert page.exists()


def test_without_the_input_there_are_no_pictures_until_it_is_back(reported, tmp_path, caplog):
    (tmp_path / "data").rename(tmp_path / "away")
    capfilt.select(reported, threshold=0.1)
    assert (Page(reported).all("img"), "no pictures from 0.tar" in caplog.text) == ([], True)
    (tmp_path / "away").rename(tmp_path / "data")
    capfilt.report(reported)
    assert Page(reported).all("img")


def test_repeats_are_counted_beyond_the_excerpt(tmp_path, run, models, monkeypatch):
    monkeypatch.setattr(excerpt, "MOST_SHARDS", 2)
    for shard in range(5):
        helpers.write_tar(tmp_path / f"data/{shard}.tar", helpers.sample_members([0, shard + 1]))
    capfilt.run(tmp_path / "data", run, num_captions=0, **models)
    text = Page(run).text
    for expected in ("5 copies", f"{helpers.text(0)}5", "of a part of the run"):
        assert expected in text


def test_the_size_is_bounded(tmp_path, run, models):
    """By the worst case: noise, which does not compress, and texts that escaping makes longer."""
    rng, members = np.random.default_rng(0), []
    for index in range(30):
        noise = Image.fromarray(rng.integers(0, 2, (210, 280, 3), dtype=np.uint8) * 255)
        noise.save(picture := io.BytesIO(), "JPEG", quality=95, comment=b"x" * 60_000)
        members += [(f"{index}.jpg", picture.getvalue())]
        members += [(f"{index}.json", {"captions": ['"' * 900] * 20})]
    capfilt.run(helpers.write_tar(tmp_path / "a.tar", members), run, num_captions=0, **models)
    most_cards = 5 * 20 + 12
    assert (run / "report.html").stat().st_size / len(Page(run).all("img")) * most_cards < 15e6
