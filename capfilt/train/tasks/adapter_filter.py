"""The task of an adapter filter: a frozen captioner learns to tell right from wrong text."""

import random
from collections.abc import Iterator
from itertools import chain, count, islice

import torch
from torch import Tensor
from torch.nn import functional as F

from capfilt.blip.models import EncodedImages, MatchModel
from capfilt.blip.tokenizer import MATCH_TOKENS, Tokenizer
from capfilt.errors import UsageError
from capfilt.io.prefetch import batched
from capfilt.settings.training import FilterTuningSettings
from capfilt.train import verdict
from capfilt.train.data.corpus import Corpus
from capfilt.train.data.holding_out import MOST_VALIDATION_IMAGES, share_of
from capfilt.train.filter_data.lessons import Lesson, lesson
from capfilt.train.filter_data.pairing import TrainingImage, pair_up
from capfilt.train.job import Job
from capfilt.train.loop import Metrics, Task

LEAST_FOR_FUSION = 20


class MatchTask(Task[list[Lesson]]):
    model: MatchModel

    def __init__(
        self,
        model: MatchModel,
        tokenizer: Tokenizer,
        corpus: Corpus,
        job: Job[FilterTuningSettings],
    ) -> None:
        super().__init__()
        assert corpus.features
        self.model, self.tokenizer, self.features, self.job = model, tokenizer, corpus.features, job
        self.hard_share, self.size = job.settings.hard_negatives or 0, job.runtime.batch_size
        rng, images = random.Random(job.settings.seed), distinct_images(corpus)
        shuffled = rng.sample(images, len(images))
        held_out = min(int(len(images) * share_of(len(images), job)), MOST_VALIDATION_IMAGES)
        self.held_out, self.images = shuffled[:held_out], shuffled[held_out:]
        self.validation = self.lessons(self.held_out, self.hard_share, rng)
        if len(self.images) < 2:
            raise UsageError(
                f"training needs two or more images with texts; found {len(self.images)}"
            )
        if job.settings.fuse_likelihood and held_out < LEAST_FOR_FUSION:
            raise UsageError(
                f"--fuse-likelihood needs {LEAST_FOR_FUSION} held-out images, not {held_out}; "
                "raise --validation-share"
            )
        self.batches_in_all = -(-(len(self.images) // 2 * 2) // self.size)
        self.batches_per_epoch = self.batches_in_all / job.ranks.count

    def batches(self, start: int) -> Iterator[list[Lesson]]:
        ranks = self.job.ranks
        first_epoch, skipped = divmod(start * ranks.count + ranks.rank, self.batches_in_all)
        onward = (batch for epoch in count(first_epoch) for batch in self.epoch(epoch))
        return islice(onward, skipped, None, ranks.count)

    def epoch(self, number: int) -> Iterator[list[Lesson]]:
        rng = random.Random(f"{self.job.settings.seed} {number}")
        return batched(self.lessons(self.images, self.hard_share, rng), self.size)

    def lessons(
        self, images: list[TrainingImage], hard_share: float, rng: random.Random
    ) -> list[Lesson]:
        examples, seed = pair_up(images, hard_share, rng), f"{rng.random()}"
        return [lesson(example, self.job.settings, seed) for example in examples]

    def forward(self, batch: list[Lesson]) -> dict[str, Tensor]:
        return {"itm": F.binary_cross_entropy_with_logits(*self.judge(batch))}

    def validate(self) -> Metrics:
        metrics: Metrics = {"images": len(self.held_out)}
        if self.validation:
            margins, labels = self.judge_all(self.validation)
            metrics |= {
                "itm": F.binary_cross_entropy_with_logits(margins, labels).item(),
                "accuracy": ((margins >= 0) == labels.bool()).float().mean().item(),
            } | separation(margins, labels)
        if len(self.held_out) < verdict.ENOUGH_IMAGES:
            seen = self.lessons(self.images[: verdict.SEEN_IMAGES], 0, random.Random(0))
            metrics |= {"seen_images": len(seen)} | separation(*self.judge_all(seen), "seen_")
        return metrics

    def judge_all(self, lessons: list[Lesson]) -> tuple[Tensor, Tensor]:
        margins, labels = zip(*map(self.judge, batched(lessons, self.size)), strict=True)
        return torch.cat(margins), torch.cat(labels)

    def judge(self, batch: list[Lesson]) -> tuple[Tensor, Tensor]:
        """The margin and the label of each text whose truth is known."""
        truth = [known for item in batch for known in item.truth]
        rows = [row for row, known in enumerate(truth) if known is not None]
        margins = self.margins(self.encode(batch), [text for item in batch for text in item.texts])
        return margins[rows], margins.new_tensor([truth[row] for row in rows])

    def encode(self, batch: list[Lesson]) -> EncodedImages:
        return self.model.encode_features(self.features.load([item.checksum for item in batch]))

    def margins(self, images: EncodedImages, texts: list[str]) -> Tensor:
        limit = min(MATCH_TOKENS, self.model.text.config.max_positions)
        tokens, mask = map(
            self.job.runtime.upload, self.tokenizer.batch(texts, self.tokenizer.enc, limit)
        )
        if self.training and self.job.settings.gradient_checkpointing:
            # The usual way, which skips the padding, goes around the checkpointed blocks.
            return self.model.margin(self.model.text.encode(tokens, mask, images.key_values))
        return self.model(tokens, mask, images)


def separation(margins: Tensor, labels: Tensor, prefix: str = "") -> Metrics:
    return verdict.separation(margins[labels == 1].tolist(), margins[labels == 0].tolist(), prefix)


def distinct_images(corpus: Corpus) -> list[TrainingImage]:
    """Copies of one image become one, with all their texts."""
    texts: dict[str, dict[str, None]] = {}
    for pair in chain.from_iterable(map(corpus.pairs, corpus.shards)):
        texts.setdefault(pair.checksum, {})[pair.text] = None
    return [TrainingImage(checksum, tuple(image_texts)) for checksum, image_texts in texts.items()]
