"""Writes and recalls one shard's table of captions, of scores, or of trusted texts."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import pyarrow as pa

from capfilt.backends.base import MARGIN
from capfilt.io.damage import DamagedFile, report_damage
from capfilt.io.prefetch import Decoded
from capfilt.io.storage import Location
from capfilt.io.tables import RowWriter, iterate_rows, read_table, write_rows
from capfilt.pipeline.annotate.item import Item, Stored
from capfilt.readers.fields import numeric_fields
from capfilt.readers.reading import read_shard
from capfilt.records import Sample, Shard, Text
from capfilt.rules.columns import (
    CAPTIONS,
    LACKS,
    ORIGINAL,
    PICTURES,
    SCORES,
    added_numbers,
    annotations_with,
)
from capfilt.store.passes import Pass
from capfilt.store.state import RunDir

NO_TEXT = "no text"

log = logging.getLogger("capfilt")


Row = dict[str, Any]


class Results:
    """What one pass's earlier tables have for a shard's images."""

    def __init__(self, shard: Shard, tables: Sequence[Location]) -> None:
        # In a tar or table the position seeded the captions, and keys may repeat. A folder's
        # keys are unique, and its positions shift whenever a picture is removed.
        self._by_key = shard.layout == "files"
        self._stored: dict[tuple[int | str, str | None], Stored] = {}
        for table in readable(tables):
            names = [MARGIN, *added_numbers(table)]
            usable = (r for r in iterate_rows(table) if r["source"] or r["problem"] == NO_TEXT)
            for identity, group in groupby(
                usable, lambda r: self._identify(r["position"], r["key"], r["checksum"])
            ):
                rows = list(group)
                texts = [as_text(row, names) for row in rows if row["source"]]
                self._stored[identity] = Stored(texts, rows[0].get("context"), rows[0].get(LACKS))
        self.has_gaps = any(stored.lacks for stored in self._stored.values())

    def pop(self, image: Decoded) -> Stored | None:
        sample = image.sample
        stored = self._stored.pop(self._identify(sample.position, sample.key, image.checksum), None)
        return None if sample.problem else stored

    def _identify(
        self, position: int, key: str, checksum: str | None
    ) -> tuple[int | str, str | None]:
        return key if self._by_key else position, checksum


def readable(tables: Sequence[Location]) -> Iterator[pa.Table]:
    for location in tables:
        try:
            yield read_table(location)[0]
        except DamagedFile:
            report_damage(location)


class ShardReading:
    """A shard's samples, and the notes on reading them that go with each table."""

    def __init__(self, run: RunDir, shard: Shard, of: Pass, workers: int = 1) -> None:
        """`workers` are at work on this pass at once, in all parts of the job."""
        self.run, self.shard, self.settings, self.workers = run, shard, of.reading, workers
        self.count = 0
        self.recalled = 0
        """Samples whose results were stored already, and so took no model time."""
        self.damage: list[str] = []

    def __iter__(self) -> Iterator[Sample]:
        for sample in read_shard(
            self.run.with_entries(self.shard), self.settings, self.damage.append
        ):
            self.count += 1
            yield sample
        for cause in self.damage:
            log.warning("salvaged %d samples of %s (%s)", self.count, self.shard.name, cause)

    @contextmanager
    def table(
        self, of: Pass, replaces: Sequence[Location] = (), described: pa.Schema | None = None
    ) -> Iterator[RowWriter]:
        """An image pass has `described` for its columns."""
        target, started = self.run.table(of, self.shard), time.monotonic()
        numbers = self.run.score_names if of.kind == "scores" else of.columns
        schema = pa.schema([*PICTURES, *described]) if described else annotations_with(numbers)
        with write_rows(target, schema, write_page_checksum=True) as rows:
            yield rows
            notes = {
                "samples": f"{self.count}",
                "recalled": f"{self.recalled}",
                "workers": f"{self.workers}",
                "seconds": f"{time.monotonic() - started:.4f}",
            }
            rows.annotate(notes | ({"salvaged": self.damage[0]} if self.damage else {}))
        for earlier in replaces:
            if earlier != target:
                earlier.remove()


def as_text(row: Row, numbers: Sequence[str]) -> Text:
    known = {name: row[name] for name in numbers if row[name] is not None}
    return Text(row["source"], row["text"], known, row["problem"])


def caption_rows(item: Item) -> list[Row]:
    lacks = CAPTIONS if item.captions is None else None
    return rows_of(item.image, item.captions or [], {"context": item.context, LACKS: lacks})


def score_rows(item: Item, has_captioner: bool) -> list[Row]:
    lacks = CAPTIONS if has_captioner and item.captions is None else None
    shared = {LACKS: SCORES if item.unscored else lacks}
    rows = rows_of(item.image, item.texts(), shared)
    if not item.image.sample.problem:
        for index, row in enumerate(rows):
            row["fields"] = numeric_fields(item.image.sample, index)
        for row, original in zip(rows, item.image.sample.originals, strict=False):
            row[ORIGINAL] = original
    return rows


def rows_of(image: Decoded, texts: Sequence[Text], shared: Row | None = None) -> list[Row]:
    """One for each text, or else one that says why there is none."""
    sample = image.sample
    named = {
        "position": sample.position,
        "key": sample.key,
        "checksum": image.checksum,
        "width": image.width,
        "height": image.height,
    }
    if sample.problem:
        return [named | {"problem": sample.problem}]
    own = [{"source": t.source, "text": t.text, "problem": t.problem} | t.numbers for t in texts]
    return [named | (shared or {}) | row for row in own or [{"problem": NO_TEXT}]]


def add_rows(table: RowWriter, rows: Iterable[Row]) -> None:
    for row in rows:
        table.add(row, len(row.get("text", "")))
