"""The worker of `caption` and `score`: one pass over a shard's images, for either or both."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import cache, partial

import torch

from capfilt.backends.blip.captioner import Captioner
from capfilt.backends.blip.features import Encoder
from capfilt.backends.blip.likelihood import LikelihoodRatio
from capfilt.backends.blip.scorer import Filter, Texts, joined, ratios
from capfilt.blip.models import EncodedImages
from capfilt.blip.vit import VisionTower
from capfilt.errors import ChangedInput
from capfilt.io.prefetch import THREADS, Ahead, Decoded, decoded_batches
from capfilt.progress import Progress
from capfilt.records import SYNTHETIC, WEB, Shard
from capfilt.rundir.state import Pass, RunDir
from capfilt.stages.annotate.passes import Checkpoints
from capfilt.stages.annotate.results import Annotation, Results, ShardReading, add_rows

MOST_DECODING_THREADS = 32


class Annotator:
    def __init__(self, run: RunDir, last: Pass, wanted: Checkpoints, progress: Progress) -> None:
        """Loads the models that are `wanted`. `last` is the pass that finishes a shard."""
        self.run, self.last, self.progress = run, last, progress
        settings = run.settings
        self.captioner = Captioner(wanted.captioner, settings) if wanted.captioner else None
        self.filter = wanted.filter and Filter(
            wanted.filter, settings, self.captioner, wanted.backbone
        )
        self.reader = None
        if wanted.reader:
            self.reader = self.captioner or Captioner(wanted.reader, settings)
        models = [model for model in (self.captioner, self.filter, self.reader) if model]
        self.runtime = models[0].runtime
        self.encoders = {
            m.model.vision: Encoder(m.model, m.backbone, self.runtime, settings.feature_cache)
            for m in models
        }
        self.likelihood = self.reader and LikelihoodRatio(
            self.reader.unadapted, self.reader.tokenizer, self.runtime
        )
        self.sizes = {encoder.size for encoder in self.encoders.values()}
        self.shards = {shard.index: shard for shard in run.shards}
        self.opened: dict[int, tuple[ShardReading, Ahead[list[Decoded]]]] = {}
        self.stored_captions = run.tables_by_stem(run.captions) if run.captions else {}
        self.stored_scores = run.tables_by_stem(last) if self.filter else {}

    def __call__(self, job: int, upcoming: int | None = None) -> None:
        """Jobs are the indices of shards."""
        reading, batches = self.opened.get(job) or self.open(job)
        self.opened = {} if upcoming is None else {upcoming: self.open(upcoming)}
        with closing(batches):
            self.write_tables(reading, batches)

    def open(self, job: int) -> tuple[ShardReading, Ahead[list[Decoded]]]:
        reading = ShardReading(self.run, self.shards[job], self.last)
        limit, size = reading.settings.max_pixels, self.runtime.batch_size
        threads = min(MOST_DECODING_THREADS, torch.get_num_threads())
        if self.runtime.device.type == "cuda":  # Clusters often set OMP_NUM_THREADS=1.
            threads = max(threads, THREADS)
        return reading, Ahead(decoded_batches(reading, self.sizes, limit, size, threads))

    def write_tables(self, reading: ShardReading, batches: Iterable[list[Decoded]]) -> None:
        shard, caption_pass = reading.shard, self.run.captions
        old_captions = self.stored_captions.get(shard.stem, [])
        old_scores = self.stored_scores.get(shard.stem, [])
        captions, scores = Results(shard, old_captions), Results(shard, old_scores)
        captioner, done = None, 0.0
        with ExitStack() as tables:
            tables.callback(lambda: self.progress.advance(1 - done))
            # Closed in reverse, so the scores are never there without their captions.
            score_rows = self.filter and tables.enter_context(reading.table(self.last, old_scores))
            caption_rows = None
            if caption_pass and self.run.table(caption_pass, shard) not in old_captions:
                captioner = self.captioner
                caption_rows = tables.enter_context(reading.table(caption_pass, old_captions))
            annotate = partial(self.annotate, shard, captioner, captions, scores)
            for batch in batches:
                usable = [image for image in batch if not image.sample.problem]
                reading.recalled += len(usable) - sum(self.runtime.in_batches(usable, annotate))
                for image in batch:
                    for rows, texts in (
                        (caption_rows, captions.pop(image)),
                        (score_rows, scores.pop(image)),
                    ):
                        if rows:
                            add_rows(rows, image, texts)
                self.progress.advance(batch[-1].sample.progress - done, len(batch))
                done = batch[-1].sample.progress

    @torch.inference_mode()
    def annotate(
        self,
        shard: Shard,
        captioner: Captioner | None,
        captions: Results,
        scores: Results,
        batch: Sequence[Decoded],
    ) -> int:
        """Add to `captions` and `scores` what they lack, and say for how many images."""

        def texts(image: Decoded) -> list[Annotation]:
            return [Annotation(WEB, text) for text in image.sample.texts] + captions[image]

        def lacks_captions(image: Decoded) -> bool:
            return self.run.captions is not None and image not in captions

        def lacks_scores(image: Decoded) -> bool:
            scored = [Annotation(known.source, known.text) for known in scores[image]]
            return self.filter is not None and scored != texts(image)

        todo = [image for image in batch if lacks_captions(image) or lacks_scores(image)]

        @cache
        def encoded(vision: VisionTower) -> EncodedImages:
            """Models that share a ViT share its pass, and the keys and values."""
            return self.encoders[vision](todo)

        if any(map(lacks_captions, todo)):
            if not captioner:
                raise ChangedInput("it has changed since it was captioned; caption or run it again")
            seeds = [(shard.name, image.sample.position) for image in todo]
            written = captioner.caption_encoded(encoded(captioner.model.vision), seeds)
            for image, own in zip(todo, written, strict=True):
                if image not in captions:
                    captions[image] = [Annotation(SYNTHETIC, caption) for caption in own if caption]
        if self.filter and todo:
            web = [image.sample.texts for image in todo]
            synthetic = [[caption.text for caption in captions[image]] for image in todo]
            found = self.score(self.filter, encoded, web, synthetic)
            for row, image in enumerate(todo):
                scores[image] = [
                    Annotation(t.source, t.text, **{name: found[name][row][i] for name in found})
                    for i, t in enumerate(texts(image))
                ]
        return len(todo)

    def score(
        self,
        filter: Filter,
        encoded: Callable[[VisionTower], EncodedImages],
        web: Texts,
        captions: Texts,
    ) -> dict[str, list[list[float]]]:
        found = filter.judge(encoded(filter.model.vision), web, captions, self.last.extra_scores)
        if ratio := self.likelihood:
            found["likelihood"] = ratios(ratio, encoded(ratio.model.vision), joined(web, captions))
        return found
