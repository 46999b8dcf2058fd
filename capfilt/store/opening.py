"""How a command takes up a run directory, and leaves it as it was if the command is refused."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from capfilt.errors import UsageError
from capfilt.io import locks
from capfilt.io.storage import Location, forget_listings
from capfilt.settings.group import AUTO
from capfilt.settings.run import Settings
from capfilt.settings.running import Chooser
from capfilt.store.ownership import check_free
from capfilt.store.recorded import is_run
from capfilt.store.state import RunDir

# What each holds until its command ends. A run travels to workers, so it can't carry locks itself.
_open_runs: WeakKeyDictionary[RunDir, ExitStack] = WeakKeyDictionary()


@contextmanager
def locked(root: Location, create: bool, *overrides: Mapping[str, Any]) -> Iterator[RunDir]:
    """The run, locked, with the given settings laid over the recorded ones. A `--part` takes its
    own locks later, so that other parts can work beside it."""
    if root.is_http:
        raise UsageError(f"can't write to {root}; give a folder or an s3:// path as the run")
    forget_listings()
    given = {name: value for layer in overrides for name, value in layer.items()}
    if not is_run(root):
        check_free(root) if create else RunDir.existing(root)
        Settings.build(*overrides)
    absent = [folder for folder in (root / "work", root) if root.is_local and not folder.info()]
    copies = (root / "work/inputs").names()
    with ExitStack() as stack:
        if given.get("part"):
            locks.outwait_killed_parts(root)
        else:
            stack.enter_context(locks.whole_run(root))
        run = RunDir(root) if create else RunDir.existing(root)
        run.warn_of_losses()
        before, _open_runs[run] = run.settings, stack
        lay_over(run, given, overrides)
        try:
            yield run
        except UsageError:
            if not given.get("part"):
                take_back(run, before, absent, copies)
            raise


def hold_while_open(run: RunDir, lock: AbstractContextManager[None]) -> None:
    _open_runs[run].enter_context(lock)


def lay_over(run: RunDir, given: dict[str, Any], overrides: Sequence[Mapping[str, Any]]) -> None:
    """Gives the run this command's settings, and notes whether the user has set the precision."""
    recorded = run.settings.flat()
    chooser: Chooser | None = run.precision_chooser or presumed_chooser(run)
    if given.get("fast", recorded["fast"]) != recorded["fast"]:  # --fast chooses these anew.
        recorded["image_size"] = None
        if chooser != "user":
            recorded["precision"], chooser = AUTO, None
    run.settings = Settings.build(recorded, *overrides)
    if given.get("precision", AUTO) != AUTO:
        chooser = "user"
    elif chooser != "user":  # A recipe's "auto" must not undo a choice that work is stored in.
        run.settings = run.settings.changed(precision=recorded["precision"])
    run.precision_chooser = None if run.settings.running.precision == AUTO else chooser


def presumed_chooser(run: RunDir) -> Chooser:
    """Earlier releases kept no note. A machine chose only for a pass, and int8 only for --fast."""
    running = run.settings.running
    used = [of.settings.get("precision") for of in (run.captions, run.scores) if of]
    if running.precision not in used or (running.precision == "int8" and not running.fast):
        return "user"
    return "trial" if run.is_trial else "job"


def take_back(run: RunDir, before: Settings, absent: list[Location], copies: set[str]) -> None:
    """The command began with the settings `before`, without the folders `absent`, and with those
    `copies` of datasets. Model work is too dear to give up, so its settings stay on record."""
    if run.has_new_tables:
        rules = before.selecting.flat()
        run.settings = run.settings.changed(**rules)
        run.save()
        return
    run.files.undo()
    for name in (run.work / "inputs").names() - copies:
        (run.work / "inputs" / name).remove()
    if run.work in absent and not run.exists:
        shutil.rmtree(run.work.url, ignore_errors=True)
        if run.root in absent:
            with suppress(OSError):
                os.rmdir(run.root.url)
