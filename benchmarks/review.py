"""How soon `capfilt review` shows a large run, in headless Chromium. Linux only.

    python -m benchmarks.review [SHARDS]

Each shard has 1,000 samples, and there are 1,000 shards unless told otherwise. Then it times
`capfilt correct` on the first 100 of them.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from selenium.webdriver import Chrome, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

from benchmarks.scale import copies, measure, scored_run, tiny_models
from tests import helpers
from tests.chromium import chromium

SAMPLES_EACH = 1000


def shown(count: int, selector: str) -> str:
    return f"document.querySelectorAll('{selector}').length >= {count}"


def says(id: str, words: str) -> str:
    return f"document.getElementById('{id}').textContent.includes('{words}')"


def time_until(browser: Chrome, what: str, condition: str, started: float) -> None:
    WebDriverWait(browser, 600, 0.02).until(lambda _: browser.execute_script(f"return {condition}"))
    print(f"{what}: {time.perf_counter() - started:.2f} s")


def go_through(browser: Chrome, url: str, samples: int, launched: float) -> None:
    def type_into(selector: str, *keys: str) -> float:
        started = time.perf_counter()
        browser.find_element(By.CSS_SELECTOR, selector).send_keys(*keys)
        return started

    opened = time.perf_counter()
    print(f"the command, until it prints the address: {opened - launched:.2f} s")
    browser.get(url)
    time_until(browser, "first page, with its 24 pictures", shown(24, "#grid img"), opened)
    time_until(browser, "counted, in the background", says("count", f"of {samples:,}"), opened)
    started = type_into("#number", Keys.CONTROL, "a", Keys.NULL, str(samples - 23), Keys.ENTER)
    is_last = f"{says('about', '0976')} && {shown(24, '#grid img')}"
    time_until(browser, "last page, with its pictures", is_last, started)
    started = type_into("body", "d")
    time_until(browser, "a drop, saved and shown", shown(1, "figure .badges .bad + b"), started)
    started = type_into("[name=search]", "zebra", Keys.ENTER)
    time_until(browser, "a search that finds nothing", says("grid", "No sample"), started)
    started = type_into("#filters [type=reset]", Keys.ENTER)
    time_until(browser, "the first page again", says("count", f"of {samples:,}"), started)
    started = type_into("[name=order]", "Lowest")
    time_until(browser, "sorted by a score", shown(24, ".score"), started)
    started = type_into("#to-audit", Keys.ENTER)
    time_until(browser, "the audit's first pair", shown(1, "#shown img"), started)


def change_many(folder: Path, options: list[str], shards: int) -> None:
    scored_run(copies(folder / "fewer", shards, SAMPLES_EACH), run := folder / "changed", options)
    measure("select", run)
    for change in "--add-tag=one", "--add-tag=two", "--drop":
        cost = measure("correct", run, change)
        print(f"correct {change}, {shards * SAMPLES_EACH:,} samples: {cost}")


def main() -> None:
    shards = int(sys.argv[1]) if sys.argv[1:] else 1000
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options = [*tiny_models(folder), "--keep-blank", "--threshold=0"]
        scored_run(copies(folder / "data", shards, SAMPLES_EACH), run := folder / "run", options)
        measure("select", run)
        print(f"{shards * SAMPLES_EACH:,} samples")
        with chromium(folder) as browser:
            browser.set_window_size(1400, 1000)
            launched, command = time.perf_counter(), helpers.command("review", run, "--port=0")
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
                try:
                    url = server.stdout.readline().split()[-1]
                    go_through(browser, url, shards * SAMPLES_EACH, launched)
                finally:
                    server.terminate()
                print(f"the server's memory: {os.wait4(server.pid, 0)[2].ru_maxrss / 1024:.0f} MB")
        change_many(folder, options, min(shards, 100))


if __name__ == "__main__":
    main()
