"""Batches of pixels or cached features, made on threads while the model works."""

import logging
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from capfilt.backends.blip.pixels import stack
from capfilt.errors import CapfiltError, UnusableSample, UsageError
from capfilt.io import images
from capfilt.io.prefetch import Ahead, batched, map_ahead
from capfilt.records import Shard
from capfilt.train.data.augment import augmented
from capfilt.train.data.corpus import Corpus, Pair
from capfilt.train.data.holding_out import hold_out
from capfilt.train.data.stream import Cursor, Position, Source, mixed
from capfilt.train.verdict import SEEN_IMAGES

MOST_FAILURES_IN_A_ROW = 1000

log = logging.getLogger("capfilt")


class Batch(NamedTuple):
    images: Tensor
    """uint8 pixels, or a frozen ViT's features."""
    ids: Tensor
    """Each image's id, which its copies share."""
    texts: list[str]
    position: Position


class Loader:
    def __init__(self, corpus: Corpus, image_size: int) -> None:
        self.corpus, self.image_size, job = corpus, image_size, corpus.job
        self.settings, self.ranks, self.size = job.settings, job.ranks, job.runtime.batch_size
        census = corpus.census.values()
        self.pairs, self.identity = sum(c.pairs for c in census), [c.contents for c in census]
        self.held_out = hold_out(corpus)
        self.sources = [self.source(number, shards) for number, shards in enumerate(corpus.sources)]
        self.start: Position = tuple(Cursor() for _ in self.sources)
        self.warned: set[str] = set()

    @property
    def pairs_per_epoch(self) -> int:
        if not (self.held_out and self.corpus.job.method.epoch_omits_held_out):
            return self.pairs
        withheld = sum(checksum in self.held_out for checksum, _ in self.corpus.sampled)
        return max(1, self.pairs - withheld)

    def source(self, number: int, shards: list[Shard]) -> Source:
        def read(shard: Shard) -> Iterator[Pair]:
            return (pair for pair in self.corpus.pairs(shard) if pair.checksum not in self.held_out)

        sizes = {shard: size for shard in shards if (size := self.corpus.census[shard].pairs)}
        if sum(sizes.values()) < 2 * self.ranks.count:
            raise UsageError(
                f"training needs two or more pairs for each process, and {shards[0].name} has "
                f"{sum(sizes.values())}; `capfilt inspect` shows the fields"
            )
        seed = f"{self.settings.seed} {number}"
        return Source(sizes, read, self.settings.shuffle_buffer, seed, self.ranks)

    def training(self, start: Position) -> Iterator[Batch]:
        pairs = mixed(self.sources, self.settings.input_weight or (1,), start)
        yield from Ahead(self.batches(pairs, self.settings.augment))

    def validation(self) -> Iterator[Batch]:
        return self.unaugmented(self.held_out.values())

    def unaugmented(self, pairs: Iterable[Pair]) -> Iterator[Batch]:
        return self.batches((((), pair) for pair in pairs), augment=False)

    @cached_property
    def some_trained_on(self) -> list[Pair]:
        """The first pairs that this process trains on, one for each image."""
        pairs = mixed(self.sources, self.settings.input_weight or (1,), self.start)
        return list({pair.checksum: pair for _, pair in islice(pairs, SEEN_IMAGES)}.values())

    def batches(self, pairs: Iterable[tuple[Position, Pair]], augment: bool) -> Iterator[Batch]:
        if features := self.corpus.features:
            for batch in batched(pairs, self.size):
                yield collate(batch, features.load([pair.checksum for _, pair in batch]))
            return
        decoded = self.decoded(pairs, augment)
        while done := list(islice(decoded, self.size)):
            yield collate([placed for placed, _ in done], stack([pixels for _, pixels in done]))

    def decoded(
        self, pairs: Iterable[tuple[Position, Pair]], augment: bool
    ) -> Iterator[tuple[tuple[Position, Pair], images.Pixels]]:
        def decode(
            placed: tuple[Position, Pair],
        ) -> tuple[tuple[Position, Pair], images.Pixels | str]:
            try:
                with images.decoded(placed[1].image, self.settings.max_pixels) as image:
                    if not augment:
                        return placed, images.squash(image, self.image_size)
                    rng = Random(f"{self.settings.seed} {self.ranks.rank} {placed[0]}")
                    return placed, augmented(image, self.image_size, self.settings.least_crop, rng)
            except UnusableSample as unusable:
                return placed, unusable.reason

        failures = 0
        for placed, result in map_ahead(decode, pairs, self.size):
            failures = failures + 1 if isinstance(result, str) else 0
            if not isinstance(result, str):
                yield placed, result
            elif failures == MOST_FAILURES_IN_A_ROW:
                raise CapfiltError(f"{failures} samples in a row can't be used: {result}")
            elif result not in self.warned:
                self.warned.add(result)
                log.warning("some samples are left out: %s", result)


def collate(placed: list[tuple[Position, Pair]], pictures: Tensor) -> Batch:
    ids = torch.tensor([int(pair.checksum[:15], 16) for _, pair in placed])
    return Batch(pictures, ids, [pair.text for _, pair in placed], placed[-1][0])
