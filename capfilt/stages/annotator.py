"""The worker of `caption` and `score`: one pass over a shard's images, for either or both."""

from contextlib import ExitStack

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
from capfilt.stages.annotations import Annotation, Results, ShardReading, add_rows
from capfilt.stages.passes import Checkpoints


class Annotator:
    def __init__(self, run: RunDir, last: Pass, wanted: Checkpoints, progress: Progress) -> None:
        """Loads the models that are `wanted`. `last` is the pass that finishes a shard."""
        self.run, self.last, self.progress = run, last, progress
        settings = run.settings
        self.batch_size = Runtime.choose(settings).batch_size
        self.captioner = Captioner(wanted.captioner, settings) if wanted.captioner else None
        self.filter = wanted.filter and Filter(
            wanted.filter, settings, self.captioner, wanted.backbone
        )
        self.sizes = {m.model.vision.config.image_size for m in (self.captioner, self.filter) if m}
        self.stored_captions = run.tables_by_stem(run.captions) if run.captions else {}
        self.stored_scores = run.tables_by_stem(last) if self.filter else {}

    def __call__(self, shard: Shard) -> None:
        caption_pass, reading = self.run.captions, ShardReading(self.run, shard, self.last)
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
            max_pixels = reading.settings.max_pixels
            for batch in decoded_batches(reading, self.sizes, max_pixels, self.batch_size):
                usable = [image for image in batch if not image.sample.problem]
                self.annotate(shard, usable, captioner, captions, scores)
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
        batch: list[Decoded],
        captioner: Captioner | None,
        captions: Results,
        scores: Results,
    ) -> None:
        """Add to `captions` and `scores` what they lack for this batch."""

        def texts(image: Decoded) -> list[Annotation]:
            return [Annotation(WEB, text) for text in image.sample.texts] + captions[image]

        def lacks_captions(image: Decoded) -> bool:
            return self.run.captions is not None and image not in captions

        def lacks_scores(image: Decoded) -> bool:
            scored = [known._replace(margin=None) for known in scores[image]]
            return self.filter is not None and scored != texts(image)

        todo = [image for image in batch if lacks_captions(image) or lacks_scores(image)]
        shared = None
        if any(map(lacks_captions, todo)):
            if not captioner:
                raise ChangedInput("it has changed since it was captioned; caption or run it again")
            encoded = encode(captioner.model, todo)
            seeds = [(shard.name, image.sample.position) for image in todo]
            for image, own in zip(todo, captioner.caption_encoded(encoded, seeds), strict=True):
                if image not in captions:
                    captions[image] = [Annotation(SYNTHETIC, caption) for caption in own if caption]
            if self.filter and self.filter.model.vision is captioner.model.vision:
                shared = encoded
        if self.filter and todo:
            encoded = shared or encode(self.filter.model, todo)
            margins = self.filter.margins(encoded, [[t.text for t in texts(i)] for i in todo])
            for image, row in zip(todo, margins, strict=True):
                pairs = zip(texts(image), row, strict=True)
                scores[image] = [text._replace(margin=margin) for text, margin in pairs]


def encode(model: Blip, batch: list[Decoded]) -> EncodedImages:
    size = model.vision.config.image_size
    return model.encode_images(stack([image.pixels[size] for image in batch]))
