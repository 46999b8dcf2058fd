"""The samples to time, written as tars."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

from webdataset import TarWriter

from capfilt.backends.photos import CAPTIONS, photos
from capfilt.errors import UnusableSample, UsageError
from capfilt.io import images
from capfilt.io.prefetch import batched
from capfilt.readers.paths import Inputs
from capfilt.readers.reading import open_dataset, read_dataset
from capfilt.settings.reading import InputSettings

Members = dict[str, bytes]

# A usual size for a downloaded dataset. Decoding costs by the pixel.
PHOTO_SIZE = (512, 384)
SHARD_SIZE = 2048


def write_shards(inputs: Inputs, settings: InputSettings, count: int, folder: Path) -> None:
    """Write `count` samples with a readable image and one text, repeating them if need be."""
    distinct = list(islice(from_inputs(inputs, settings) if inputs else from_photos(), count))
    if not distinct:
        raise UsageError(
            "no sample has both an image and a text; `capfilt inspect` shows the fields"
        )
    folder.mkdir()
    for index, shard in enumerate(batched(enumerate(islice(cycle(distinct), count)), SHARD_SIZE)):
        with (
            (folder / f"{index:05d}.tar").open("wb") as file,
            TarWriter(file, encoder=False) as tar,
        ):
            for number, members in shard:
                unique = made_unique(members, number // len(distinct))
                tar.write({"__key__": f"{number:06d}", **unique})


def made_unique(members: Members, repeat: int) -> Members:
    """Append a number to a repeated image and its text, or a run would skip them as known.

    The picture stays the same, since decoders ignore what follows an image's end.
    """
    mark = f" {repeat}".encode() if repeat else b""
    return members | {name: members[name] + mark for name in ("jpg", "txt")}


def from_inputs(inputs: Inputs, settings: InputSettings) -> Iterator[Members]:
    for sample in read_dataset(open_dataset(inputs, settings), settings):
        if sample.image and sample.texts and not sample.problem:
            with suppress(UnusableSample):
                images.decode(sample.image, settings.max_pixels)
                notes = json.dumps(sample.metadata, default=str)
                yield {"jpg": sample.image, "txt": sample.texts[0].encode(), "json": notes.encode()}


def from_photos() -> Iterator[Members]:
    for photo, caption in zip(photos(), CAPTIONS, strict=True):
        encoded = io.BytesIO()
        photo.resize(PHOTO_SIZE).save(encoded, "JPEG", quality=95)
        yield {"jpg": encoded.getvalue(), "txt": caption.encode()}
