"""Writes and recalls one shard's table of captions, of scores, or of trusted texts."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from capfilt.formats.reading import read_shard
from capfilt.inference.prefetch import Decoded
from capfilt.records import Sample, Shard
from capfilt.rundir import Pass, RunDir
from capfilt.storage import Location
from capfilt.tables import ANNOTATIONS, RowWriter, iterate_rows, read_table, write_rows

NO_TEXT = "no text"

log = logging.getLogger("capfilt")


class Annotation(NamedTuple):
    source: str | None
    text: str | None
    margin: float | None = None


# A result holds for these very bytes at this very position, which seeded its captions.
Recalled = dict[tuple[int, str | None], list[Annotation]]


def recall(tables: Sequence[Location]) -> Recalled:
    recalled: Recalled = {}
    for location in tables:
        own: Recalled = {}
        for row in iterate_rows(read_table(location)[0]):
            if row["problem"] in (None, NO_TEXT):
                texts = own.setdefault((row["position"], row["checksum"]), [])
                if row["source"]:
                    texts.append(Annotation(row["source"], row["text"], row["margin"]))
        recalled |= own
    return recalled


class ShardReading:
    """A shard's samples, and the notes on reading them that go with each table."""

    def __init__(self, run: RunDir, shard: Shard, of: Pass) -> None:
        self.run, self.shard, self.settings = run, shard, of.reading
        self.started, self.count = time.monotonic(), 0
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
        target = self.run.table(of, self.shard)
        with write_rows(target, ANNOTATIONS) as rows:
            yield rows
            notes = {
                "samples": f"{self.count}",
                "seconds": f"{time.monotonic() - self.started:.4f}",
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
        for annotation in annotations:
            rows.add(shared | annotation._asdict(), len(annotation.text or ""))
