"""How a command takes up a run directory, and leaves it as it was if the command is refused."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from capfilt.errors import UsageError
from capfilt.io.storage import Location, forget_listings
from capfilt.rundir import locks
from capfilt.rundir.ownership import check_free
from capfilt.rundir.recorded import is_run
from capfilt.rundir.state import RunDir
from capfilt.settings.group import AUTO
from capfilt.settings.run import Settings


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
    with nullcontext() if given.get("part") else locks.whole_run(root):
        run = RunDir(root) if create else RunDir.existing(root)
        run.warn_of_losses()
        before = run.settings
        recorded = before.flat()
        if given.get("fast", before.running.fast) != before.running.fast:
            recorded |= {"precision": AUTO, "image_size": None}  # --fast chooses them anew.
        run.settings = Settings.build(recorded, *overrides)
        try:
            yield run
        except UsageError:
            if not given.get("part"):
                take_back(run, before, absent, copies)
            raise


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
