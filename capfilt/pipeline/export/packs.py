"""Divides the kept samples into output shards, from the counts alone."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from capfilt.pipeline.export.names import folded
from capfilt.records import EDITED, HUMAN, SOURCES, fingerprint
from capfilt.settings.exporting import ExportSettings
from capfilt.store.decisions import Selected

# A sample's id. Its shard has at most seven digits, unlike the date in a phone's 20240131_093000.
SAMPLE = r"\d{5,7}_\d{6,}(_\d+)?"


class Slice(NamedTuple):
    """Some of the output samples that one input shard gives."""

    of: Selected
    start: int
    stop: int
    is_last: bool
    names: Sequence[str] = ()
    """One for each sample, unless their files are named by their ids."""


@dataclass(frozen=True)
class Pack:
    """An output shard, as it is planned."""

    name: str
    id: str
    """Its name, and a hash of the inputs, decisions and options that it is made from."""
    slices: tuple[Slice, ...]

    @property
    def samples(self) -> int:
        return sum(piece.stop - piece.start for piece in self.slices)

    @property
    def inputs(self) -> list[str]:
        return [piece.of.shard.stem for piece in self.slices]

    @property
    def places(self) -> set[str]:
        return {place(name) for piece in self.slices for name in piece.names}


def place(name: str) -> str:
    """What a file name takes up. Two output shards that need the same place can't be in a folder
    at once. A name that is an id takes up all ids of its input shard."""
    return name.partition("_")[0] if re.fullmatch(SAMPLE, name) else f"/{folded(name)}"


def text_slots(selection: list[Selected], settings: ExportSettings) -> dict[str, int]:
    """With one sample per image: the most texts of each source that any image keeps."""
    if not settings.one_per_image:
        return {}
    most = {source: 0 if source == HUMAN else 1 for source in SOURCES}
    for selected in selection:
        for source, count in selected.receipt["most_kept_per_image"].items():
            # A person's text is the main one. A field for it would change every output shard.
            if source != EDITED or count > 1:
                most[source] = max(most.get(source, 0), count)
    return most


def make_packs(
    selection: list[Selected], settings: ExportSettings, names: Mapping[str, Sequence[str]]
) -> list[Pack]:
    """One pack per input shard that keeps anything or, to repack, one per so many samples."""
    slices: dict[int, list[Slice]] = {}
    placed = 0
    for selected in selection:
        receipt, start = selected.receipt, 0
        count = (
            receipt["samples_kept"] if settings.is_by_image else sum(receipt["texts_kept"].values())
        )
        while start < count:
            number, room = selected.shard.index, count
            if settings.repack:
                number, room = placed // settings.repack, settings.repack - placed % settings.repack
            stop = min(count, start + room)
            named = names.get(selected.shard.stem, ())[start:stop]
            slices.setdefault(number, []).append(Slice(selected, start, stop, stop == count, named))
            placed, start = placed + stop - start, stop

    manner = settings.flat() | {
        "format": None,
        "slots": text_slots(selection, settings),
    }
    if settings.keep_alpha:  # Only altering a picture counts, not copying it.
        del manner["keep_alpha"]
    if not settings.template:  # So the packs of earlier releases keep their ids.
        del manner["template"]
    del manner["keep_names"]  # The names themselves are in the slices.
    shared = fingerprint(manner)
    return [
        Pack(
            f"{number:05d}",
            f"{number:05d}-{fingerprint(shared, [*map(content, pieces)])}",
            tuple(pieces),
        )
        for number, pieces in slices.items()
    ]


def content(piece: Slice) -> tuple[str | int, ...]:
    of = piece.of
    source = of.scored_by.file_name(of.shard), of.receipt["checksum"]
    return *source, piece.start, piece.stop, *piece.names
