"""Tells the links through which a downloaded dataset could publish a user's private files."""

import os
from collections.abc import Iterable
from pathlib import Path

from capfilt.io.storage import FileInfo, Location
from capfilt.readers.finding.kinds import is_picture
from capfilt.readers.grouping import prefixes


def leading_outside(files: list[FileInfo], roots: Iterable[Location]) -> set[FileInfo]:
    """Find those of the linked `files`, other than pictures, that lie in none of the `roots`.

    A folder that was made of links, as by `cp -rs`, is no danger: there a sidecar leads to the file
    beside the one that its picture leads to.
    """
    if not (links := {info: real(info.location) for info in files}):
        return set()
    folders = [real(root) for root in roots]
    pictures = (target for info, target in links.items() if is_picture(info))
    owners = {str(name) for target in pictures for name in (target, target.with_suffix(""))}
    return {
        info
        for info, target in links.items()
        if not is_picture(info)
        and not any(map(target.is_relative_to, folders))
        and owners.isdisjoint(prefixes(str(target)))
        and not is_in_hub_cache(real(info.location.parent), target)
    }


def real(location: Location) -> Path:
    return Path(os.path.realpath(location.url))


def is_in_hub_cache(folder: Path, target: Path) -> bool:
    """The Hub's cache keeps a repository's files in `blobs`, and links to them from `snapshots`."""
    blobs = next((parent for parent in target.parents if parent.name == "blobs"), None)
    return bool(blobs and folder.is_relative_to(blobs.parent) and "snapshots" in folder.parts)
