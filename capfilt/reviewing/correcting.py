"""Writes what a person does on the page to the corrections file, and takes it back."""

import threading
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from capfilt.errors import UsageError
from capfilt.reviewing.browsing import Json, Place, described, is_usable
from capfilt.reviewing.catalog import Catalog
from capfilt.reviewing.queries import Query
from capfilt.rules.apply_corrections import is_spare_copy
from capfilt.rules.corrections import Correction, wording
from capfilt.store.corrections import add_corrections


class Step(NamedTuple):
    place: Place
    undoing: list[Correction]
    """The lines that put the sample back as it was."""
    lines_before: int = 0
    """How many the file had then."""


class Corrector:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self._lock = catalog, threading.Lock()
        self._steps: list[Step] = []
        self._added: set[int] = set()
        """The numbers of the lines that the page has added."""

    def correct(self, place: Place, checksum: str, said: dict[str, Any]) -> Json:
        """`said` has a correction's action, and its texts. Returns the sample as it now is."""
        with self._lock:
            now = self.catalog.now()
            rows = now.rows(now.sheet(place.shard), place.position, checksum)
            if not is_usable(rows):
                raise UsageError(f"this sample can't be used: {rows[0]['reason']}")
            key, about = rows[0]["key"], wording(said["replaces"] or said["text"])
            source = next(
                (r["source"] for r in rows if about and wording(r["text"]) == about), None
            )
            try:
                line = Correction(
                    checksum, **said, source=source, key=key, time=datetime.now(UTC).isoformat()
                )
            except ValueError as error:
                raise UsageError(str(error)) from None
            # Copies share their corrections, so this would drop the one that the rules keep.
            if line.action == "drop" and is_spare_copy(rows):
                self._steps.append(Step(place, []))
                return self._add(place, [])
            standing = [replace(earlier, key=key) for earlier in now.corrections.of(checksum, key)]
            sample = self._add(place, [line])
            self._steps.append(
                Step(
                    place,
                    [Correction(checksum, "undo", key=key), *standing],
                    len(now.corrections.lines),
                )
            )
            return sample

    def undo(self) -> Json:
        with self._lock:
            if not self._steps:
                raise UsageError("there is nothing to undo; R takes back a picture's corrections")
            place, undoing, lines_before = self._steps[-1]
            # What has come from elsewhere since, such as an edited sidecar, is not undone.
            since = list(enumerate(self.catalog.now().corrections.lines))[lines_before:]
            pictures = {line.checksum for line in undoing}
            others = [
                line for n, line in since if n not in self._added and line.checksum in pictures
            ]
            sample = self._add(place, [*undoing, *others])
            self._steps.pop()
            return sample

    def _add(self, place: Place, lines: list[Correction]) -> Json:
        add_corrections(self.catalog.root, lines)
        self.catalog.forget_files()
        now = self.catalog.now()
        count = len(now.corrections.lines)
        self._added.update(range(count - len(lines), count))
        return described(now, now.sheet(place.shard), [place.position], Query())[0]
