"""Draws the records that stand for an input. A small input is drawn whole."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TypeVar

from capfilt.errors import ShardError, describe
from capfilt.io.storage import Location
from capfilt.readers.fields import Record
from capfilt.readers.layouts import records_of
from capfilt.readers.values.sample_limits import as_json
from capfilt.records import Entry, Shard, evenly
from capfilt.settings.reading import ReadSettings

T = TypeVar("T")

RECORDS, LEAST_RECORDS = 1000, 50
REMOTE_RECORDS, REMOTE_PICTURES = 200, 10
MOST_BATCHES = 12
SHARDS, COSTLY_SHARDS = 10, 2
CHEAP_BYTES = 32 * 2**20
BYTES_A_RECORD = 2**17  # If records are larger on average, fewer are drawn.
MOST_SHAPES, LEAST_OF_A_SHAPE = 20, 5


@dataclass(frozen=True)
class Drawn:
    record: Record
    shard: Shard
    weight: float
    """How many of the input's samples it stands for."""


@dataclass
class Batch:
    """Shards that are taken to be alike: those of one folder, zip or manifest, or the tars or the
    Parquet files in one folder."""

    shards: list[Shard]
    drawn: list[Drawn] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Of the shards that could not be read."""

    @property
    def layout(self) -> str:
        return self.shards[0].layout

    @property
    def extent(self) -> int:
        return sum(map(extent, self.shards))

    @property
    def samples(self) -> float:
        """As estimated from what was drawn."""
        return sum(drawn.weight for drawn in self.drawn)

    @property
    def is_unreadable(self) -> bool:
        return bool(self.errors and not self.drawn)


def batches_of(shards: list[Shard]) -> list[Batch]:
    """In the order of the inputs' paths, so that the order of naming them changes nothing."""
    alike: dict[tuple[str, str], list[Shard]] = {}
    for shard in sorted(shards, key=lambda shard: (shard.order, shard.part)):
        source = shard.url if shard.layout == "files" else Location(shard.url).parent.url
        alike.setdefault((shard.layout, source), []).append(shard)
    return [Batch(alike[key]) for key in sorted(alike, key=lambda key: key[0])]


def draw(batches: list[Batch], settings: ReadSettings) -> None:
    """Fill in `drawn` for some batches, among them the first of each layout."""
    firsts = {batch.layout: batch for batch in reversed(batches)}
    chosen = {id(b): b for b in (*firsts.values(), *evenly(batches, MOST_BATCHES))}
    for batch in chosen.values():
        first = batch.shards[0]
        budget = RECORDS if Location(first.url).is_local else REMOTE_RECORDS
        most = max(budget // len(chosen), LEAST_RECORDS)
        (draw_entries if first.layout == "files" else draw_from_shards)(batch, most, settings)


def draw_entries(batch: Batch, most: int, settings: ReadSettings) -> None:
    """Draw across the whole listing. Entries with rare sets of files are sure to be among them."""
    shapes: dict[tuple[str, ...], list[Entry]] = {}
    entries = sorted((e for shard in batch.shards for e in shard.entries), key=lambda e: e.key)
    for entry in entries:
        shape = (*sorted(entry.files), *islice(entry.columns, 1))
        is_known = shape in shapes or len(shapes) < MOST_SHAPES
        shapes.setdefault(shape if is_known else (), []).append(entry)
    picked, weights = list[Entry](), list[float]()
    for alike in shapes.values():
        count = max(most * len(alike) // len(entries), LEAST_OF_A_SHAPE)
        some = affordable(evenly(alike, count), sidecar_bytes, count * BYTES_A_RECORD)
        picked += some
        weights += [len(alike) / len(some)] * len(some)
    # Pictures are large, and only the captions inside them count here. So fewer are read.
    first = batch.shards[0]
    pictures = [entry.files[entry.image] for entry in picked if entry.image in entry.files]
    wanted = pictures if Location(first.url).is_local else evenly(pictures, REMOTE_PICTURES)
    unread = {*pictures} - {*affordable(wanted, lambda file: file[1], most * BYTES_A_RECORD)}
    lightened = (
        e._replace(files={k: f for k, f in e.files.items() if f not in unread}) for e in picked
    )
    records = readable(replace(first, entries=tuple(lightened)), settings, batch.errors)
    for record, entry, weight in zip(records, picked, weights, strict=False):
        if entry.image in entry.files:
            record.files.setdefault(entry.image, b"")
        batch.drawn.append(Drawn(record, first, weight))


def sidecar_bytes(entry: Entry) -> int:
    return sum(file[1] for name, file in entry.files.items() if name != entry.image)


def affordable(items: list[T], size: Callable[[T], int], budget: int) -> list[T]:
    """Thin the items out until they fit the budget, or one is left."""
    while items[1:] and sum(map(size, items)) > budget:
        items = items[::2]
    return items


def draw_from_shards(batch: Batch, most: int, settings: ReadSettings) -> None:
    """Draw from shards across the batch: from all over a local tar, and else from the start."""
    shards, total = batch.shards, batch.extent
    is_cheap = is_cheap_to_read(Location(shards[0].url))
    # To reach the middle of a large Parquet file may take reading all of it.
    firsts = [shard for shard in shards if is_cheap or not shard.part]
    chosen = (
        shards if total <= most else evenly(firsts or shards, SHARDS if is_cheap else COSTLY_SHARDS)
    )
    each = most if total <= most else most // len(chosen)
    drawn = {s: records for s in chosen if (records := some_of(s, each, settings, batch.errors))}
    scale = total / max(sum(map(extent, drawn)), 1) if chosen != shards else 1
    for shard, records in drawn.items():
        weight = scale / (records[-1].progress or 1)
        batch.drawn += [Drawn(record, shard, weight * record.stands_for) for record in records]


def is_cheap_to_read(file: Location) -> bool:
    with suppress(OSError):
        return bool(file.is_local and (info := file.info()) and (info.size or 0) < CHEAP_BYTES)
    return False


def extent(shard: Shard) -> int:
    """A measure of how many samples it has: its rows or entries, or a tar's bytes."""
    return shard.rows[1] - shard.rows[0] if shard.rows else len(shard.entries) or shard.size or 1


def some_of(shard: Shard, most: int, settings: ReadSettings, errors: list[str]) -> list[Record]:
    records, size = list[Record](), 0
    for record in readable(shard, settings, errors, spread=most):
        if len(records) >= most or size > most * BYTES_A_RECORD:
            return records
        records.append(record)
        size += sum(map(len, record.files.values())) + len(as_json(record.columns))
    if records:
        records[-1].progress = 1  # A stream's share is only about right.
    return records


def readable(
    shard: Shard, settings: ReadSettings, errors: list[str], spread: int = 0
) -> Iterator[Record]:
    """A shard that can't be read fails when its turn comes, while the others go on."""
    try:
        yield from records_of(shard, settings, spread=spread)
    except (ShardError, OSError) as error:
        errors.append(f"{Location(shard.url).name}: {describe(error)}")
