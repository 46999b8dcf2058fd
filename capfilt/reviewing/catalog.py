"""A run's decisions as they are at this moment, with the latest corrections laid over them.

Nothing here locks the run, so `select` and `export` can work beside it.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from capfilt.errors import UsageError
from capfilt.io.storage import FileInfo, Location, forget_listings
from capfilt.io.tables import iterate_rows, read_table
from capfilt.records import Shard, fingerprint
from capfilt.rules.apply_corrections import Row
from capfilt.rules.corrected import corrected
from capfilt.rules.corrections import Correction, Corrections
from capfilt.settings.layout import DECISIONS, PLAN, STATE
from capfilt.store.audit import AUDIT, Audit, Mark, Pair, read_audit
from capfilt.store.corrections import CORRECTIONS, read_corrections
from capfilt.store.run import Run
from capfilt.store.state import existing_run

T = TypeVar("T")

TABLES_HELD, ANSWERS_HELD = 4, 12


class Outdated(UsageError):
    """The page asks for something that the run no longer has."""


class Said(NamedTuple):
    """What a person has said of one shard's pictures."""

    corrections: tuple[Correction, ...]
    marks: tuple[Mark, ...]


@lru_cache(TABLES_HELD)
def stored(file: FileInfo) -> pa.Table:
    return read_table(file.location)[0]


@lru_cache(TABLES_HELD)
def with_corrections(file: FileInfo, lines: tuple[Correction, ...], policy: str) -> pa.Table:
    return corrected(stored(file), Corrections(lines), policy)


def shortened(checksums: list[str]) -> NDArray[np.uint32]:
    return np.frombuffer(bytes.fromhex("".join(checksum[:8] for checksum in checksums)), np.uint32)


class Sheet:
    """One version of one shard's decisions. It remembers answers about them, not the table."""

    def __init__(self, shard: Shard, file: FileInfo) -> None:
        self.shard, self.file = shard, file
        self.answers: dict[Hashable, Any] = {}
        self.lock = threading.Lock()

    @cached_property
    def pictures(self) -> NDArray[np.uint32]:
        """Four bytes for each: enough to tell which corrections can't concern this shard."""
        return np.unique(
            shortened(pc.unique(stored(self.file)["checksum"]).drop_null().to_pylist())
        )


@dataclass(frozen=True)
class Snapshot:
    run: Run
    sheets: dict[int, Sheet]
    """By the shard's index, in order."""
    corrections: Corrections
    audit: Audit

    @property
    def version(self) -> str:
        """Changes with the decisions."""
        return fingerprint([(index, sheet.file.version) for index, sheet in self.sheets.items()])

    @property
    def corrected_pictures(self) -> int:
        samples = {(line.checksum, line.key) for line in self.corrections.lines}
        return len({checksum for checksum, key in samples if self.corrections.of(checksum, key)})

    def sheet(self, index: int) -> Sheet:
        if index not in self.sheets:
            raise Outdated("that shard is no longer in the run; reload the page")
        return self.sheets[index]

    def sheet_named(self, name: str) -> Sheet | None:
        return next((sheet for sheet in self.sheets.values() if sheet.shard.name == name), None)

    def table(self, sheet: Sheet) -> pa.Table:
        policy = self.run.settings.selecting.policy
        return with_corrections(sheet.file, self.said(sheet).corrections, policy)

    def rows(self, sheet: Sheet, position: int, checksum: str) -> list[Row]:
        """One sample's. The checksum makes sure that it is the picture that the page shows."""
        table = self.table(sheet)
        rows = list(iterate_rows(table.filter(table["position"].to_numpy() == position)))
        if not rows or rows[0]["checksum"] != checksum:
            raise Outdated("that picture is no longer in the run; reload the page")
        return rows

    def marks(self, sheet: Sheet) -> dict[Pair, Mark]:
        return {mark.pair: mark for mark in self.said(sheet).marks}

    def said(self, sheet: Sheet) -> Said:
        checksums, short = self._spoken_of
        if not checksums or not len(held := sheet.pictures):
            return Said((), ())
        is_here = held[np.searchsorted(held, short) % len(held)] == short
        here = [checksums[number] for number in np.flatnonzero(is_here)]
        return Said(
            tuple(line for each in here for line in self.corrections.by_picture.get(each, ())),
            tuple(mark for each in here for mark in self._marks_by_picture.get(each, ())),
        )

    def answer(self, sheet: Sheet, question: Hashable, work_out: Callable[[pa.Table], T]) -> T:
        """A shard is read again only if a correction or mark of its own has come since."""
        key = question, self.said(sheet), self.run.settings.selecting.policy
        with sheet.lock:
            if key not in sheet.answers:
                if len(sheet.answers) >= ANSWERS_HELD:
                    del sheet.answers[next(iter(sheet.answers))]
                sheet.answers[key] = work_out(self.table(sheet))
            sheet.answers[key] = sheet.answers.pop(key)  # The least used goes first.
            return sheet.answers[key]

    @cached_property
    def _marks_by_picture(self) -> dict[str, list[Mark]]:
        marks: dict[str, list[Mark]] = {}
        for mark in self.audit.marks.values():
            marks.setdefault(mark.checksum, []).append(mark)
        return marks

    @cached_property
    def _spoken_of(self) -> tuple[list[str], NDArray[np.uint32]]:
        checksums = sorted({*self.corrections.by_picture, *self._marks_by_picture})
        return checksums, shortened(checksums)


class Catalog:
    def __init__(self, root: Location) -> None:
        self.root, self._lock = root, threading.Lock()
        self._seen: dict[str, tuple[object, Any]] = {}
        self._sheets: dict[tuple[Shard, FileInfo], Sheet] = {}
        self.latest = self.now()
        if not self.latest.sheets:
            raise UsageError(f"{root} has no decisions yet; run `capfilt run` or `select` first")

    def now(self) -> Snapshot:
        """Looks at what has changed, and reads that again."""
        root = self.root
        with self._lock:
            forget_listings()
            state = [root / "work" / STATE, root / "work" / PLAN]
            run = self._unless_unchanged("run", state, existing_run)
            files = (root / DECISIONS).children()
            found = [(s, file) for s in run.shards if (file := files.get(f"{s.stem}.parquet"))]
            self._sheets = {key: self._sheets.get(key) or Sheet(*key) for key in found}
            self.latest = Snapshot(
                run,
                {sheet.shard.index: sheet for sheet in self._sheets.values()},
                self._unless_unchanged("corrections", [root / CORRECTIONS], read_corrections),
                self._unless_unchanged("audit", [root / AUDIT], read_audit),
            )
            return self.latest

    def forget_files(self) -> None:
        """After a write of our own: a coarse time stamp may not show it."""
        with self._lock:
            self._seen.pop("corrections", None)
            self._seen.pop("audit", None)

    def _unless_unchanged(
        self, name: str, files: list[Location], read: Callable[[Location], T]
    ) -> T:
        versions = [file.info() for file in files]
        if name not in self._seen or self._seen[name][0] != versions:
            self._seen[name] = versions, read(self.root)
        return self._seen[name][1]
