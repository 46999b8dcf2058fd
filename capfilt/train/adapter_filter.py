"""`capfilt finetune filter --adapter`: teaches a frozen captioner to tell right from wrong text."""

import logging
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import count, islice

import torch
from torch import Tensor
from torch.nn import functional as F

from capfilt import hub
from capfilt.config import FinetuneSettings, InferenceSettings, ModelSettings
from capfilt.errors import UsageError
from capfilt.formats.paths import Inputs
from capfilt.formats.reading import open_dataset, read_dataset
from capfilt.inference.features import FeatureCache
from capfilt.inference.prefetch import batched, decoded_batches
from capfilt.inference.runtime import DTYPES, Runtime
from capfilt.model import adapter
from capfilt.model.blip import MatchModel
from capfilt.model.huggingface import load_caption_model
from capfilt.model.tokenizer import MATCH_TOKENS, Tokenizer
from capfilt.progress import Progress
from capfilt.records import Shard, fingerprint
from capfilt.storage import Location
from capfilt.train.loop import Metrics, Schedule, Trainer
from capfilt.train.pairing import Example, TrainingImage, pair_up

# Settings that the weights don't depend on, or that are recorded in resolved form.
INCIDENTAL = ("device", "feature_cache", "image_root", "checkpoint_every", "captioner")

log = logging.getLogger("capfilt")


class MatchTask:
    def __init__(
        self,
        model: MatchModel,
        tokenizer: Tokenizer,
        features: FeatureCache,
        images: list[TrainingImage],
        settings: FinetuneSettings,
        runtime: Runtime,
    ) -> None:
        self.model, self.tokenizer, self.features = model, tokenizer, features
        self.settings, self.runtime = settings, runtime
        rng = random.Random(settings.seed)
        shuffled, held_out = (
            rng.sample(images, len(images)),
            int(len(images) * settings.validation_share),
        )
        self.training = shuffled[held_out:]
        self.validation = pair_up(shuffled[:held_out], settings.hard_negatives, rng)
        if len(self.training) < 2:
            raise UsageError(
                f"training needs two or more images with texts; found {len(self.training)}"
            )
        self.steps_per_epoch = -(-(len(self.training) // 2 * 2) // runtime.batch_size)

    def batches(self, start: int) -> Iterator[list[Example]]:
        first_epoch, skipped = divmod(start, self.steps_per_epoch)
        onward = (batch for epoch in count(first_epoch) for batch in self.epoch(epoch))
        return islice(onward, skipped, None)

    def epoch(self, number: int) -> Iterator[list[Example]]:
        rng = random.Random(f"{self.settings.seed} {number}")
        examples = pair_up(self.training, self.settings.hard_negatives, rng)
        return batched(examples, self.runtime.batch_size)

    def losses(self, batch: list[Example]) -> dict[str, Tensor]:
        return {"itm": F.binary_cross_entropy_with_logits(*self.judge(batch))}

    def validate(self) -> Metrics:
        if not self.validation:
            return {}
        judged = [self.judge(batch) for batch in batched(self.validation, self.runtime.batch_size)]
        margins, labels = (torch.cat(part) for part in zip(*judged, strict=True))
        return {
            "validation_itm": F.binary_cross_entropy_with_logits(margins, labels).item(),
            "validation_accuracy": ((margins >= 0) == labels.bool()).float().mean().item(),
        }

    def judge(self, batch: list[Example]) -> tuple[Tensor, Tensor]:
        """Each text's margin and label. A partner's text is right if the image has it too."""
        device, precision = self.model.device, self.runtime.precision
        texts = [text for example in batch for text in example.texts]
        labels = [text in example.image.texts for example in batch for text in example.texts]
        limit = min(MATCH_TOKENS, self.model.text.config.max_positions)
        tokens, mask = self.tokenizer.batch(texts, self.tokenizer.enc, limit)
        images = self.model.encode_features(self.features.load([e.image.checksum for e in batch]))
        with torch.autocast(device.type, DTYPES[precision], enabled=precision != "fp32"):
            margins = self.model(tokens.to(device), mask.to(device), images)
        return margins, margins.new_tensor(labels)


def train_adapter(
    inputs: Inputs, output: Location, settings: FinetuneSettings, progress: Progress
) -> Metrics:
    runtime = Runtime.choose(InferenceSettings(**settings.values_of(ModelSettings)))
    if runtime.precision not in ("fp32", "bf16"):
        raise UsageError(f"training needs --precision fp32 or bf16, not {runtime.precision}")
    if (output / "config.json").info():
        raise UsageError(f"{output} holds another model; give -o a folder of its own")
    shards = open_dataset(inputs, settings)
    checkpoint = hub.find_captioner(settings.captioner)
    tokenizer, backbone = Tokenizer(checkpoint), runtime.place(load_caption_model(checkpoint))
    cache = (
        Location.of(settings.feature_cache) if settings.feature_cache else output / "work/features"
    )
    features = FeatureCache(cache, backbone.vision, checkpoint, runtime)
    images = extract_features(shards, features, settings, runtime.batch_size, progress)

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        model = adapter.attach(backbone, settings.rank)
    task = MatchTask(model, tokenizer, features, images, settings, runtime)
    schedule = Schedule(
        steps=settings.epochs * task.steps_per_epoch,
        learning_rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
        warmup_steps=settings.warmup_steps,
        checkpoint_every=settings.checkpoint_every,
    )
    recipe = {name: value for name, value in asdict(settings).items() if name not in INCIDENTAL}
    recipe |= {"precision": runtime.precision, "batch_size": runtime.batch_size}
    identity = fingerprint(checkpoint.digest, recipe, images)
    metrics = Trainer(task, schedule, output / "work", identity).fit(progress)

    training = {"images": len(task.training), "settings": recipe, "metrics": metrics}
    config = {"backbone": checkpoint.identity, "rank": settings.rank, "training": training}
    adapter.save_adapter(model, output, config)
    return metrics


def extract_features(
    shards: list[Shard],
    features: FeatureCache,
    settings: FinetuneSettings,
    batch_size: int,
    progress: Progress,
) -> list[TrainingImage]:
    """Cache every usable image's features. Copies of one image become one, with all their texts."""
    texts: dict[str, dict[str, None]] = {}
    skipped: Counter[str] = Counter()
    progress.start("image features", 1)
    done = 0.0
    samples = read_dataset(shards, settings)
    for batch in decoded_batches(samples, [features.size], settings.max_pixels, batch_size):
        usable = []
        for image in batch:
            if image.sample.problem or not image.sample.texts or not image.checksum:
                skipped[image.sample.problem or "no text"] += 1
            else:
                usable.append(image)
                texts.setdefault(image.checksum, {}).update(dict.fromkeys(image.sample.texts))
        features.add(usable)
        progress.advance(batch[-1].sample.progress - done, len(batch))
        done = batch[-1].sample.progress
    for reason, number in skipped.items():
        log.warning("left out %d samples: %s", number, reason)
    return [TrainingImage(checksum, tuple(own)) for checksum, own in texts.items()]
