"""Workers with no model, and a real one that is sabotaged. Other processes import them."""

import errno
import logging
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from capfilt.errors import ChangedInput, UsageError
from capfilt.progress import Progress

ERRORS = {
    "changed": ChangedInput("it changed"),
    "cuda": RuntimeError("CUDA error"),
    "full": OSError(errno.ENOSPC, "No space left on device"),
    "usage": UsageError("a mistake"),
}


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def note(diary, *words):
    with diary.open("a") as file:
        print(*words, file=file)


@dataclass
class Toy:
    """`fates` says what befalls a job, or the `start`."""

    diary: Path
    fates: dict

    def __call__(self, seat, progress):
        self.meet(self.fates.get("start"))

        def work(job, upcoming=None):
            note(self.diary, job, upcoming, os.getpid())
            progress.advance(0.5)
            self.meet(self.fates.get(job))
            progress.advance(0.5, 1)

        return work

    def meet(self, fate):
        if fate == "death":
            die()
        if fate == "warning":
            logging.getLogger("capfilt").warning("mind %s", "this")
        if fate == "sleep":
            time.sleep(600)
        if fate in ERRORS:
            raise ERRORS[fate]


@dataclass
class Saboteur(Progress):
    """Kills the real worker after a batch of a shard: shard 1 the first time, and 2 every time."""

    factory: object
    diary: Path

    def __call__(self, seat, progress):
        worker = self.factory(seat, self)

        def work(job, upcoming=None):
            note(self.diary, job)
            self.doomed = job == 2 or (job == 1 and self.diary.read_text().split().count("1") == 1)
            worker(job, upcoming)

        return work

    def advance(self, amount, count=0):
        if self.doomed:
            die()
