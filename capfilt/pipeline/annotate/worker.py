"""The worker of the model passes: one reading of a shard's images, for any or all of them."""

from collections.abc import Iterable
from contextlib import ExitStack, closing

import torch

from capfilt.backends.base import DescribeBackend
from capfilt.backends.describers import Embedder
from capfilt.backends.encodings import Encodings
from capfilt.io.prefetch import THREADS, Ahead, Decoded, decoded_batches
from capfilt.io.storage import Location
from capfilt.pipeline.annotate.descriptions import Descriptions, add_description
from capfilt.pipeline.annotate.item import Item
from capfilt.pipeline.annotate.needs import Needs
from capfilt.pipeline.annotate.passes import Models
from capfilt.pipeline.annotate.results import (
    Results,
    ShardReading,
    add_rows,
    caption_rows,
    score_rows,
)
from capfilt.pipeline.annotate.work import ShardWork
from capfilt.progress import Progress
from capfilt.records import Shard
from capfilt.settings.pictures import EMBEDDINGS
from capfilt.store.passes import Pass
from capfilt.store.state import RunDir

MOST_DECODING_THREADS = 32
# When only some images need a caption, so many batches are scored to fill one of the captioner's.
BATCHES_SIFTED_TOGETHER = 4


class Annotator:
    def __init__(
        self,
        run: RunDir,
        last: Pass,
        models: Models,
        progress: Progress,
        device: str | None = None,
        workers: int = 1,
    ) -> None:
        """Loads the models. `last` is the pass that finishes a shard."""
        self.run, self.last, self.progress = run, last, progress
        self.workers = workers * run.settings.sharing.share[1]
        self.captioner = models.captioner.load(device) if models.captioner else None
        self.scorer = models.scorer.load(device) if models.scorer else None
        self.describers = {name: self.describer(name, models, device) for name in models.describers}
        self.schemas = {name: spec.schema for name, spec in models.describers.items()}
        backends = [own for own in (self.captioner, self.scorer, *self.describers.values()) if own]
        self.runtime = min((own.runtime for own in backends), key=lambda own: own.batch_size)
        self.views = {view for backend in backends for view in backend.views}
        self.shards = {shard.index: shard for shard in run.shards}
        self.opened: dict[int, tuple[ShardReading, Ahead[list[Decoded]]]] = {}
        self._stored = {run.folder(of).url: run.tables_by_stem(of) for of in run.passes}

    def describer(self, name: str, models: Models, device: str | None) -> DescribeBackend:
        if name == EMBEDDINGS and self.scorer and models.scorer and models.scorer.has_embeddings:
            return Embedder(self.scorer)  # It has prepared and encoded the images already.
        return models.describers[name].load(device)

    def __call__(self, job: int, upcoming: int | None = None) -> None:
        """Jobs are the indices of shards."""
        reading, batches = self.opened.get(job) or self.open(job)
        self.opened = {} if upcoming is None else {upcoming: self.open(upcoming)}
        with closing(batches):
            self.write_tables(reading, batches)

    @property
    def images_at_once(self) -> int:
        is_sifting = self.captioner and self.scorer and self.run.settings.spares_captions
        return self.runtime.batch_size * (BATCHES_SIFTED_TOGETHER if is_sifting else 1)

    def open(self, job: int) -> tuple[ShardReading, Ahead[list[Decoded]]]:
        reading = ShardReading(self.run, self.shards[job], self.last, self.workers)
        limit, size = reading.settings.max_pixels, self.images_at_once
        threads = min(MOST_DECODING_THREADS, torch.get_num_threads())
        if self.runtime.device.type == "cuda":  # Clusters often set OMP_NUM_THREADS=1.
            threads = max(threads, THREADS)
        return reading, Ahead(decoded_batches(reading, self.views, limit, size, threads))

    def stored(self, of: Pass | None, shard: Shard) -> list[Location]:
        """The shard's tables of a pass, current or not."""
        return self._stored[self.run.folder(of).url].get(shard.stem, []) if of else []

    def write_tables(self, reading: ShardReading, batches: Iterable[list[Decoded]]) -> None:
        run, shard, done = self.run, reading.shard, 0.0
        has_texts = bool(self.captioner or self.scorer)
        captions = Results(shard, self.stored(run.captions if has_texts else None, shard))
        scores = Results(shard, self.stored(run.scores if self.scorer else None, shard))
        pictures = {name: run.pictures[name] for name in self.describers}
        described = {name: Descriptions(self.stored(of, shard)) for name, of in pictures.items()}
        work = self.work_on(shard, captions)

        def recall(image: Decoded) -> Item:
            descriptions = {name: own.recall(image) for name, own in described.items()}
            return Item.recalled(image, captions.pop(image), scores.pop(image), descriptions)

        with ExitStack() as tables:
            tables.callback(lambda: self.progress.advance(1 - done))
            # Closed in reverse, so the scores are never there without what they were made from.
            score_table, caption_table = (
                tables.enter_context(reading.table(of, self.stored(of, shard)))
                if of and backend
                else None
                for of, backend in ((run.scores, self.scorer), (run.captions, work.captioner))
            )
            picture_tables = {
                name: tables.enter_context(
                    reading.table(of, self.stored(of, shard), self.schemas[name])
                )
                for name, of in pictures.items()
            }
            if work.captioner:
                tables.callback(work.captioner.abandon)
            recalled = (list(map(recall, images)) for images in batches)
            for items in work.completed(recalled, self.images_at_once):
                for item in items:
                    reading.recalled += item.is_recalled
                    if caption_table:
                        add_rows(caption_table, caption_rows(item))
                    if score_table:
                        add_rows(score_table, score_rows(item, bool(run.captions)))
                    for name, table in picture_tables.items():
                        add_description(table, item.image, item.descriptions[name])
                progress = items[-1].image.sample.progress
                self.progress.advance(progress - done, len(items))
                done = progress
        if work.journal:
            work.journal.clear()

    def work_on(self, shard: Shard, captions: Results) -> ShardWork:
        """The captioner is left out if the shard has all of its captions."""
        run, captioner, journal = self.run, None, None
        if run.captions and self.captioner:
            is_current = run.table(run.captions, shard) in self.stored(run.captions, shard)
            if captions.has_gaps or not is_current:
                captioner, journal = self.captioner, run.journal(run.captions, shard)
        # Alone, an image pass leaves out nothing, since no gap in the scores would call it back.
        needs = Needs(run, shard, bool(self.captioner or self.scorer), bool(self.scorer))
        backends = captioner, self.scorer, self.describers
        encodings = Encodings(self.runtime.batch_size)
        return ShardWork(shard, needs, self.runtime, encodings, *backends, journal)
