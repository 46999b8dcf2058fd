"""`inspect`: what would be read, from a look at the start of the input."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice

from capfilt.errors import ShardError, describe
from capfilt.io.prefetch import decode
from capfilt.readers import own_reader
from capfilt.readers.account.parts import Account
from capfilt.readers.account.survey import survey
from capfilt.readers.discovery import take_inventory
from capfilt.readers.numbering import number_shards
from capfilt.readers.paths import Dataset, Inputs, Source, each_of, names_reader
from capfilt.readers.reading import PROBED_SAMPLES, read_shard, without_emptied_texts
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
    account: Account


def start_of(source: Source) -> Source:
    """A dataset in memory or a user's reader is copied as it is read. A look needs only a start."""
    if isinstance(source, Dataset):
        return source.select(range(min(len(source), PROBED_SAMPLES)))
    if names_reader(source):
        source = own_reader.load(str(source))
    return own_reader.first_samples(source, PROBED_SAMPLES) if callable(source) else source


def inspect(inputs: Inputs, settings: InputSettings) -> Inspection:
    surveyed = survey(take_inventory([*map(start_of, each_of(inputs))], settings), settings)
    shards = number_shards(surveyed.shards)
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
    if surveyed.refusal:
        errors.append(str(surveyed.refusal))
    # A table may list many pictures that were never fetched, before those that were.
    unusable = sum(sample.problem != "no image" for sample in samples)
    if (
        not errors
        and all(s.problem for s in samples)
        and (unusable or not surveyed.account.pictures)
    ):
        hint = "; if the image is under another name, set --image-field"
        errors.append("no usable sample" + hint * (not unusable))
    layouts = dict(Counter(str(shard.layout) for shard in shards))
    return Inspection(layouts, dict(fields), samples, errors, surveyed.account)
