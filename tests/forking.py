"""Starts processes by forking a server that has imported torch and transformers already.

A forked process has the test's environment, folder and output, as a new interpreter would. But a
variable that a library reads on import has no effect in it: such a test needs `new_interpreters`.
"""

import os
import sys
from functools import cache
from multiprocessing import forkserver, popen_forkserver, reduction
from multiprocessing.context import SpawnProcess
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parent.parent
PRELOAD = "tests.preload"
SPAWN = SpawnProcess._Popen
# Whichever test starts the server, none of that test's variables must stay in it.
SERVER_ENVIRONMENT = {}


def take_shortcuts():
    """From now on, this process forks what it would spawn, and does not wait for the disk."""
    SpawnProcess._Popen = staticmethod(fork)
    # Only a power cut would show a missing fsync. `fstat` refuses a closed file just as well.
    os.fsync = os.fstat


def remember_environment():
    path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    SERVER_ENVIRONMENT.update(os.environ, PYTHONPATH=path)


@cache
def start_server():
    if PRELOAD in sys.modules:  # This process came from the server, and its workers can too.
        forkserver._forkserver.ensure_running = lambda: None
        return
    forkserver.set_forkserver_preload([PRELOAD])
    with mock.patch.dict(os.environ, SERVER_ENVIRONMENT, clear=True):
        forkserver.ensure_running()


def fork(process):
    """Takes the place of `Process._Popen`, the method by which each start method starts one."""
    start_server()
    process.surroundings = Surroundings()
    return popen_forkserver.Popen(process)


class Surroundings:
    """Travels with a process, and is entered as the child unpickles it."""

    def __reduce__(self):
        return enter, (dict(os.environ), reduction.DupFd(1), reduction.DupFd(2))


def enter(environment, output, errors):
    assert PRELOAD in sys.modules, f"the fork server could not import {PRELOAD}; try that by hand"
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(output.detach(), 1)
    os.dup2(errors.detach(), 2)
