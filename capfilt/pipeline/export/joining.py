"""Joins the input with its decisions, and checks on the way that they still belong together."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, islice, zip_longest
from typing import Any

from numpy.typing import NDArray

from capfilt.errors import ChangedInput
from capfilt.io import images
from capfilt.io.tables import iterate_rows, read_table
from capfilt.pipeline.export.packing import Slice
from capfilt.pipeline.select import Selected
from capfilt.readers.reading import read_shard
from capfilt.records import EDITED, SOURCES, SYNTHETIC, CleanSample, Sample, ScoredText, Shard
from capfilt.rules.wishes import REPLACED
from capfilt.settings.exporting import ExportSettings
from capfilt.settings.pictures import EMBEDDING, EMBEDDINGS
from capfilt.store.state import RunDir
from capfilt.writers.trigger import with_trigger

Rows = list[dict[str, Any]]
# With one sample per image, the first of these that it has is its main text.
PRECEDENCE = (EDITED, *SOURCES)


class Cursor:
    """Hands out slices. While they come in order, each input shard is read just once."""

    def __init__(self, run: RunDir, with_images: bool) -> None:
        self.run, self.with_images = run, with_images
        self.at: Selected | None = None
        self._next: int | None = None
        self._samples: Iterator[CleanSample] = iter(())

    def take(self, piece: Slice) -> Iterator[CleanSample]:
        if piece.of is not self.at or piece.start != self._next:
            self.at = piece.of
            self._samples = islice(
                clean_samples(self.run, piece.of, self.with_images), piece.start, None
            )
        self._next = None
        # A shard's last slice reads on to its end, so that all of it is checked.
        samples = islice(self._samples, None if piece.is_last else piece.stop - piece.start)
        names = iter(piece.names)
        yield from (replace(own, name=next(names)) for own in samples) if piece.names else samples
        self._next = piece.stop


def clean_samples(run: RunDir, selected: Selected, with_images: bool) -> Iterator[CleanSample]:
    settings, shard = run.settings.exporting, run.with_entries(selected.shard)
    # A trial may stop before the damage that it would have salvaged.
    salvage = bool(selected.receipt["salvaged"] or shard.limit)
    reading = replace(selected.scored_by.reading, salvage=salvage)
    vectors = embeddings(run, shard) if EMBEDDINGS in settings.format else {}
    for sample, own in zip_longest(read_shard(shard, reading), rows_by_sample(run, selected)):
        if sample is None or own is None or not is_same(sample, own):
            raise ChangedInput(
                "it has changed since it was scored; `capfilt run` will score it again"
            )
        image_id, groups = kept_texts(own, shard, settings)
        image, suffix = None, ""
        if groups and with_images and sample.image:
            image, suffix = images.for_export(
                sample.image, jpeg_only=settings.reencode, keep_alpha=settings.keep_alpha
            )
        picture = sample, image, suffix, own[0]["width"], own[0]["height"]
        vector = vectors.get(sample.position)
        for id, group in groups.items():
            yield CleanSample(id, image_id, shard.name, *picture, tuple(group), embedding=vector)


def embeddings(run: RunDir, shard: Shard) -> dict[int, NDArray[Any]]:
    """By position. No model sees the trusted set."""
    if shard.trusted:
        return {}
    table = read_table(run.table(run.pictures[EMBEDDINGS], shard))[0]
    table = table.filter(table[EMBEDDING].is_valid())
    return dict(zip(table["position"].to_pylist(), table[EMBEDDING].to_numpy(), strict=True))


def rows_by_sample(run: RunDir, selected: Selected) -> Iterator[Rows]:
    rows = iterate_rows(read_table(selected.decisions(run))[0])
    return (list(own) for _, own in groupby(rows, lambda row: row["position"]))


def kept_texts(
    rows: Rows, shard: Shard, settings: ExportSettings
) -> tuple[str, dict[str, list[ScoredText]]]:
    """An image's id, and the texts of each output sample that it gives, by the sample's id."""
    image_id = f"{shard.stem}_{rows[0]['position']:06d}"
    texts = [
        ScoredText(with_trigger(row["text"], settings.trigger), row["source"], row["itm"])
        for row in kept_in_order(rows)
    ]
    if texts and settings.one_per_image:
        texts.sort(key=lambda text: (PRECEDENCE.index(text.source), -(text.itm or 0)))
        return image_id, {image_id: texts}
    return image_id, {f"{image_id}_{number}": [text] for number, text in enumerate(texts)}


def kept_in_order(rows: Rows) -> Iterator[dict[str, Any]]:
    """An edit takes the place of the text that it replaced, and so stays in the same sidecar."""
    edits = (row for row in rows if row["kept"] and row["source"] == EDITED)
    for row in rows:
        if row["reason"] == REPLACED:
            yield from islice(edits, 1)
        elif row["kept"] and row["source"] != EDITED:
            yield row
    yield from edits


def is_same(sample: Sample, rows: Rows) -> bool:
    checksum = None if sample.image is None else images.checksum(sample.image)
    if (sample.key, checksum) != (rows[0]["key"], rows[0]["checksum"]):
        return False
    scored = tuple(row["text"] for row in rows if row["source"] not in (SYNTHETIC, EDITED))
    return rows[0]["source"] is None or scored == sample.texts
