"""SIGTERM and Ctrl-C end a command soon, whatever it is waiting for."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import suppress

from capfilt.cli.console import err

SECONDS_TO_TIDY_UP = 1.5


def stop_on_signals() -> None:
    """Make either signal raise in the main thread, which then tidies up and exits.

    That thread may be stuck in compiled code, or be waiting for a read that has stalled. So the
    signal also wakes a watchdog thread, which ends the process shortly after.
    """
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    # A signal to a forked child must not wake the parent's watchdog.
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    threading.Thread(target=watch, args=(signals,), daemon=True).start()


def watch(signals: int) -> None:
    while (number := os.read(signals, 1)[0]) not in (signal.SIGINT, signal.SIGTERM):
        pass
    time.sleep(SECONDS_TO_TIDY_UP)
    # A run survives being killed at any point, so the rest of the tidying can be left out.
    for child in multiprocessing.active_children():
        child.kill()
    if err.is_terminal:
        with suppress(OSError):
            err.show_cursor()  # Progress bars hide it.
    os._exit(128 + number)
