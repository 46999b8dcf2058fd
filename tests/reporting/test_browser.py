"""The report in headless Chromium. It and chromedriver must be on the PATH."""

import os
import shlex
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

import capfilt

pytestmark = pytest.mark.browser

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def page(reported, tmp_path):
    options, driver = webdriver.ChromeOptions(), shutil.which("chromedriver")
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (browser and driver):
        pytest.fail("install Chromium and its driver; on Debian, chromium and chromium-driver")
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    profile = f"--user-data-dir={tmp_path / 'profile'}"
    for argument in ["--headless", "--disable-quic", "--no-first-run", profile, *QUIET, *as_root]:
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        opened.get((reported / "report.html").as_uri())
        yield opened
        assert opened.get_log("browser") == []


def shown(page, id):
    return page.find_element(By.ID, id).text


def test_the_sliders_command_keeps_what_it_shows(page, reported, cli):
    before = shown(page, "pairs-kept")
    assert int(before) == capfilt.report(reported).pairs_kept
    page.find_element(By.ID, "threshold").send_keys(Keys.HOME)
    assert shown(page, "pairs-kept") != before
    page.find_element(By.ID, "threshold").send_keys(Keys.RIGHT * 7)
    command = shlex.split(shown(page, "command"))
    assert command == ["capfilt", "select", str(reported), "--threshold", "0.07"]
    cli(*command[1:])
    summary = capfilt.report(reported)
    assert int(shown(page, "pairs-kept")) == summary.pairs_kept
    assert int(shown(page, "images-kept")) == summary.samples_kept


def test_markup_is_shown_and_nothing_is_fetched(page, markup):
    assert markup in page.find_element(By.TAG_NAME, "body").text
    assert page.title.startswith("capfilt")
    assert page.execute_script("return performance.getEntriesByType('resource').length") == 0
    widths = page.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert min(widths) > 0


@pytest.mark.parametrize("width", [320, 1400])
def test_nothing_sticks_out(page, width):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    assert page.execute_script("return document.documentElement.scrollWidth") <= width
