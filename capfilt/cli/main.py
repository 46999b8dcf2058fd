"""The entry point: every way that a command can end becomes one line and an exit status."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import typer

from capfilt.cli import commands, model_commands  # noqa: F401  They add themselves to the app.
from capfilt.cli.app import app
from capfilt.cli.console import LogToConsole, complain, show_traceback
from capfilt.errors import CapfiltError, UsageError, describe

INTERRUPTED = 128 + signal.SIGINT


def main() -> NoReturn:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # What Pillow warns of (size, corrupt EXIF) is handled, sample by sample.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logging.getLogger("capfilt").addHandler(LogToConsole())
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(execute(sys.argv[1:]))


def execute(arguments: Sequence[str]) -> int:
    try:
        status = app(list(arguments), prog_name="capfilt", standalone_mode=False) or 0
    except typer.TyperException as error:
        complain("error", f"{error.format_message()} (see --help)")
        return 2
    except (CapfiltError, OSError) as error:
        show_traceback(error)
        complain("error", describe(error))
        return 2 if isinstance(error, UsageError) else 1
    if status == INTERRUPTED:
        complain("stopped", "the same command goes on from here")
    return status
