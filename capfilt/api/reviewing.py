"""The page on which a person goes through a run."""

import os

from capfilt.io.storage import Location
from capfilt.pipeline.sidecars import take_in_unless_busy
from capfilt.reviewing.server import DEFAULT_PORT, Review
from capfilt.settings.group import PathLike


def review(run_dir: PathLike, *, port: int = DEFAULT_PORT) -> Review:
    """Serve the review page on loopback, and return at once. Port 0 is any that is free.

    Open the result's `url`. It is served until `close()`, or the end of a `with` block.
    """
    take_in_unless_busy(root := Location.of(run_dir))
    return Review(root, os.fspath(run_dir), port)
