"""Writes and recalls one shard's table of captions, of scores, or of trusted texts."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

from capfilt.formats.fields import numeric_fields
from capfilt.formats.reading import read_shard
from capfilt.io.prefetch import Decoded
from capfilt.io.storage import Location
from capfilt.records import Sample, Shard
from capfilt.rundir.state import Pass, RunDir
from capfilt.rundir.tables import ANNOTATIONS, RowWriter, iterate_rows, read_table, write_rows

NO_TEXT = "no text"
SCORES = ("margin", "likelihood", "itc")

log = logging.getLogger("capfilt")


class Annotation(NamedTuple):
    source: str
    text: str
    margin: float | None = None
    likelihood: float | None = None
    itc: float | None = None


class Results:
    """One pass's texts for a shard's images: recalled from its tables, or newly made."""

    def __init__(self, shard: Shard, tables: Sequence[Location]) -> None:
        # In a tar or table the position seeded the captions, and keys may repeat. A folder's
        # keys are unique, and its positions shift whenever a picture is removed.
        self._by_key = shard.layout == "files"
        self._texts: dict[tuple[int | str, str | None], list[Annotation]] = {}
        for location in tables:
            rows = iterate_rows(read_table(location)[0])
            usable = (row for row in rows if row["problem"] in (None, NO_TEXT))
            for identity, own in groupby(
                usable, lambda r: self._identify(r["position"], r["key"], r["checksum"])
            ):
                self._texts[identity] = [
                    Annotation(r["source"], r["text"], *map(r.get, SCORES))
                    for r in own
                    if r["source"]
                ]

    def __contains__(self, image: Decoded) -> bool:
        return self._identity(image) in self._texts

    def __getitem__(self, image: Decoded) -> list[Annotation]:
        return self._texts.get(self._identity(image), [])

    def __setitem__(self, image: Decoded, texts: list[Annotation]) -> None:
        self._texts[self._identity(image)] = texts

    def pop(self, image: Decoded) -> list[Annotation]:
        return self._texts.pop(self._identity(image), [])

    def _identity(self, image: Decoded) -> tuple[int | str, str | None]:
        return self._identify(image.sample.position, image.sample.key, image.checksum)

    def _identify(
        self, position: int, key: str, checksum: str | None
    ) -> tuple[int | str, str | None]:
        return key if self._by_key else position, checksum


class ShardReading:
    """A shard's samples, and the notes on reading them that go with each table."""

    def __init__(self, run: RunDir, shard: Shard, of: Pass) -> None:
        self.run, self.shard, self.settings = run, shard, of.reading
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
        with write_rows(target, ANNOTATIONS) as rows:
            yield rows
            notes = {
                "samples": f"{self.count}",
                "recalled": f"{self.recalled}",
                "seconds": f"{time.monotonic() - started:.4f}",
            }
            rows.annotate(notes | ({"salvaged": self.damage[0]} if self.damage else {}))
        for earlier in replaces:
            if earlier != target:
                earlier.remove()


def add_rows(rows: RowWriter, image: Decoded, annotations: Sequence[Annotation]) -> None:
    sample = image.sample
    shared = {
        "position": sample.position,
        "key": sample.key,
        "checksum": image.checksum,
        "width": image.width,
        "height": image.height,
    }
    if sample.problem or not annotations:
        rows.add(shared | {"problem": sample.problem or NO_TEXT})
    else:
        for index, annotation in enumerate(annotations):
            fields = {} if annotation.margin is None else numeric_fields(sample, index)
            rows.add(shared | annotation._asdict() | {"fields": fields}, len(annotation.text))
