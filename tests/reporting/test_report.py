import io
import json
import re
from collections import Counter, defaultdict
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import capfilt
from capfilt.reporting import changes, copies, cuts, excerpt, galleries
from capfilt.reporting.page import REPEATS_SHOWN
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


def test_it_starts_with_what_was_done_and_what_came_out(varied):
    summary = capfilt.select(varied, threshold=0.4, policy="best", min_words=2)
    start = Page(varied).text.partition("From read to written")[0]
    for expected in (
        "capfilt read 43 samples.",
        "3 of the pictures had none.",
        "The captioner, three wordings, gave them",
        "The filter, arbitrary, gave each text a score",
        "A text passed at 0.4 or more",
        "Each picture keeps the best of its texts that passed. Further rules: --min-words 2.",
        f"{summary.samples_kept} pictures kept",
        f"{summary.pairs_kept} picture-text pairs",
        "has not been measured",
        "has not been written yet",
    ):
        assert expected in start


def test_pictures_without_a_web_text_are_counted_whatever_becomes_of_them(varied, cli):
    for rules in [], ["--policy=web"], ["--min-side=999"]:
        assert re.search(r"had no web text +3 ", cli("select", varied, *rules).out)
        assert json.loads((varied / "summary.json").read_text())["samples_without_text"] == 3
        assert "Pictures that had no web text 3 " in Page(varied).text


def test_the_galleries_totals_are_of_the_whole_run(varied, monkeypatch):
    monkeypatch.setattr(galleries, "MOST_SHARDS", 1)
    capfilt.select(varied, threshold=0.6)
    sources = defaultdict(set)
    for row in helpers.decisions(varied):
        sources[row["shard"], row["position"]] |= {row["source"]} if row["kept"] else set()
    fates = Counter(" ".join(sorted(kept)) for kept in sources.values())
    titles = {"synthetic": "Rescued by a caption", "synthetic web": "Both kept"}
    titles |= {"web": "Web text alone", "": "All rejected"}
    for fate, title in titles.items():
        assert f"{title} {fates[fate]} of 40 samples" in Page(varied).text


def test_removed_sentences_are_counted_and_struck_through(varied):
    trimmed = [row for row in helpers.decisions(varied) if row["kept"] and row.get("original")]
    assert f"{len(trimmed)} of the kept ones lost some" in Page(varied).text
    struck = re.findall("<del>(.*?)</del>", (varied / "report.html").read_text("utf-8"))
    removed = [one["text"] for row in trimmed for one in row["sentences"] if not one["kept"]]
    assert removed
    assert all(sentence in " ".join(struck) for sentence in removed)


def slider(run):
    """The counts, by threshold."""
    data = Page(run).all("input")[0]
    return dict(
        zip(*(json.loads(data[f"data-{n}"]) for n in ("thresholds", "counts")), strict=True)
    )


def kept_samples(run):
    texts = defaultdict(list)
    for row in helpers.decisions(run):
        if row["kept"]:
            texts[row["shard"], row["position"]].append(row["text"])
    return texts


@pytest.mark.parametrize(
    "rules",
    [
        {"policy": "both", "best_captions": 1, "min_words": 4, "web_threshold": 0.2},
        {"policy": "web-else-synthetic", "keep_other_scripts": True, "threshold": 0.33},
        {"policy": "best", "rank_by": "words"},
        {"policy": "synthetic", "keep_fraction": 0.2},
        {"policy": "best", "drop_duplicates": True, "max_repeats": 1},
        {"template": "{text}, {caption}", "max_repeats": 3},
        {"policy": "web", "drop_near_duplicates": True},
    ],
    ids=str,
)
def test_the_slider_foretells_each_selection(varied, rules):
    rows = [row for row in helpers.decisions(varied) if row["source"] == "web"]
    said = [{"action": "drop"}, {"action": "keep"}, {"action": "write", "text": "mine"}] * 2
    rows = rows[1:]  # The first picture is in every shard, and some shards should stay uncorrected.
    lines = (line | {"checksum": row["checksum"]} for line, row in zip(said, rows, strict=False))
    (varied / "corrections.jsonl").write_text("\n".join(map(json.dumps, lines)))
    capfilt.export(varied, **rules)
    counts, before = slider(varied), kept_samples(varied)
    (varied / "report.html").unlink()
    for threshold in (0, 0.3, 0.75, 1):
        summary, after = capfilt.select(varied, threshold=threshold), kept_samples(varied)
        assert counts[threshold] == {
            "images": summary.samples_kept,
            "gained": len(after.keys() - before),
            "lost": len(before.keys() - after),
            "reworded": sum(before[at] != after[at] for at in before.keys() & after),
            "pairs": summary.pairs_kept,
            "web": summary.texts_kept["web"],
            "synthetic": summary.texts_kept["synthetic"],
        }


def test_a_large_runs_slider_says_that_it_estimates(varied, monkeypatch):
    exact = slider(varied)
    assert "would keep about" not in Page(varied).text
    monkeypatch.setattr(cuts, "MOST_WORK", 1000)
    (varied / "report.html").unlink()
    capfilt.report(varied)
    estimated = slider(varied)
    assert "would keep about" in Page(varied).text
    assert estimated[0.5] == exact[0.5]
    assert estimated[0]["pairs"] == pytest.approx(exact[0]["pairs"], rel=0.15)


def test_a_damaged_table_of_pictures_does_not_stop_the_report(varied):
    (varied / "report.html").unlink()
    helpers.cut(min(varied.glob("work/pictures/*/*.parquet")))
    assert capfilt.report(varied).complete
    assert "would keep about" in Page(varied).text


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
    most_cards = len(galleries.ABOUT) * galleries.CARDS + changes.CARDS
    most_cards += REPEATS_SHOWN + 4 * copies.PAIRS
    assert (run / "report.html").stat().st_size / len(Page(run).all("img")) * most_cards < 15e6
