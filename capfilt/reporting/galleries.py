"""Examples to look at, with their pictures."""

import base64
import io
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

import pyarrow.compute as pc

from capfilt.errors import CapfiltError, UnusableSample, describe
from capfilt.io import images
from capfilt.io.tables import iterate_rows
from capfilt.readers.reading import read_shard
from capfilt.records import EDITED, SYNTHETIC, WEB, evenly
from capfilt.settings.selecting import SelectSettings
from capfilt.store.decisions import Selected
from capfilt.store.run import Run

# Each gallery's title, with whether its samples keep a web text and whether they keep a caption.
FATES = {
    "Rescued by a caption": (False, True),
    "Both kept": (True, True),
    "Web text alone": (True, False),
    "All rejected": (False, False),
}
CARDS = 20
# Pictures are read from the input, which may be remote, so only the start of a few shards is used.
MOST_SHARDS, MOST_SAMPLES = 4, 500
NEARNESS = 0.2
THUMBNAIL = (280, 210)

log = logging.getLogger("capfilt")


@dataclass
class Card:
    of: Selected
    rows: list[dict[str, Any]]
    picture: str | None = None
    """A JPEG, in base64."""

    def keeps(self, source: str) -> bool:
        return any(row["kept"] and row["source"] == source for row in self.rows)


def choose_cards(run: Run, selection: list[Selected]) -> dict[str, list[Card]]:
    cards = [card for of in evenly(selection, MOST_SHARDS) for card in first_cards(run, of)]
    judged = [card for card in cards if not card.keeps(EDITED)]
    chosen = {
        title: evenly([c for c in judged if (c.keeps(WEB), c.keeps(SYNTHETIC)) == fate], CARDS)
        for title, fate in FATES.items()
    }
    if edited := [card for card in cards if card.keeps(EDITED)]:
        chosen["Written by hand"] = evenly(edited, CARDS)
    return chosen | {"Near the threshold": nearest(cards, run.settings.selecting)}


def first_cards(run: Run, of: Selected) -> Iterator[Card]:
    rows = iterate_rows(of.contenders(run))
    for _, sample_rows in islice(groupby(rows, lambda row: row["position"]), MOST_SAMPLES):
        yield Card(of, list(sample_rows))


def card_of_image(run: Run, of: Selected, checksum: str) -> Card:
    decisions = of.contenders(run)
    return Card(of, decisions.filter(pc.field("checksum") == checksum).slice(0, 1).to_pylist())


def nearest(cards: list[Card], settings: SelectSettings) -> list[Card]:
    cuts = {source: settings.threshold_for(source) for source in (WEB, SYNTHETIC)}
    if settings.keep_fraction:
        kept = (row["itm"] for card in cards for row in card.rows if row["kept"] and row["itm"])
        cuts = dict.fromkeys(cuts, min(kept, default=1))

    def distance(card: Card) -> float:
        scored = (row for row in card.rows if row["itm"] is not None)
        return min((abs(row["itm"] - cuts[row["source"]]) for row in scored), default=1)

    return [card for card in sorted(cards, key=distance)[:CARDS] if distance(card) <= NEARNESS]


def add_pictures(run: Run, cards: list[Card]) -> bool:
    """Give the cards their pictures, and return whether every input could be read."""
    readable = True
    for _, group in groupby(sorted(cards, key=shard_index), shard_index):
        shard_cards = list(group)
        of, last = shard_cards[0].of, max(card.rows[0]["position"] for card in shard_cards)
        wanted = {card.rows[0]["position"] for card in shard_cards}
        pictures = {}
        try:
            samples = read_shard(run.with_entries(of.shard), of.scored_by.reading)
            for sample in islice(samples, last + 1):
                if sample.image and sample.position in wanted:
                    limit = of.scored_by.reading.max_pixels
                    pictures[images.checksum(sample.image)] = thumbnail(sample.image, limit)
        except (CapfiltError, OSError) as error:
            log.warning("the report has no pictures from %s: %s", of.shard.name, describe(error))
            readable = False
        for card in shard_cards:
            card.picture = pictures.get(card.rows[0]["checksum"])
    return readable


def shard_index(card: Card) -> int:
    return card.of.shard.index


def thumbnail(data: bytes, max_pixels: int) -> str | None:
    try:
        image = images.decode(data, max_pixels)
    except UnusableSample:
        return None
    image.thumbnail(THUMBNAIL)
    image.info.clear()  # A comment in it could be of any size.
    image.save(encoded := io.BytesIO(), "JPEG", quality=70)
    return base64.b64encode(encoded.getvalue()).decode()
