"""The review page in headless Chromium."""

import json
import shlex
from typing import get_args

import numpy as np
import pyarrow.parquet as pq
import pytest
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select

import capfilt
from capfilt.settings.exporting import Format
from tests import helpers
from tests.reviewing.using import settle, type_text

pytestmark = pytest.mark.browser


@pytest.fixture
def opened(page, client):
    page.browser.get(client.url)
    page.expect("#count", "to 24 of 63")
    yield page
    assert page.errors() == []


def pairs_by_format(run):
    def of(rows):
        return [(row["key"], row["text"]) for row in rows]

    folder = [json.loads(line) for line in (run / "folder/metadata.jsonl").read_text().splitlines()]
    keys = {row["file_name"]: row["key"] for row in folder}
    tars = helpers.tar_samples(run / "webdataset")
    return {
        "webdataset": [(own["json"]["key"], own["txt"].decode()) for own in tars],
        "parquet": of(
            r for p in sorted(run.glob("parquet/*.parquet")) for r in pq.read_table(p).to_pylist()
        ),
        "folder": [
            (k, (run / "folder" / n).with_suffix(".txt").read_text()) for n, k in keys.items()
        ],
        "blip-json": [
            (next(k for n, k in keys.items() if n[:12] in row["image"]), row["caption"])
            for row in json.loads((run / "blip-json/annotations.json").read_text())
        ],
    }


def test_corrections_outlast_a_reload_and_reach_every_format(
    page, serve, data, tmp_path, models, family, cli
):
    run = tmp_path / "it's a run"
    options = {"filter": family("siglip"), "format": list(get_args(Format)), "keep_blank": True}
    capfilt.run(data, run, candidates=3, threshold=0, **models | options)
    before, uids = pairs_by_format(run), np.load(run / "datacomp/uids.npy")
    page.browser.get(serve(run).url)
    page.expect("#about", "0000")
    type_text(page, "e", "a <b>bold</b> café")
    page.expect("#kept", "café")
    page.press(Keys.RIGHT, "d")
    page.expect("#about", "0002")
    page.press("c")
    candidate = page.until(lambda: page.texts("#folded .text"))[0]
    number = page.texts("#folded .choose")[0]
    page.press(number, "k", "d", "u")
    settle(page)

    page.browser.refresh()
    page.expect("#about", "0003")
    page.expect("#totals", "3 pictures corrected")
    assert [card.get_attribute("class") for card in page.find("figure")[:4]] == [
        *("kept", "dropped", "kept", "kept")
    ]
    command = shlex.split(page.texts("#command")[0])
    assert cli("select", run).status == cli(*command[1:]).status == 0
    first, caption, _, _, third, _, *others = before["webdataset"]
    wanted = [(first[0], "a <b>bold</b> café"), caption, third, ("0002", candidate)]
    assert pairs_by_format(run) == dict.fromkeys(before, wanted + others)
    assert len(np.load(run / "datacomp/uids.npy")) == len(uids) - 1
    vectors = pq.read_table(run / "embeddings/00000.parquet")
    assert vectors["key"].to_pylist() == ["0000", "0002", "0003", "0004"]

    capfilt.select(run, policy="synthetic")
    page.expect("#sample", "not chosen by the policy")


def test_filters_and_pages_follow_the_keys(opened, run):
    opened.press("n", Keys.LEFT)
    opened.expect("#about", "0023")
    opened.press(Keys.RIGHT)
    opened.expect("#count", "to 48 of 63")
    Select(opened.find("[name=fate]")[0]).select_by_value("dropped")
    opened.expect("#count", "to 1 of 1")
    opened.expect("#large", "No picture")
    opened.browser.refresh()
    opened.expect("#sample", "unreadable image")
    opened.click("#filters [type=reset]")
    opened.expect("#count", "of 63")
    opened.press("/")
    opened.until(lambda: opened.find("[name=search]:focus"))
    opened.press("dkw")
    opened.expect("#grid", "No sample matches")
    assert not (run / "corrections.jsonl").exists()


def test_markup_stays_text(opened, markup):
    opened.find("[name=search]")[0].send_keys(markup, Keys.ENTER)
    opened.expect("#sample", markup)
    opened.expect("#about", '"><u>a')
    opened.press("x", "d")
    opened.expect("#examples", markup)
    opened.until(lambda: opened.find("#large img"))
    assert opened.browser.title.endswith("it's <b>run")
    assert opened.find("body script, body u, img[src=x]") == []


def test_a_failed_save_says_so_and_keeps_what_was_typed(page, run):
    with capfilt.review(run, port=0) as review:
        page.browser.get(review.url)
        page.expect("#count", "of 63")
        helpers.write(run / "corrections.jsonl", "{oops")
        type_text(page, "w", "my words")
        page.expect("#status.failed", "Not saved")
    assert page.find("#wording")[0].get_attribute("value") == "my words"


@pytest.mark.parametrize("width", [360, 900, 1280])
def test_nothing_sticks_out_or_overlaps(opened, width):
    opened.resize(width, 800)
    assert opened.browser.execute_script("return document.documentElement.scrollWidth") <= width
    grid, sample = (opened.find(id)[0].rect for id in ("#grid", "#sample"))
    assert any(
        grid[at] + grid[size] <= sample[at] + 1 for at, size in (("x", "width"), ("y", "height"))
    )
