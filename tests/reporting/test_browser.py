"""The report in headless Chromium."""

import shlex

import pytest
from selenium.webdriver.common.keys import Keys

import capfilt
from tests import helpers

pytestmark = pytest.mark.browser


def pictures(run):
    return {f"{row['key']} in {row['shard']}" for row in helpers.decisions(run) if row["kept"]}


@pytest.mark.parametrize(
    ("rules", "keys", "threshold", "kind"),
    [
        ({"policy": "web"}, Keys.RIGHT * 4, "0.7", "lost"),
        ({"policy": "best", "drop_duplicates": True}, Keys.LEFT * 5, "0.25", "gained"),
    ],
    ids=["stricter", "looser"],
)
def test_the_slider_shows_what_its_command_gains_and_loses(
    page, varied, cli, rules, keys, threshold, kind
):
    summary, before = capfilt.select(varied, **rules), pictures(varied)
    page.browser.get((varied / "report.html").as_uri())
    assert page.texts("#pairs-kept") == [str(summary.pairs_kept)]
    assert page.texts("#scores figure") == []
    page.find("#threshold")[0].send_keys(keys)
    page.expect("#command", f"--threshold {threshold}")
    (varied / "report.html").unlink()
    command = shlex.split(page.texts("#command")[0])
    assert command == ["capfilt", "select", str(varied), "--threshold", threshold]
    cli(*command[1:])
    summary, after = capfilt.select(varied), pictures(varied)
    assert page.texts("#images-kept, #pairs-kept") == [
        str(count) for count in (summary.samples_kept, summary.pairs_kept)
    ]
    changed = {"gained": after - before, "lost": before - after}
    assert {name: set(page.texts(f"#{name} figure small")) for name in changed} == changed
    assert page.texts(f"#{kind}-count") == [str(len(changed[kind]))]
    assert len(page.find(f"#{kind} img")) == len(changed[kind]) > 1
    assert page.errors() == []


def test_markup_is_shown_nothing_is_fetched_and_nothing_sticks_out(page, reported, markup):
    page.browser.get((reported / "report.html").as_uri())
    page.find("#threshold")[0].send_keys(Keys.HOME)
    script = page.browser.execute_script
    assert markup in page.texts("body")[0]
    assert page.browser.title.startswith("capfilt")
    assert script("return performance.getEntriesByType('resource').length") == 0
    assert min(script("return [...document.images].map(image => image.naturalWidth)")) > 0
    for width in 320, 1400:
        page.resize(width, 800)
        assert script("return document.documentElement.scrollWidth") <= width
    assert page.errors() == []
