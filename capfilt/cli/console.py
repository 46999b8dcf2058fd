"""The terminal: results on stdout; progress, warnings and errors on stderr."""

import json
import logging
import os
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

from rich import progress as bars
from rich.console import Console

from capfilt.display import clock, plain
from capfilt.errors import UnclearInput, UsageError, describe
from capfilt.progress import Progress
from capfilt.redaction import redact_record, redacted

# Rich must read no markup in users' texts. `plain` escapes their control characters.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

SECONDS_BETWEEN_LOG_LINES = 30


def complain(label: str, message: str) -> None:
    style = "red" if label == "error" else "yellow"
    err.print(f"{label}: {plain(redacted(message))}", style=style, soft_wrap=True)


def report_error(error: BaseException) -> None:
    if not isinstance(error, UnclearInput):
        return complain("error", describe(error))
    complain("error", error.question)
    for choice in error.choices:
        err.print(f"  {plain(choice)}", soft_wrap=True)
    return None


def show_traceback(error: BaseException | None) -> None:
    if error and os.environ.get("CAPFILT_DEBUG", "0") not in ("", "0"):
        print_traceback(error)


def print_traceback(error: BaseException) -> None:
    for line in redacted("".join(traceback.format_exception(error))).splitlines():
        err.print(plain(line), soft_wrap=True)


def redact_libraries_logs() -> None:
    """Take secrets out of every log record: libraries log the URLs that they retry."""
    make_record = logging.getLogRecordFactory()

    def make_redacted(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        with suppress(TypeError, ValueError):  # Arguments that do not fit the message.
            redact_record(record)
        return record

    logging.setLogRecordFactory(make_redacted)


def print_json(result: Any) -> None:
    print(json.dumps(result, default=asdict, indent=2))


def pace(per_second: float, unit: str) -> str:
    return f"{per_second:,.0f} {unit}/s" if per_second >= 100 else f"{per_second:.2f} {unit}/s"


class LogToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        show_traceback(getattr(record, "error", None))
        complain(record.levelname.lower(), record.getMessage())


class ProgressBars(Progress):
    """Shows a bar for each task. In a log file, where bars can't move, it prints lines instead."""

    def __init__(self, display: bars.Progress) -> None:
        self.display = display

    def start(self, task: str, total: float, unit: str = "samples") -> None:
        self.display.start()
        self.bar = self.display.add_task(task, total=total, figures="")
        self.task, self.total, self.unit = task, total, unit
        self.done, self.count, self.metrics = 0.0, 0, ""
        self.started = self.logged = time.monotonic()

    def announce(self, lines: Iterable[str]) -> None:
        for line in lines:
            err.print(plain(redacted(line)), soft_wrap=True)

    def measure(self, metrics: dict[str, float]) -> None:
        self.metrics = "".join(f", {name} {value:.3f}" for name, value in metrics.items())

    def advance(self, amount: float, count: int = 0) -> None:
        self.done, self.count, now = self.done + amount, self.count + count, time.monotonic()
        elapsed = max(now - self.started, 1e-9)
        left = clock(max(self.total - self.done, 0) * elapsed / self.done) if self.done else "?"
        rate = pace(self.count / elapsed, self.unit)
        figures = f"{self.count:,} {self.unit}, {rate}, {left} left{self.metrics}"
        finished = self.done > self.total - 1e-6
        self.display.update(
            self.bar, completed=self.total if finished else self.done, figures=figures
        )
        if not err.is_terminal and now - self.logged > SECONDS_BETWEEN_LOG_LINES:
            err.print(f"{self.task}: {self.done / self.total:.0%}, {figures}", soft_wrap=True)
            self.logged = now


@contextmanager
def progress_bars() -> Iterator[Progress]:
    columns = (
        "{task.description}",
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        "{task.fields[figures]}",
    )
    display = bars.Progress(*columns, console=err, refresh_per_second=2)
    try:
        yield ProgressBars(display)
    except UsageError:
        display.live.transient = True  # No work was done, so leave no bar above the error.
        raise
    finally:
        if display.tasks:
            display.stop()
