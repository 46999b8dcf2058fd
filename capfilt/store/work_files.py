"""The small JSON files in RUN/work: the run's state, and its receipts."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from capfilt.io.damage import UNREADABLE
from capfilt.io.storage import Location
from capfilt.records import fingerprint

T = TypeVar("T")

SPARE = "spare"

log = logging.getLogger("capfilt")


class WorkFiles:
    """Files are named by their paths within RUN/work."""

    def __init__(self, work: Location) -> None:
        self.work = work
        self.unsaved: dict[str, bytes] = {}
        """What an upgrade has made. It is read in place of the disk, so reading writes nothing."""
        self.damaged: set[Location] = set()
        """The files whose spare copies had to be used."""
        self._replaced: dict[Location, bytes | None] | None = None
        """Since `begin`: each written file's earlier bytes, or None if it is new."""

    def names(self, folder: str) -> set[str]:
        paths = (name.rpartition("/") for name in self.unsaved)
        return (self.work / folder).names() | {name for at, _, name in paths if at == folder}

    def read(self, name: str, parse: Callable[[Any], T]) -> T | None:
        """Return what `parse` makes of the file, or None if that is missing or damaged."""
        with suppress(*UNREADABLE):
            return parse(json.loads(self.unsaved.get(name) or (self.work / name).read_bytes()))
        return None

    def write(self, name: str, data: bytes) -> None:
        file = self.work / name
        if self._replaced is not None:
            before = file.read_bytes() if file.info() else None
            if before == data:
                return
            self._replaced.setdefault(file, before)
        file.write_bytes(data)

    def read_with_spare(self, name: str, parse: Callable[[Any], T]) -> T | None:
        """For the few files that nothing could make again, such as the settings."""
        if (value := self.read(name, parse)) is not None:
            return value
        value, file = self.read(f"{SPARE}/{name}", parse), self.work / name
        if value is not None and file not in self.damaged:
            log.warning("%s is damaged or missing, so its spare copy is used", file)
            self.damaged.add(file)
        return value

    def write_with_spare(self, name: str, data: bytes) -> None:
        self.write(f"{SPARE}/{name}", data)
        self.write(name, data)

    def begin(self) -> None:
        """From now on, writes can be undone. One that would change nothing is skipped."""
        self._replaced = {}

    def commit(self) -> None:
        self._replaced = None

    def undo(self) -> None:
        """Put back all that has been replaced since `begin`, the latest first."""
        for file, before in reversed((self._replaced or {}).items()):
            file.remove() if before is None else file.write_bytes(before)
        self._replaced = None


def as_json(value: Any, indent: int | None = None) -> bytes:
    return json.dumps(value, indent=indent).encode() + b"\n"


def sealed(value: Any) -> bytes:
    """JSON with a hash of itself, so that a garbled receipt is never believed."""
    return as_json({"seal": fingerprint(value), "value": value})


def unsealed(stored: dict[str, Any]) -> Any:
    if stored["seal"] != fingerprint(stored["value"]):
        raise ValueError("the seal is broken")
    return stored["value"]
