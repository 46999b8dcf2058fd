"""Samples from a shard of any layout."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from capfilt.errors import DamagedShard, ShardError, UsageError
from capfilt.formats import fields, folder, parquet, webdataset
from capfilt.formats.discovery import find_shards
from capfilt.formats.numbering import number_shards
from capfilt.formats.paths import Inputs
from capfilt.records import Sample, Shard
from capfilt.settings.group import AUTO
from capfilt.settings.reading import NO_FIELD, InputSettings, ReadSettings

READERS = {"webdataset": webdataset.read, "parquet": parquet.read, "files": folder.read}
PROBED_SHARDS = 3
PROBED_SAMPLES = 1000

log = logging.getLogger("capfilt")


def read_shard(
    shard: Shard, settings: ReadSettings, on_salvage: Callable[[str], None] = lambda cause: None
) -> Iterator[Sample]:
    try:
        records = islice(READERS[shard.layout](shard, settings), shard.limit)
        for position, record in enumerate(records):
            if shard.limit:
                record.progress = (position + 1) / shard.limit
            yield fields.to_sample(record, position, settings)
    except DamagedShard as damage:
        if not settings.salvage:
            raise
        on_salvage(str(damage.__cause__))


def open_dataset(inputs: Inputs, settings: InputSettings) -> list[Shard]:
    """For work that has no run directory."""
    shards = number_shards(find_shards(inputs, settings))
    check_fields(shards, settings)
    return shards


def read_dataset(shards: list[Shard], settings: ReadSettings) -> Iterator[Sample]:
    """All shards as one: positions and progress run through them."""
    position = 0
    for done, shard in enumerate(shards):
        try:
            for sample in read_shard(shard, settings):
                yield replace(
                    sample, position=position, progress=(done + sample.progress) / len(shards)
                )
                position += 1
        except ShardError as error:
            raise ShardError(f"{shard.name}: {error}") from error


def first_samples(shards: Iterable[Shard], settings: ReadSettings) -> Iterator[Sample]:
    """A look at the data. A shard that can't be read is reported when its turn comes, not here."""
    for shard in islice(shards, PROBED_SHARDS):
        with suppress(ShardError, OSError):
            yield from islice(read_shard(shard, settings), PROBED_SAMPLES)


def check_fields(shards: Iterable[Shard], settings: ReadSettings) -> None:
    """Catch a mistyped field before the models spend hours without it."""
    names: dict[str, None] = {}
    with_sentences: set[str] = set()
    image, text = settings.image_field == AUTO, settings.text_field == NO_FIELD
    for sample in first_samples(shards, settings):
        names |= dict.fromkeys(sample.fields)
        with_sentences |= {k for k, v in sample.metadata.items() if isinstance(v, str) and " " in v}
        image |= sample.image is not None
        if settings.text_field == AUTO:
            text |= bool(sample.texts or sample.problem)
        else:
            text |= fields.has_field(sample, settings.text_field)
        if image and text:
            return
    if not names:
        return
    found = f"the fields found are {', '.join(names)}"
    if not image:
        raise UsageError(f"no sample has --image-field {settings.image_field}; {found}")
    if settings.text_field != AUTO:
        raise UsageError(f"no sample has --text-field {settings.text_field}; {found}")
    fields.check_text_column(
        "the input", [n.removeprefix("json.") for n in names], with_sentences, settings
    )
    log.warning("no texts in the first samples (%s); if there are some, set --text-field", found)
