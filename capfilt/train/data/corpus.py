"""The data to train on: its shards, by source, and what one pass over them has found."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from capfilt.backends.blip.features import FeatureCache
from capfilt.errors import UsageError
from capfilt.io import images
from capfilt.io.damage import recalled
from capfilt.io.prefetch import decoded_batches
from capfilt.readers.paths import Inputs, each_of, locations_of
from capfilt.readers.reading import open_dataset, read_dataset
from capfilt.records import Sample, Shard, fingerprint
from capfilt.settings.group import AUTO
from capfilt.settings.reading import InputSettings
from capfilt.settings.training import TrainSettings
from capfilt.train.job import Job

SAMPLED_TEXTS, SAMPLED_PAIRS, SAMPLED_SHARDS = 200_000, 50_000, 100

log = logging.getLogger("capfilt")


class Pair(NamedTuple):
    checksum: str
    image: bytes
    text: str


class Census(NamedTuple):
    """What counting one shard has found."""

    samples: int
    pairs: int
    contents: str
    left_out: dict[str, int]


class Corpus:
    def __init__(self, inputs: Inputs, job: Job[TrainSettings]) -> None:
        self.job, settings = job, job.settings
        for location in locations_of(inputs) + locations_of(settings.human):
            if job.output.is_within(location):
                raise UsageError(f"the output would be read as part of {location}; move -o out")
        reading = settings.to(InputSettings)
        trusted = {"text_field": settings.human_text_field, "image_root": settings.human_image_root}
        self.reading = {False: reading, True: replace(reading, image_field=AUTO, **trusted)}  # type: ignore[arg-type]
        apart = list(each_of(inputs)) if settings.input_weight else [inputs]
        self.sources = [open_dataset(each, reading) for each in apart]
        if settings.human:
            shards = open_dataset(settings.human, self.reading[True], role="human")
            self.sources.append([replace(shard, trusted=True) for shard in shards])
        if not settings.input_weight:
            self.sources = [self.shards]
        elif len(settings.input_weight) != len(self.sources):
            raise UsageError(
                f"give --input-weight {len(self.sources)} times: for each INPUT, then any --human"
            )
        self.features: FeatureCache | None = None
        self.census: dict[Shard, Census] = {}

    @property
    def shards(self) -> list[Shard]:
        return [shard for source in self.sources for shard in source]

    def samples(self, shard: Shard) -> Iterator[Sample]:
        return read_dataset([shard], self.reading[shard.trusted])

    def pairs(self, shard: Shard) -> Iterator[Pair]:
        """Yield a pair for each text of each usable image."""
        for sample in self.samples(shard):
            if sample.image and not sample.problem:
                checksum = images.checksum(sample.image)
                if not self.features:
                    yield from (Pair(checksum, sample.image, text) for text in sample.texts)
                elif checksum in self.features:
                    yield from (Pair(checksum, b"", text) for text in sample.texts)

    def some_shards(self) -> list[Shard]:
        return self.shards[:: -(-len(self.shards) // SAMPLED_SHARDS)]

    def some_texts(self) -> Iterator[str]:
        shards = self.some_shards()
        for shard in shards:
            texts = (text for sample in self.samples(shard) for text in sample.texts)
            yield from islice(texts, SAMPLED_TEXTS // len(shards))

    @cached_property
    def sampled(self) -> list[tuple[str, str]]:
        """The checksum and text of every pair or, in large data, of some shards' first ones."""
        sizes = {shard: self.census[shard].pairs for shard in self.some_shards()}
        share = SAMPLED_PAIRS / max(SAMPLED_PAIRS, sum(sizes.values()))
        return [
            (pair.checksum, pair.text)
            for shard, size in sizes.items()
            for pair in islice(self.pairs(shard), math.ceil(share * size))
        ]

    def survey(self, features: FeatureCache | None) -> None:
        """Count every shard, and fill the cache if there is one. The processes share the work."""
        ranks, progress, self.features = self.job.ranks, self.job.progress, features
        assigned = self.shards[ranks.rank :: ranks.count]
        progress.start("image features" if features else "counting", len(assigned))
        counted = ranks.collect(
            [self.count(shard) if features else self.recall(shard) for shard in assigned]
        )
        self.census = {
            shard: counted[index % ranks.count][index // ranks.count]
            for index, shard in enumerate(self.shards)
        }
        if features:
            features.refresh()
        left_out = sum((Counter(census.left_out) for census in self.census.values()), Counter())
        for reason, number in left_out.items() if ranks.is_first else ():
            log.warning("left out %d samples: %s", number, reason)

    def recall(self, shard: Shard) -> Census:
        reading = self.reading[shard.trusted].identity()
        state = fingerprint(shard.url, shard.rows, shard.version, reading, *shard.passed_over)
        saved = self.job.work / "census" / f"{state}.json"
        if census := recalled(saved, lambda stored: Census(*stored)):
            self.job.progress.advance(1)
        else:
            saved.write_json(census := self.count(shard), indent=None)
        return census

    def count(self, shard: Shard) -> Census:
        features, runtime = self.features, self.job.runtime
        texts: list[int] = []
        contents, left_out = hashlib.sha256(), Counter[str]()

        def uncached() -> Iterator[Sample]:
            done = 0.0
            for sample in self.samples(shard):
                self.job.progress.advance(sample.progress - done, 1)
                done = sample.progress
                if sample.problem or not sample.image or not sample.texts:
                    left_out[sample.problem or "no text"] += 1
                    continue
                checksum = images.checksum(sample.image)
                texts.append(len(sample.texts))
                contents.update(repr((checksum, sample.texts)).encode())
                if features and checksum not in features:
                    yield sample
            self.job.progress.advance(1 - done)

        views, limit = [features.view] if features else [], self.job.settings.max_pixels
        for batch in decoded_batches(uncached(), views, limit, runtime.batch_size):
            assert features
            left_out.update(image.sample.problem for image in batch if image.sample.problem)
            features.add([image for image in batch if not image.sample.problem])
        return Census(len(texts), sum(texts), contents.hexdigest()[:16], dict(left_out))
