"""Audit mode in headless Chromium."""

import pytest
from selenium.webdriver.common.keys import Keys

import capfilt
from capfilt.io.storage import Location
from capfilt.store.audit import read_audit
from tests.chromium import Page
from tests.reviewing.audit.test_audit import mend
from tests.reviewing.using import settle

pytestmark = pytest.mark.browser


def opened(page, client):
    page.browser.get(f"{client.url}#mode=audit")
    return page


def ready(page, number, button="#right"):
    """Wait until that pair can be marked, and return its text."""
    page.expect("#progress", f"Pair {number} of")
    page.until(lambda: page.find(f"{button}:enabled"))
    return page.texts("#claim")[0]


def marks(run):
    return [(mark.text, mark.right) for mark in read_audit(Location.of(run)).marks.values()]


def test_marks_by_keyboard_and_changes_them_after_a_restart(page, serve, run):
    opened(page, serve(run))
    texts = []
    for number, key in enumerate("yny", 1):
        texts.append(ready(page, number))
        page.press(key)
    page.expect("#rate", "33.3%")
    assert marks(run) == list(zip(texts, [True, False, True], strict=True))

    opened(page, serve(run))
    ready(page, 4)
    page.press(Keys.LEFT)
    assert ready(page, 3) == texts[2]
    page.click("#marks .wrong")
    page.expect("#progress", "Pair 2 of 24, marked wrong")
    ready(page, 2)
    page.press("y")
    page.expect("#rate", "0.0%")
    ready(page, 4)
    assert dict(marks(run)) == dict.fromkeys(texts, True)
    assert page.errors() == []


def test_a_slow_double_click_marks_one_pair(page, client, run):
    first = ready(opened(page, client), 1)
    page.double_click("#wrong", after_each=lambda: ready(page, 2))
    settle(page)
    assert marks(run) == [(first, False)]


def test_a_missing_picture_can_only_be_skipped(page, client, run, tmp_path):
    first, second, *_ = client.get("audit")["pairs"]
    assert first["shard"] != second["shard"]
    (tmp_path / f"data/{first['shard']}.tar").unlink()
    ready(opened(page, client), 1, "#skip")
    page.expect("#shown", "No picture")
    page.press("y", "s")
    ready(page, 2)
    page.press("n")
    page.expect("#basis", "a random sample of 2, with 1 marked wrong and 1 skipped")
    assert marks(run) == [(second["text"], False)]


def test_a_second_tab_does_not_overwrite_a_mark_unseen(page, client, run):
    text = ready(opened(page, client), 1)
    other = opened(Page(page.browser), client)
    ready(other, 1)
    other.press("n")
    ready(other, 2)
    page.bring_to_front()
    page.press("y")
    page.expect("#status", "another tab")
    page.expect("#progress", "Pair 1 of 24, marked wrong")
    assert marks(run) == [(text, False)]


def test_after_a_correction_the_figure_is_of_the_earlier_version(page, client, run):
    ready(opened(page, client), 1)
    page.press("n")
    page.expect("#rate", "100.0%")
    mend(run, client.get("audit")["pairs"][:1])
    page.browser.refresh()
    page.expect("#measuring", "an earlier version")
    assert page.texts("#rate") == ["100.0%"]
    page.click("#draw-sample")
    page.expect("#measuring", "the output")
    ready(page, 1)
    page.press("y")
    page.expect("#rate", "0.0%")
    assert capfilt.select(run).error_rate.sampled_wrong == 0
