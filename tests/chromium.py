"""Headless Chromium, for the tests that are marked `browser`."""

import os
import shutil
import time

from selenium import webdriver
from selenium.common import StaleElementReferenceException, TimeoutException
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Only a test that fails waits this long.
PATIENCE_SECONDS = 90


def chromium(folder):
    options, driver = webdriver.ChromeOptions(), shutil.which("chromedriver")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (program and driver):
        raise RuntimeError("chromium and chromedriver are not on the PATH; run `make browser`")
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    profile = f"--user-data-dir={folder / 'profile'}"
    for argument in ["--headless", "--disable-gpu", "--no-first-run", profile, *OFFLINE, *as_root]:
        options.add_argument(argument)
    browser = webdriver.Chrome(options, webdriver.ChromeService(driver))
    browser.set_script_timeout(PATIENCE_SECONDS)
    return browser


class Page:
    """A tab, as a person uses it. A test waits for what it expects to see, and never for a time."""

    def __init__(self, browser):
        self.browser = browser
        browser.switch_to.new_window("tab")
        self.tab = browser.current_window_handle
        self.resize(1280, 800)

    def resize(self, width, height):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)

    def bring_to_front(self):
        self.browser.switch_to.window(self.tab)

    def find(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """Those of the elements that are shown, all read at one moment."""
        return self.browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])]"
            ".filter((one) => one.checkVisibility()).map((one) => one.innerText.trim())",
            selector,
        )

    def errors(self):
        """What scripts have logged since the last call, in any tab."""
        return [entry["message"] for entry in self.browser.get_log("browser")]

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def click(self, selector):
        self.until(lambda: any(one.click() or True for one in self._usable(selector)))

    def double_click(self, selector, seconds_apart=0.6, after_each=lambda: None):
        """A slow one, which the system reports as two clicks. They bear their own time stamps, so
        a busy machine can't pull them further apart."""
        (box,) = self.until(lambda: [one.rect for one in self._usable(selector)][:1])
        spot = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for when in (now := time.time()), now + seconds_apart:
            for step in "mousePressed", "mouseReleased":
                event = {"type": step, "button": "left", "clickCount": 1, "timestamp": when}
                self.browser.execute_cdp_cmd("Input.dispatchMouseEvent", event | spot)
            after_each()

    def _usable(self, selector):
        return (one for one in self.find(selector) if one.is_displayed() and one.is_enabled())

    def until(self, is_so):
        wait = WebDriverWait(self.browser, PATIENCE_SECONDS, 0.02, [StaleElementReferenceException])
        try:
            return wait.until(lambda _: is_so())
        except TimeoutException:
            raise AssertionError(f"waited in vain; the page shows {self.texts('body')}") from None

    def expect(self, selector, words):
        self.until(lambda: any(words in text for text in self.texts(selector)))
