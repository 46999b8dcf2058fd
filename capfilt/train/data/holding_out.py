"""Chooses the images to validate on."""

from collections.abc import Iterator
from itertools import accumulate, islice

from capfilt.records import Shard
from capfilt.settings.training import FinetuneSettings, TrainSettings
from capfilt.train.data.corpus import Corpus, Pair
from capfilt.train.job import Job
from capfilt.train.verdict import ENOUGH_IMAGES

MOST_VALIDATION_IMAGES = 500
# By default, a small set gives up at most this share, so that its fine-tune can be judged.
SMALL_SETS_SHARE = 0.2
# A fine-tune chooses among this many of each shard's first pairs, which it holds in memory.
CHOSEN_AMONG = 2500


def is_judged(job: Job[TrainSettings]) -> bool:
    """Whether the training will be compared with its start."""
    return isinstance(job.settings, FinetuneSettings) and job.method.compares_with_start


def share_of(images: int, job: Job[TrainSettings]) -> float:
    share, images = job.settings.validation_share, max(1, images)
    if is_judged(job) and share == TrainSettings.validation_share:
        share = max(share, min(SMALL_SETS_SHARE, (ENOUGH_IMAGES + 0.5) / images))
    return share


def hold_out(corpus: Corpus) -> dict[str, Pair]:
    """Return the validation pairs by checksum: the same share from the start of each sampled
    shard."""
    sizes = images_by_shard(corpus)
    images = max(1, round(sum(sizes.values())))
    share = min(share_of(images, corpus.job), MOST_VALIDATION_IMAGES / images)
    held_out: dict[str, Pair] = {}
    for shard, passed in zip(sizes, accumulate(sizes.values()), strict=True):
        pairs = corpus.pairs(shard)
        if is_judged(corpus.job):
            pairs = in_checksum_order(pairs)
        while len(held_out) < int(share * round(passed)) and (pair := next(pairs, None)):
            held_out.setdefault(pair.checksum, pair)
    return held_out


def images_by_shard(corpus: Corpus) -> dict[Shard, float]:
    """Estimate the images in each sampled shard. A fine-tune counts copies as one image, or all of
    a set with few distinct images might be held out."""
    if not is_judged(corpus.job):
        return {shard: corpus.census[shard].samples for shard in corpus.some_shards()}
    distinct = len({checksum for checksum, _ in corpus.sampled}) / max(1, len(corpus.sampled))
    return {shard: corpus.census[shard].pairs * distinct for shard in corpus.some_shards()}


def in_checksum_order(pairs: Iterator[Pair]) -> Iterator[Pair]:
    """Mix the first pairs up. A folder's first images may all be of one class, which would then
    never be trained on."""
    yield from sorted(islice(pairs, CHOSEN_AMONG), key=lambda pair: pair.checksum)
    yield from pairs
