"""`inspect`: what would be read, from a look at the start of the input."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice

from capfilt.errors import ShardError, UsageError, describe
from capfilt.io.prefetch import decode
from capfilt.readers.discovery import find_shards
from capfilt.readers.numbering import number_shards
from capfilt.readers.paths import Dataset, Inputs, each_of
from capfilt.readers.reading import PROBED_SAMPLES, check_fields, read_shard, without_emptied_texts
from capfilt.settings.group import PathLike
from capfilt.settings.reading import InputSettings

SHARDS = 10
SAMPLES_PER_SHARD = 100


@dataclass(frozen=True)
class InspectedSample:
    shard: str
    key: str
    width: int | None
    height: int | None
    texts: tuple[str, ...]
    problem: str | None


@dataclass(frozen=True)
class Inspection:
    layouts: dict[str, int]
    """How many shards of each."""
    fields: dict[str, int]
    """How many of the samples looked at have each."""
    samples: list[InspectedSample]
    errors: list[str]
    """What would stop a run, or fail a shard."""


def start_of(source: PathLike | Dataset) -> PathLike | Dataset:
    """Reading a dataset in memory makes a copy of it, and a look needs only its first rows."""
    return (
        source.select(range(min(len(source), PROBED_SAMPLES)))
        if isinstance(source, Dataset)
        else source
    )


def inspect(inputs: Inputs, settings: InputSettings) -> Inspection:
    shards = number_shards(find_shards([*map(start_of, each_of(inputs))], settings))
    fields: Counter[str] = Counter()
    samples, errors = [], []
    for shard in shards[:SHARDS]:
        try:
            for sample in islice(read_shard(shard, settings), SAMPLES_PER_SHARD):
                image = decode(sample, (), settings.max_pixels)
                fields.update(sample.fields)
                size, problem = (image.width, image.height), image.sample.problem
                texts = without_emptied_texts(sample).texts
                samples.append(InspectedSample(shard.name, sample.key, *size, texts, problem))
        except (ShardError, OSError) as error:
            errors.append(f"{shard.name}: {describe(error)}")
    try:
        check_fields(shards, settings)
    except UsageError as error:
        errors.append(describe(error))
    if not errors and all(sample.problem for sample in samples):
        errors.append("no usable sample; if the image is under another name, set --image-field")
    return Inspection(
        dict(Counter(shard.layout for shard in shards)), dict(fields), samples, errors
    )
