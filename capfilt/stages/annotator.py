"""The worker of `caption` and `score`: one pass over a shard's images, for either or both."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache

import torch

from capfilt.errors import ChangedInput
from capfilt.inference.captioner import Captioner
from capfilt.inference.filter import Filter
from capfilt.inference.prefetch import Decoded, decoded_batches
from capfilt.inference.runtime import Runtime, stack
from capfilt.model.blip import Blip, EncodedImages
from capfilt.progress import Progress
from capfilt.records import SYNTHETIC, WEB, Shard
from capfilt.rundir import Pass, RunDir
from capfilt.stages.annotations import Annotation, Recalled, ShardReading, add_rows, recall
from capfilt.stages.passes import Checkpoints


class Annotator:
    def __init__(
        self, run: RunDir, last: Pass, checkpoints: Checkpoints, progress: Progress
    ) -> None:
        """Loads the models of `checkpoints`. `last` is the pass that finishes a shard."""
        self.run, self.last, self.progress = run, last, progress
        settings = run.settings
        self.batch_size = Runtime.choose(settings).batch_size
        self.captioner = (
            Captioner(checkpoints.captioner, settings) if checkpoints.captioner else None
        )
        self.filter = checkpoints.filter and Filter(
            checkpoints.filter, settings, self.captioner, checkpoints.backbone
        )
        self.sizes = {m.model.vision.config.image_size for m in (self.captioner, self.filter) if m}
        self.stored_captions = run.tables_by_stem(run.captions) if run.captions else {}
        self.stored_scores = run.tables_by_stem(last) if self.filter else {}

    def __call__(self, shard: Shard) -> None:
        run, reading = self.run, ShardReading(self.run, shard, self.last)
        old_captions = self.stored_captions.get(shard.stem, [])
        old_scores = self.stored_scores.get(shard.stem, [])
        captions, scores = recall(old_captions), recall(old_scores)
        done = 0.0
        with ExitStack() as tables:
            tables.callback(lambda: self.progress.advance(1 - done))
            # Closed in reverse, so the scores are never there without their captions.
            score_rows = self.filter and tables.enter_context(reading.table(self.last, old_scores))
            caption_rows = None
            if (
                self.captioner
                and run.captions
                and run.table(run.captions, shard) not in old_captions
            ):
                caption_rows = tables.enter_context(reading.table(run.captions, old_captions))
            max_pixels = reading.settings.max_pixels
            for batch in decoded_batches(reading, self.sizes, max_pixels, self.batch_size):
                self.annotate(shard, batch, captions, scores, may_caption=bool(caption_rows))
                for image in batch:
                    for rows, results in ((caption_rows, captions), (score_rows, scores)):
                        own = results.pop(identity(image), [])
                        if rows:
                            add_rows(rows, image, own)
                self.progress.advance(batch[-1].sample.progress - done, len(batch))
                done = batch[-1].sample.progress

    @torch.inference_mode()
    def annotate(
        self,
        shard: Shard,
        batch: list[Decoded],
        captions: Recalled,
        scores: Recalled,
        may_caption: bool,
    ) -> None:
        """Add to `captions` and `scores` what they lack for this batch."""

        def lacks_captions(image: Decoded) -> bool:
            return self.run.captions is not None and identity(image) not in captions

        def texts(image: Decoded) -> list[Annotation]:
            web = [Annotation(WEB, text) for text in image.sample.texts]
            return web + captions.get(identity(image), [])

        def lacks_scores(image: Decoded) -> bool:
            scored = [known._replace(margin=None) for known in scores.get(identity(image), [])]
            return self.filter is not None and scored != texts(image)

        usable = (image for image in batch if not image.sample.problem)
        todo = [image for image in usable if lacks_captions(image) or lacks_scores(image)]
        encode = encoder(todo)
        if any(map(lacks_captions, todo)):
            if not (may_caption and self.captioner):
                raise ChangedInput("it has changed since it was captioned; caption or run it again")
            seeds = [(shard.name, image.sample.position) for image in todo]
            written = self.captioner.caption_encoded(encode(self.captioner.model), seeds)
            for image, own in zip(todo, written, strict=True):
                captions.setdefault(identity(image), [Annotation(SYNTHETIC, c) for c in own if c])
        if self.filter and todo:
            shared = self.captioner and self.captioner.model.vision is self.filter.model.vision
            images = encode(
                self.captioner.model if self.captioner and shared else self.filter.model
            )
            margins = self.filter.margins(images, [[a.text or "" for a in texts(i)] for i in todo])
            for image, row in zip(todo, margins, strict=True):
                pairs = zip(texts(image), row, strict=True)
                scores[identity(image)] = [text._replace(margin=margin) for text, margin in pairs]


def identity(image: Decoded) -> tuple[int, str | None]:
    return image.sample.position, image.checksum


def encoder(batch: list[Decoded]) -> Callable[[Blip], EncodedImages]:
    """Runs the ViT and projects the keys and values once a model, and only when asked."""

    @cache
    def encode(model: Blip) -> EncodedImages:
        size = model.vision.config.image_size
        return model.encode_images(stack([image.pixels[size] for image in batch]))

    return encode
