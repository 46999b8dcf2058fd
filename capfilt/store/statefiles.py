"""The few files that nothing could make again, such as the settings. Each has a spare copy."""

import json
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from capfilt.io.damage import parsed
from capfilt.io.storage import Location

T = TypeVar("T")

SPARE = "spare"

log = logging.getLogger("capfilt")


class StateFiles:
    def __init__(self, work: Location) -> None:
        self.work = work
        self.damaged: set[Location] = set()
        """Those for which the spare has stood in."""
        self._replaced: dict[Location, bytes | None] = {}

    def read(self, name: str, parse: Callable[[Any], T]) -> T | None:
        """None if neither copy can be read."""
        if (value := parsed(file := self.work / name, parse)) is not None:
            return value
        value = parsed(self.work / SPARE / name, parse)
        if value is not None and file not in self.damaged:
            log.warning("%s is damaged or missing, so its spare copy is used", file)
            self.damaged.add(file)
        return value

    def write(self, name: str, value: Any, indent: int | None = None) -> None:
        """Also mends a damaged copy. One that is right already is not touched."""
        data = json.dumps(value, indent=indent).encode() + b"\n"
        for file in (self.work / SPARE / name, self.work / name):
            before = file.read_bytes() if file.info() else None
            if before != data:
                self._replaced.setdefault(file, before)
                file.write_bytes(data)

    def keep(self, name: str) -> None:
        """What has been written under this name is not to be undone."""
        for file in (self.work / SPARE / name, self.work / name):
            self._replaced.pop(file, None)

    def undo(self) -> None:
        """Put back all that this command has replaced, the latest first."""
        while self._replaced:
            file, before = self._replaced.popitem()
            file.remove() if before is None else file.write_bytes(before)
