"""What is done to a shard's images: the cheap steps first, and the dear ones only where needed."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from capfilt.backends.base import Batch, CaptionBackend, DescribeBackend, ScoreBackend
from capfilt.backends.encodings import Encodings
from capfilt.backends.recent import RecentTexts
from capfilt.backends.runtime import Runtime
from capfilt.errors import ChangedInput
from capfilt.io.journal import Journal
from capfilt.io.prefetch import delayed
from capfilt.pipeline.annotate.item import Item
from capfilt.pipeline.annotate.needs import Needs
from capfilt.records import Shard
from capfilt.settings.pictures import EMBEDDINGS

Items = Sequence[Item]


@dataclass(frozen=True)
class ShardWork:
    """Adds to what is stored of each image what it lacks, as far as the backends at hand can."""

    shard: Shard
    needs: Needs
    runtime: Runtime
    encodings: Encodings
    captioner: CaptionBackend | None = None
    scorer: ScoreBackend | None = None
    describers: Mapping[str, DescribeBackend] = field(default_factory=dict)
    journal: Journal | None = None
    recent: RecentTexts = field(default_factory=RecentTexts)

    def completed(self, batches: Iterable[Items], size: int) -> Iterator[Items]:
        """The same batches. A server hears of each in time to be busy while others are scored."""
        lookahead = self.captioner.lookahead if self.captioner else 0
        for items in delayed(map(self.sift, batches), math.ceil(lookahead / size)):
            new = [item for item in items if self.lacks_captions(item)]
            rest = [i for i in items if not self.lacks_captions(i) and self.is_unfinished(i)]
            for todo in (new, rest):
                self.in_batches(todo, self.annotate)
            yield items

    def sift(self, items: Items) -> Items:
        """Finds out which images go through the large models, and which need a caption."""
        usable = [item for item in items if not item.image.sample.problem]
        for item in usable:
            self.check_captions(item)
        for name in self.describers.keys() - {EMBEDDINGS}:
            self.describe(name, usable)
        wanted = self.needs.screen(usable)
        if self.needs.waits_for_scores:
            self.in_batches([item for item in wanted if item.captions is None], self.score)
        for item in self.needs.to_caption(wanted):
            item.wants_captions = True
        if self.captioner and self.captioner.lookahead:
            self.captioner.announce(self.batch(list(filter(self.lacks_captions, items))))
        return items

    def check_captions(self, item: Item) -> None:
        """Forgets those that were made from another web text."""
        if self.captioner:
            if item.context != self.captioner.context(item.image.sample):
                item.captions = item.context = None
        elif self.scorer and self.needs.has_captioner and item.is_new:
            raise ChangedInput("it has changed since it was captioned; caption or run it again")

    def lacks_captions(self, item: Item) -> bool:
        return bool(self.captioner) and item.wants_captions and item.captions is None

    def is_unfinished(self, item: Item) -> bool:
        if item.image.sample.problem:
            return False
        lacks_embedding = EMBEDDINGS in self.describers and not item.descriptions[EMBEDDINGS]
        if item.is_ruled_out:  # Stored scores leave no gap that would bring it back later.
            return lacks_embedding and not item.unscored and bool(item.scored)
        return lacks_embedding or bool(self.scorer and item.unscored)

    def annotate(self, items: Items) -> None:
        batch = self.batch(items)
        if self.captioner and any(map(self.lacks_captions, items)):
            for item, captions in zip(items, self.captioner.caption(batch), strict=True):
                item.captions, item.context = captions, self.captioner.context(item.image.sample)
        self.score(items, batch)

    def score(self, items: Items, batch: Batch | None = None) -> None:
        """Given the captioner's `batch`, it shares the work that was done on that."""
        batch = batch or self.batch(items)
        texts = [item.unscored for item in items]
        if self.scorer and any(texts):
            for item, own, scores in zip(
                items, texts, self.scorer.score(batch, texts), strict=True
            ):
                item.add_scores(
                    replace(text, numbers=text.numbers | numbers)
                    for text, numbers in zip(own, scores, strict=True)
                )
        if EMBEDDINGS in self.describers:
            self.describe(EMBEDDINGS, items)

    def describe(self, name: str, items: Items) -> None:
        def describe_batch(some: Items) -> None:
            found = self.describers[name].describe(self.batch(some))
            for item, description in zip(some, found, strict=True):
                item.descriptions[name] = description

        self.runtime.in_batches([i for i in items if not i.descriptions[name]], describe_batch)

    def in_batches(self, items: Items, step: Callable[[Items], None]) -> None:
        self.runtime.in_batches(items, step)
        for item in items:
            item.is_recalled = False

    def batch(self, items: Items) -> Batch:
        images = [item.image for item in items]
        seeds = [(self.shard.name, image.sample.position) for image in images]
        return Batch(images, seeds, self.journal, self.encodings, self.recent)
