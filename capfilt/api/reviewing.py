"""The page on which a person goes through a run."""

import logging
import os
from contextlib import suppress

from capfilt.errors import UsageError
from capfilt.io.storage import Location
from capfilt.pipeline.edits.step import UnclearEdits, take_in_edits
from capfilt.reviewing.server import DEFAULT_PORT, Review
from capfilt.settings.group import PathLike
from capfilt.store.opening import open_run

log = logging.getLogger("capfilt")


def review(run_dir: PathLike, *, port: int = DEFAULT_PORT) -> Review:
    """Serve the review page on loopback, and return at once. Port 0 is any that is free.

    Open the result's `url`. It is served until `close()`, or the end of a `with` block.
    """
    root = Location.of(run_dir)
    if (root / "folder").names():
        # A command that holds the run takes the edits in itself, and a run may be read-only.
        with suppress(UsageError, PermissionError), open_run(root, create=False) as opened:
            run = opened.save(opened.recorded)
            opened.commit()
            try:
                take_in_edits(run)
            except UnclearEdits as unclear:
                log.warning("%s", unclear)
    return Review(root, os.fspath(run_dir), port)
