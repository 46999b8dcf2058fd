"""Samples from a shard of any layout."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from capfilt.errors import DamagedShard, ShardError
from capfilt.readers import fields
from capfilt.readers.advice.survey import Survey
from capfilt.readers.containers import columns, entry_files, tar_tables
from capfilt.readers.discovery import find_shards
from capfilt.readers.numbering import number_shards
from capfilt.readers.paths import Inputs
from capfilt.records import Sample, Shard
from capfilt.settings.reading import InputSettings, ReadSettings

READERS = {
    "webdataset": tar_tables.read,
    "parquet": columns.read,
    "arrow": columns.read,
    "files": entry_files.read,
}
PROBED_SHARDS = 3
PROBED_SAMPLES = 1000


def read_shard(
    shard: Shard, settings: ReadSettings, on_salvage: Callable[[str], None] = lambda cause: None
) -> Iterator[Sample]:
    try:
        records = islice(READERS[shard.layout](shard, settings), shard.limit)
        for position, record in enumerate(records):
            if shard.limit:
                record.progress = (position + 1) / shard.limit
            sample = fields.to_sample(record, position, settings)
            yield with_clean_texts(sample) if settings.clean_text and not shard.trusted else sample
    except DamagedShard as damage:
        if not settings.salvage:
            raise
        on_salvage(str(damage.__cause__))


def with_clean_texts(sample: Sample) -> Sample:
    from capfilt.readers.cleaning.text import cleaned  # Its libraries are slow to import.

    return replace(sample, texts=tuple(map(cleaned, sample.texts)), originals=sample.texts)


def without_emptied_texts(sample: Sample) -> Sample:
    """Drop the texts that cleaning left empty. Only a run has to account for each text."""
    return replace(sample, texts=tuple(filter(None, sample.texts)), originals=())


def open_dataset(inputs: Inputs, settings: InputSettings) -> list[Shard]:
    """Find and check the shards of `inputs`, for a command that has no run directory."""
    shards = number_shards(find_shards(inputs, settings))
    check_fields(shards, settings)
    return shards


def read_dataset(shards: list[Shard], settings: ReadSettings) -> Iterator[Sample]:
    """Read the shards as one: positions and progress count on from one shard to the next."""
    position = 0
    for done, shard in enumerate(shards):
        try:
            for sample in map(without_emptied_texts, read_shard(shard, settings)):
                yield replace(
                    sample, position=position, progress=(done + sample.progress) / len(shards)
                )
                position += 1
        except ShardError as error:
            raise ShardError(f"{shard.name}: {error}") from error


def first_samples(shards: Iterable[Shard], settings: ReadSettings) -> Iterator[Sample]:
    """Yield the first shards' first samples. An unreadable shard is reported later, when it is
    used."""
    for shard in islice(shards, PROBED_SHARDS):
        with suppress(ShardError, OSError):
            yield from islice(read_shard(shard, settings), PROBED_SAMPLES)


def check_fields(shards: Iterable[Shard], settings: ReadSettings) -> None:
    """Catch a mistyped field, or texts that would go unread, before the models spend hours."""
    probed = list(islice(shards, PROBED_SHARDS))
    survey = Survey(settings)
    for sample in first_samples(probed, settings):
        survey.add(sample)
        if survey.is_conclusive:
            break
    if survey.names:
        survey.report(probed)
