"""Real capfilt processes that meet a fault at an exact point. They fork from one warm parent."""

import errno
import json
import multiprocessing
import os
import resource
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

from capfilt.cli.main import main

CONTEXT = multiprocessing.get_context("spawn")  # forking.py turns each spawn into a fork.


@contextmanager
def started_command(arguments, log, fault=None, at=None, limits=None):
    """A process, which is killed if it outlasts the block. `log` gets its output, and `log`.events
    each change that it makes to the disk."""
    child = CONTEXT.Process(
        target=child_main, args=([*map(str, arguments)], log, fault, at, limits)
    )
    child.start()
    try:
        yield child
    finally:
        child.kill()
        child.join()


def run_child(arguments, log, fault=None, at=None, limits=None):
    """The exit code of the command, or None if it hangs."""
    with started_command(arguments, log, fault, at, limits) as child:
        child.join(120)
        return child.exitcode


def run_parts_at_once(arguments, folder):
    """Runs parts 1/2 and 2/2 of a command, and checks that both end well."""
    logs = [folder / "part-1.log", folder / "part-2.log"]
    with (
        started_command([*arguments, "--part=1/2"], logs[0]) as first,
        started_command([*arguments, "--part=2/2"], logs[1]) as second,
    ):
        for child, log in zip((first, second), logs, strict=True):
            child.join(120)
            assert (child.exitcode, "without --part" in log.read_text()) == (0, True), (
                log.read_text()
            )


def events(log):
    return [json.loads(line) for line in Path(f"{log}.events").read_text().splitlines()]


def child_main(arguments, log, fault, at, limits):
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    record = os.open(f"{log}.events", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    count = 0

    def watch(event, details):
        nonlocal count
        creating = event == "open" and ".unfinished-" in str(details[0])
        if not (creating or event in ("os.rename", "os.remove")):
            return
        path = str(details[1] if event == "os.rename" else details[0])
        os.write(record, json.dumps([event, path]).encode() + b"\n")
        count += 1
        if fault == "full disk" and count > at and event != "os.remove":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if fault and fault.startswith("SIG") and count == at + 1:
            signal.raise_signal(getattr(signal, fault))

    signal.signal(signal.SIGINT, signal.default_int_handler)
    for limit, value in (limits or {}).items():
        resource.setrlimit(limit, (value, value))
    if not limits:
        sys.addaudithook(watch)
    sys.argv[1:] = arguments
    main()
