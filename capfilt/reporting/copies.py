"""Pictures that were dropped as copies, each beside the one that it matched."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow.compute as pc

from capfilt.copies.descriptor import opened
from capfilt.io import images
from capfilt.io.damage import DamagedFile
from capfilt.records import evenly
from capfilt.reporting.galleries import THUMBNAIL, Card
from capfilt.rules import reasons
from capfilt.store.decisions import Selected
from capfilt.store.run import Run
from capfilt.store.testsets import all_files, read_all

PAIRS = 12
# Pictures are read from the input, which may be remote, so only a few shards are used.
MOST_SHARDS = 4


@dataclass
class Pair:
    copy: Card
    matched: Card


def near_duplicates(run: Run, selection: list[Selected]) -> list[Pair]:
    """Return some near-duplicates, on cards that have no pictures yet."""
    shards = {selected.shard.name: selected for selected in selection}

    def kept_for(row: dict[str, Any]) -> Card:
        of = shards[row["matched_shard"]]
        is_it = (pc.field("key") == row["matched_key"]) & (
            pc.field("checksum") == row["matched_checksum"]
        )
        return Card(of, of.contenders(run).filter(is_it).slice(0, 1).to_pylist())

    copies = dropped(run, selection, reasons.NEAR_DUPLICATE)
    return [Pair(c, kept_for(c.rows[0])) for c in copies if c.rows[0]["matched_shard"] in shards]


def test_copies(run: Run, selection: list[Selected]) -> list[Pair]:
    """A test picture is shown by its stored thumbnail, so its input is not read."""
    copies = dropped(run, selection, reasons.LIKE_TEST_SET)
    pictures = thumbnails(run, {card.rows[0]["matched_checksum"] for card in copies})

    def original(card: Card) -> Card:
        row = card.rows[0]
        named = {"shard": row["matched_shard"], "key": row["matched_key"]}
        return Card(card.of, [named], pictures.get(row["matched_checksum"]))

    return [Pair(card, original(card)) for card in copies]


def dropped(run: Run, selection: list[Selected], reason: str) -> list[Card]:
    """Some pictures that were dropped for that reason, each matched to another one."""

    def cards(of: Selected) -> Iterator[Card]:
        rows = of.contenders(run).filter(pc.field("reason") == reason)
        matched = rows["matched_checksum"]
        for checksum in islice(pc.unique(matched), PAIRS):
            yield Card(of, rows.slice(pc.index(matched, checksum).as_py(), 1).to_pylist())

    having = [of for of in selection if reason in of.receipt["samples_dropped"]]
    found = (card for of in evenly(having, MOST_SHARDS) for card in cards(of))
    return evenly(list({c.rows[0]["matched_checksum"]: c for c in found}.values()), PAIRS)


def thumbnails(run: Run, checksums: set[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    with suppress(DamagedFile, FileNotFoundError):
        for table in read_all(all_files(run) if checksums else ()):
            is_wanted = pc.field("checksum").isin(checksums) & pc.field("thumbnail").is_valid()
            found |= {
                row["checksum"]: unsquashed(row) for row in table.filter(is_wanted).to_pylist()
            }
    return found


def unsquashed(row: dict[str, Any]) -> str:
    size = row["content_width"], row["content_height"]
    scale = min(most / side for most, side in zip(THUMBNAIL, size, strict=True))
    picture = opened(row["thumbnail"]).resize([max(1, round(scale * side)) for side in size])
    return base64.b64encode(images.encoded(picture, "JPEG", quality=70)).decode()
