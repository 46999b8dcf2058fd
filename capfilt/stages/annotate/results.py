"""Writes and recalls one shard's table of captions, of scores, or of trusted texts."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from capfilt.backends.base import MARGIN
from capfilt.formats.fields import numeric_fields
from capfilt.formats.reading import read_shard
from capfilt.io.prefetch import Decoded
from capfilt.io.storage import Location
from capfilt.records import Sample, Shard, Text
from capfilt.rundir.damage import DamagedFile, report_damage
from capfilt.rundir.passes import Pass
from capfilt.rundir.state import RunDir
from capfilt.rundir.tables import (
    RowWriter,
    added_numbers,
    annotations_with,
    iterate_rows,
    read_table,
    write_rows,
)

NO_TEXT = "no text"

log = logging.getLogger("capfilt")


class Results:
    """One pass's texts for a shard's images: recalled from its tables, or newly made."""

    def __init__(self, shard: Shard, tables: Sequence[Location]) -> None:
        # In a tar or table the position seeded the captions, and keys may repeat. A folder's
        # keys are unique, and its positions shift whenever a picture is removed.
        self._by_key = shard.layout == "files"
        self._texts: dict[tuple[int | str, str | None], tuple[list[Text], str | None]] = {}
        for location in tables:
            try:
                table = read_table(location)[0]
            except DamagedFile:
                report_damage(location)
                continue
            names = [MARGIN, *added_numbers(table)]
            usable = (r for r in iterate_rows(table) if r["source"] or r["problem"] == NO_TEXT)
            for identity, group in groupby(
                usable, lambda r: self._identify(r["position"], r["key"], r["checksum"])
            ):
                rows = list(group)
                texts = [as_text(row, names) for row in rows if row["source"]]
                self._texts[identity] = texts, rows[0].get("context")

    def __contains__(self, image: Decoded) -> bool:
        return self._identity(image) in self._texts

    def __getitem__(self, image: Decoded) -> list[Text]:
        return self._texts.get(self._identity(image), ([], None))[0]

    def context(self, image: Decoded) -> str | None:
        """What its captions were made from, beside the image."""
        return self._texts[self._identity(image)][1]

    def put(self, image: Decoded, texts: list[Text], context: str | None = None) -> None:
        self._texts[self._identity(image)] = texts, context

    def pop(self, image: Decoded) -> tuple[list[Text], str | None]:
        return self._texts.pop(self._identity(image), ([], None))

    def _identity(self, image: Decoded) -> tuple[int | str, str | None]:
        return self._identify(image.sample.position, image.sample.key, image.checksum)

    def _identify(
        self, position: int, key: str, checksum: str | None
    ) -> tuple[int | str, str | None]:
        return key if self._by_key else position, checksum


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
    def table(self, of: Pass, replaces: Sequence[Location] = ()) -> Iterator[RowWriter]:
        target, started = self.run.table(of, self.shard), time.monotonic()
        numbers = self.run.score_names if of.kind == "scores" else of.columns
        with write_rows(target, annotations_with(numbers), write_page_checksum=True) as rows:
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


def as_text(row: dict[str, Any], numbers: Sequence[str]) -> Text:
    known = {name: row[name] for name in numbers if row[name] is not None}
    return Text(row["source"], row["text"], known, row["problem"])


def add_rows(
    rows: RowWriter, image: Decoded, texts: Sequence[Text], context: str | None = None
) -> None:
    sample = image.sample
    shared = {
        "position": sample.position,
        "key": sample.key,
        "checksum": image.checksum,
        "width": image.width,
        "height": image.height,
        "context": context,
    }
    if sample.problem or not texts:
        rows.add(shared | {"problem": sample.problem or NO_TEXT})
        return
    for index, text in enumerate(texts):
        fields = numeric_fields(sample, index) if MARGIN in text.numbers else {}
        own = {"source": text.source, "text": text.text, "problem": text.problem, "fields": fields}
        rows.add(shared | own | text.numbers, len(text.text))
