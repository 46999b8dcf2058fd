"""Finds one sample's picture in the run's input, without reading all that lies before it."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from capfilt.errors import CapfiltError, UnusableSample, describe
from capfilt.io import images
from capfilt.io.storage import Location
from capfilt.readers.reading import read_shard
from capfilt.records import Sample, Shard
from capfilt.reviewing.tar_index import TarIndex
from capfilt.settings.reading import ReadSettings
from capfilt.store.run import Run

QUALITY = 88
SHARDS_OPEN = 8
BYTES_HELD = 128 * 2**20
# A reader of rows starts this far back, since a page's requests come in any order.
LEAD_IN = 24


class NoPicture(CapfiltError):
    """The page shows a placeholder, with this message."""


class Wanted(NamedTuple):
    position: int
    key: str
    checksum: str


class Recent:
    """The bytes of the pictures that were read last, by checksum."""

    def __init__(self) -> None:
        self.held, self.size, self._lock = OrderedDict[str, bytes](), 0, threading.Lock()

    def add(self, data: bytes) -> None:
        checksum = images.checksum(data)
        with self._lock:
            self.size += len(data) - len(self.held.pop(checksum, b""))
            self.held[checksum] = data
            while self.size > BYTES_HELD and len(self.held) > 1:
                self.size -= len(self.held.popitem(last=False)[1])


class ShardPictures:
    """One shard's pictures. Without an index they are read in order, by a reader that is kept
    open."""

    def __init__(self, shard: Shard, settings: ReadSettings, recent: Recent) -> None:
        self.shard, self.settings, self.recent = shard, settings, recent
        self._lock = threading.Lock()
        self._start_again()

    def _start_again(self) -> None:
        self._index = TarIndex(Location(self.shard.url), self.settings.max_member_bytes)
        self._samples: Iterator[Sample] | None = None
        self._next = 0

    def find(self, wanted: Wanted) -> bytes | None:
        if self.shard.layout == "files":
            alone = replace(self.shard, entries=self.shard.entries[wanted.position :][:1])
            return next((sample.image for sample in read_shard(alone, self.settings)), None)
        with self._lock:
            try:
                data = self.recent.held.get(wanted.checksum)
                if not data and self.shard.layout == "webdataset":
                    data = self._index.find(wanted.key, wanted.checksum)
                return data or self._read_up_to(wanted.position)
            except BaseException:
                self._start_again()
                raise

    def _read_up_to(self, position: int) -> bytes | None:
        rows, first = self.shard.rows, max(position - LEAD_IN, 0) if self.shard.rows else 0
        # Starting again would decode a Parquet row group from its start, so near rows are read on.
        if not self._samples or position < self._next or first > self._next + 10 * LEAD_IN:
            rest = replace(self.shard, rows=rows and (rows[0] + first, rows[1]), limit=None)
            self._samples, self._next = read_shard(rest, self.settings), first
        for sample in self._samples:
            if sample.image:
                self.recent.add(sample.image)
            self._next += 1
            if self._next > position:
                return sample.image
        self._samples = None
        return None


class Pictures:
    def __init__(self) -> None:
        self._recent, self._lock = Recent(), threading.Lock()
        self._of_shard = lru_cache(SHARDS_OPEN)(self._open)

    def _open(self, run: Run, shard: Shard) -> ShardPictures:
        scored_by = run.human if shard.trusted else run.scores
        settings = scored_by.reading if scored_by else run.settings.to(ReadSettings)
        return ShardPictures(run.with_entries(shard), settings, self._recent)

    def jpeg(self, run: Run, shard: Shard, wanted: Wanted, side: int) -> bytes:
        """Return the picture as the models saw it. It is re-encoded, so no input's bytes reach a
        browser."""
        try:
            with self._lock:
                source = self._of_shard(run, shard)
            data = source.find(wanted)
        except (CapfiltError, OSError) as error:
            raise NoPicture(f"{shard.name} can't be read: {describe(error)}") from error
        if not data or images.checksum(data) != wanted.checksum:
            raise NoPicture(f"{shard.name} has changed; `capfilt run` will read it again")
        try:
            with images.decoded(data, source.settings.max_pixels) as image:
                image.thumbnail((side, side))
                image.info.clear()
                return images.encoded(image, "JPEG", quality=QUALITY)
        except UnusableSample as error:
            raise NoPicture(error.reason) from error
