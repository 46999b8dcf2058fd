"""Relates a change in RUN/folder to the corrections that were made since the folder was written."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from posixpath import join

from capfilt.io.storage import Location
from capfilt.pipeline.edits.pairs import Pair
from capfilt.readers.folder import METADATA
from capfilt.rules.apply_corrections import NetEffect
from capfilt.rules.corrections import Correction, wording
from capfilt.rules.reasons import DROPPED
from capfilt.store.corrections import CORRECTIONS, read_corrections
from capfilt.store.run import Run
from capfilt.writers.folder import sidecar_name

log = logging.getLogger("capfilt")


class History:
    def __init__(self, run: Run, lines_seen: int) -> None:
        self.folder, self.corrections = run.root / "folder", read_corrections(run.root)
        # When each unseen line was said, at the latest: a line without a time is no later than the
        # next one that has one, or than the file. Lines may be equal, so they go by identity.
        self._said_by: dict[int, float] = {}
        latest = modified(run.root / CORRECTIONS) or float("inf")
        for line in reversed(self.corrections.lines[lines_seen:]):
            if line.time:
                latest = min(latest, datetime.fromisoformat(line.time).timestamp())
            self._said_by[id(line)] = latest

    def present_text(self, pair: Pair) -> str:
        """The pair's text as the corrections now have it. The review page may have edited it."""
        lines, text = self.corrections.of(*pair.sample), pair.written.text
        if wording(text) not in NetEffect(lines).kept:
            for line in lines:
                if line.action == "write" or wording(line.replaces) == wording(text):
                    text = line.text or text
        return text

    def overruling(self, pair: Pair, old: str) -> Iterator[Correction]:
        """The line for an edit in the folder comes last, and later lines win. So yield again what
        a person said of that text after the edit, and any drop, which no edit takes back."""
        (checksum, key, _), new = pair.sample, pair.new_text
        lines = self.corrections.of(*pair.sample)
        name = sidecar_name(pair.place) if pair.seen_sidecar else join(pair.split, METADATA)
        file = self.folder / name
        edited_at = modified(file) if lines else 0
        later = [
            line
            for line in lines
            if line.key in (None, key) and self._said_by.get(id(line), -1) >= edited_at
        ]
        if old != pair.written.text and any(line.text == old for line in later):
            log.warning("%s was edited before a later correction, which stands", file)
            yield Correction(checksum, "edit", old, new, pair.written.source, key)
            new = old
        yield from (line for line in later if line.action == "choose")
        standing = NetEffect(lines)
        if standing.dropped.get(wording(old)) == DROPPED:
            yield Correction(checksum, "drop", new, key=key)
        if standing.picture == "drop":
            yield Correction(checksum, "drop", key=key)


def modified(file: Location) -> float:
    """When it was last changed, or 0 if that is not known."""
    with suppress(OSError):
        return os.path.getmtime(file.url) if file.is_local else 0
    return 0
