"""The worker of `caption` and `score`: one pass over a shard's images, for either or both."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import torch

from capfilt.backends.base import Batch, CaptionBackend, ScoreBackend
from capfilt.backends.runtime import Runtime
from capfilt.errors import ChangedInput
from capfilt.io.prefetch import THREADS, Ahead, Decoded, decoded_batches, delayed
from capfilt.progress import Progress
from capfilt.records import WEB, Shard, Text
from capfilt.rundir.journal import Journal
from capfilt.rundir.passes import Pass
from capfilt.rundir.state import RunDir
from capfilt.stages.annotate.passes import Models
from capfilt.stages.annotate.results import Results, ShardReading, add_rows

MOST_DECODING_THREADS = 32


@dataclass(frozen=True)
class ShardWork:
    """Adds to one shard's stored captions and scores what they lack."""

    shard: Shard
    captions: Results
    scores: Results
    wants_captions: bool
    captioner: CaptionBackend | None
    scorer: ScoreBackend | None
    journal: Journal | None

    def texts(self, image: Decoded) -> list[Text]:
        return [Text(WEB, text) for text in image.sample.texts] + self.captions[image]

    def lacks_captions(self, image: Decoded) -> bool:
        if image.sample.problem or not self.wants_captions:
            return False
        if image not in self.captions:
            return True
        captioner = self.captioner
        return bool(captioner and captioner.context(image.sample) != self.captions.context(image))

    def lacks_scores(self, image: Decoded) -> bool:
        scored, wanted = (
            [(text.source, text.text, text.problem) for text in own]
            for own in (self.scores[image], self.texts(image))
        )
        return bool(self.scorer) and not image.sample.problem and scored != wanted

    def batch(self, images: Sequence[Decoded]) -> Batch:
        seeds = [(self.shard.name, image.sample.position) for image in images]
        return Batch(images, seeds, self.journal)

    def announced(self, batches: Iterable[list[Decoded]], size: int) -> Iterator[list[Decoded]]:
        """The same batches. A server hears of each in time to be busy while others are scored."""

        def announce(images: list[Decoded]) -> list[Decoded]:
            if self.captioner and self.captioner.lookahead:
                self.captioner.announce(self.batch(list(filter(self.lacks_captions, images))))
            return images

        lookahead = self.captioner.lookahead if self.captioner else 0
        return delayed(map(announce, batches), math.ceil(lookahead / size))

    def complete(self, images: Sequence[Decoded], runtime: Runtime) -> int:
        """Returns how many of the images took any model's time."""
        new = [image for image in images if self.lacks_captions(image)]
        rest = [i for i in images if not self.lacks_captions(i) and self.lacks_scores(i)]
        for todo in (new, rest):
            runtime.in_batches(todo, self.annotate)
        return len(new) + len(rest)

    def annotate(self, images: Sequence[Decoded]) -> None:
        batch = self.batch(images)
        if any(map(self.lacks_captions, images)):
            if not self.captioner:
                raise ChangedInput("it has changed since it was captioned; caption or run it again")
            for image, own in zip(images, self.captioner.caption(batch), strict=True):
                self.captions.put(image, own, self.captioner.context(image.sample))
        if self.scorer:
            texts = [self.texts(image) for image in images]
            usable = [[text for text in own if not text.problem] for own in texts]
            for image, own, scores in zip(
                images, texts, self.scorer.score(batch, usable), strict=True
            ):
                found = iter(scores)
                self.scores.put(
                    image,
                    [t if t.problem else replace(t, numbers=t.numbers | next(found)) for t in own],
                )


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
        backends = [backend for backend in (self.captioner, self.scorer) if backend]
        self.runtime = min((own.runtime for own in backends), key=lambda own: own.batch_size)
        self.views = {view for backend in backends for view in backend.views}
        self.shards = {shard.index: shard for shard in run.shards}
        self.opened: dict[int, tuple[ShardReading, Ahead[list[Decoded]]]] = {}
        self.stored_captions = run.tables_by_stem(run.captions) if run.captions else {}
        self.stored_scores = run.tables_by_stem(last) if self.scorer else {}

    def __call__(self, job: int, upcoming: int | None = None) -> None:
        """Jobs are the indices of shards."""
        reading, batches = self.opened.get(job) or self.open(job)
        self.opened = {} if upcoming is None else {upcoming: self.open(upcoming)}
        with closing(batches):
            self.write_tables(reading, batches)

    def open(self, job: int) -> tuple[ShardReading, Ahead[list[Decoded]]]:
        reading = ShardReading(self.run, self.shards[job], self.last, self.workers)
        limit, size = reading.settings.max_pixels, self.runtime.batch_size
        threads = min(MOST_DECODING_THREADS, torch.get_num_threads())
        if self.runtime.device.type == "cuda":  # Clusters often set OMP_NUM_THREADS=1.
            threads = max(threads, THREADS)
        return reading, Ahead(decoded_batches(reading, self.views, limit, size, threads))

    def write_tables(self, reading: ShardReading, batches: Iterable[list[Decoded]]) -> None:
        run, shard, caption_pass = self.run, reading.shard, self.run.captions
        old_captions = self.stored_captions.get(shard.stem, [])
        old_scores = self.stored_scores.get(shard.stem, [])
        captions, scores = Results(shard, old_captions), Results(shard, old_scores)
        captioner, journal, done = None, None, 0.0
        with ExitStack() as tables:
            tables.callback(lambda: self.progress.advance(1 - done))
            # Closed in reverse, so the scores are never there without their captions.
            score_rows = self.scorer and tables.enter_context(reading.table(self.last, old_scores))
            caption_rows = None
            if caption_pass and run.table(caption_pass, shard) not in old_captions:
                captioner, journal = self.captioner, run.journal(caption_pass, shard)
                caption_rows = tables.enter_context(reading.table(caption_pass, old_captions))
            if captioner:
                tables.callback(captioner.abandon)
            work = ShardWork(
                shard, captions, scores, bool(caption_pass), captioner, self.scorer, journal
            )
            for batch in work.announced(batches, self.runtime.batch_size):
                usable = sum(not image.sample.problem for image in batch)
                reading.recalled += usable - work.complete(batch, self.runtime)
                for image in batch:
                    for rows, results in (caption_rows, captions), (score_rows, scores):
                        stored = results.pop(image)
                        if rows:
                            add_rows(rows, image, *stored)
                self.progress.advance(batch[-1].sample.progress - done, len(batch))
                done = batch[-1].sample.progress
        if journal:
            journal.clear()
