"""Keeps count of what an input holds and a run does not read."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Kind(NamedTuple):
    name: str
    why: str


HIDDEN = Kind("hidden files and folders", "they are a file manager's or a system's")
OF_A_RUN = Kind("run directories", "capfilt wrote them")
NO_FILE = Kind("pipes, sockets and devices", "they are no files")
EXCLUDED = Kind("excluded files", "--exclude matches them")
COMPANION = Kind("tables beside shards", "they describe the shards")
SERVING = Kind("masks and thumbnails", "they serve other pictures; a manifest can list them")
BESIDE_OTHER_DATA = Kind("zips and Arrow files", "they may be backups; name them to have them read")
LINKED_OUTSIDE = Kind("links", "they lead to files outside the input")
UNUSED = "they belong to no sample"
# A user may have expected these to be read.
SURPRISING = (SERVING.why, BESIDE_OTHER_DATA.why, LINKED_OUTSIDE.why)


@dataclass
class LeftOut:
    paths: dict[Kind, dict[str, None]] = field(default_factory=dict)
    """The paths of files and folders, in the order in which they were met."""

    def add(self, kind: Kind, *paths: str) -> None:
        if paths:
            self.paths.setdefault(kind, {}).update(dict.fromkeys(paths))

    def __contains__(self, path: str) -> bool:
        return any(path in paths for paths in self.paths.values())
