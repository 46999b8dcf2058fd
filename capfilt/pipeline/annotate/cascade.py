"""What is done to a shard's images: the cheap steps first, and the dear ones only where needed."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from capfilt.backends.base import Batch, CaptionBackend, DescribeBackend, ScoreBackend
from capfilt.backends.by_sentence import scored
from capfilt.backends.encodings import Encodings
from capfilt.backends.recent import RecentTexts
from capfilt.backends.runtime import Runtime
from capfilt.errors import ChangedInput
from capfilt.io.journal import Journal
from capfilt.io.prefetch import delayed
from capfilt.pipeline.annotate.gate import Gate
from capfilt.pipeline.annotate.items import Item
from capfilt.settings.pictures import EMBEDDINGS

Items = Sequence[Item]


@dataclass(frozen=True)
class Cascade:
    """Adds what each image lacks, as far as the backends at hand can, always in this order: picture
    checks, web scores if they say who needs a caption, captions, and all other scores."""

    gate: Gate
    runtime: Runtime
    encodings: Encodings
    captioner: CaptionBackend | None = None
    scorer: ScoreBackend | None = None
    describers: Mapping[str, DescribeBackend] = field(default_factory=dict)
    journal: Journal | None = None
    recent: RecentTexts = field(default_factory=RecentTexts)

    @property
    def by_sentence(self) -> bool:
        return self.gate.run.settings.selecting.by_sentence

    def completed(self, batches: Iterable[Items], size: int) -> Iterator[Items]:
        """Yield the batches, completed. A server is told of each early, so that it stays busy."""
        lookahead = self.captioner.lookahead if self.captioner else 0
        for items in delayed(map(self.sift, batches), math.ceil(lookahead / size)):
            new = [item for item in items if self.lacks_captions(item)]
            rest = [i for i in items if not self.lacks_captions(i) and self.is_unfinished(i)]
            for todo in (new, rest):
                self.in_batches(todo, self.annotate)
            yield items

    def sift(self, items: Items) -> Items:
        """Find out which images go through the large models, and which need a caption."""
        usable = [item for item in items if not item.image.sample.problem]
        for item in usable:
            self.check_captions(item)
            if self.by_sentence:
                item.forget_whole_scores()
        for name in self.describers.keys() - {EMBEDDINGS}:
            self.describe(name, usable)
        # An image pass alone skips nothing, since no gap in the scores would bring it back.
        for item in self.gate.ruled_out(usable) if self.captioner or self.scorer else ():
            item.is_ruled_out = True
        wanted: Items = [item for item in usable if not item.is_ruled_out]
        run = self.gate.run
        if self.scorer and run.captions and run.settings.spares_captions:
            self.in_batches([item for item in wanted if item.captions is None], self.score)
            wanted = self.gate.to_caption(wanted)
        for item in wanted:
            item.wants_captions = True
        if self.captioner and self.captioner.lookahead:
            self.captioner.announce(self.batch(list(filter(self.lacks_captions, items))))
        return items

    def check_captions(self, item: Item) -> None:
        """Forget captions that were made from another web text."""
        if self.captioner:
            if item.context != self.captioner.context(item.image.sample):
                item.captions = item.context = None
        elif self.scorer and self.gate.run.captions and item.is_new:
            raise ChangedInput("it has changed since it was captioned; caption or run it again")

    def lacks_captions(self, item: Item) -> bool:
        return bool(self.captioner) and item.wants_captions and item.captions is None

    def is_unfinished(self, item: Item) -> bool:
        if item.image.sample.problem:
            return False
        lacks_embedding = EMBEDDINGS in self.describers and not item.descriptions[EMBEDDINGS]
        if item.is_ruled_out:  # If it has scores, no gap would bring it back for its embedding.
            return lacks_embedding and not item.unscored and bool(item.scored)
        return lacks_embedding or bool(self.scorer and item.unscored)

    def annotate(self, items: Items) -> None:
        batch = self.batch(items)
        if self.captioner and any(map(self.lacks_captions, items)):
            for item, captions in zip(items, self.captioner.caption(batch), strict=True):
                item.captions, item.context = captions, self.captioner.context(item.image.sample)
        self.score(items, batch)

    def score(self, items: Items, batch: Batch | None = None) -> None:
        """Given the captioner's `batch`, the scorer shares work with it, such as a ViT's pass."""
        batch = batch or self.batch(items)
        texts = [item.unscored for item in items]
        if self.scorer and any(texts):
            found = scored(self.scorer, batch, texts, self.by_sentence)
            for item, item_texts in zip(items, found, strict=True):
                item.add_scores(item_texts)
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
        seeds = [image.checksum for image in images]  # A caption depends on the picture alone.
        return Batch(images, seeds, self.journal, self.encodings, self.recent)
