"""`capfilt eval filter`: how well a filter tells true texts from wrong ones."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from capfilt import hub
from capfilt.config import EvalSettings
from capfilt.errors import CapfiltError, UnusableSample, UsageError
from capfilt.formats.fields import texts_in
from capfilt.formats.paths import Inputs
from capfilt.formats.reading import open_dataset, read_dataset
from capfilt.inference.features import FeatureCache
from capfilt.inference.filter import Filter
from capfilt.inference.prefetch import Decoded, decoded_batches
from capfilt.model.blip import EncodedImages
from capfilt.progress import Progress
from capfilt.records import Sample
from capfilt.selection import probability
from capfilt.storage import Location

TRUE, SWAPPED = "true", "swapped"

# Kind of text -> sample position -> its texts of that kind.
Texts = dict[str, dict[int, tuple[str, ...]]]


@dataclass(frozen=True)
class TextFigures:
    texts: int
    kept: float
    """The share at or over the threshold."""
    auc: float | None
    """The chance that a true text outscores one of these; None for the true texts themselves."""


@dataclass(frozen=True)
class FilterEvaluation:
    images: int
    threshold: float
    figures: dict[str, TextFigures]
    """For `true`, and for each wrong field or else `swapped`."""


def auc(true: Sequence[float], wrong: Sequence[float]) -> float:
    """The area under the ROC curve. Ties count half."""
    ordered = np.sort(wrong)
    beaten = np.searchsorted(ordered, true, "left") + np.searchsorted(ordered, true, "right")
    return float(beaten.mean() / 2 / len(wrong))


def evaluate_filter(inputs: Inputs, settings: EvalSettings, progress: Progress) -> FilterEvaluation:
    checkpoint, shards = hub.find_filter(settings.filter), open_dataset(inputs, settings)

    def samples() -> Iterator[Sample]:
        usable = (s for s in read_dataset(shards, settings) if s.texts and not s.problem)
        return islice(usable, settings.limit)

    texts = collect_texts(samples(), settings)
    filter = Filter(checkpoint, settings)
    vision, runtime = filter.model.vision, filter.runtime
    cache = None
    if settings.feature_cache:
        root = Location.of(settings.feature_cache)
        cache = FeatureCache(root, vision, filter.backbone, runtime)

    def encode(batch: Sequence[Decoded]) -> EncodedImages:
        if not cache:
            return runtime.encode(filter.model, [image.pixels[size] for image in batch])
        cache.add(batch)
        return filter.model.encode_features(cache.load([image.checksum for image in batch]))

    @torch.inference_mode()
    def judge(batch: Sequence[Decoded]) -> dict[str, list[list[float]]]:
        encoded = encode(batch)
        return {
            kind: filter.margins(encoded, [own[image.sample.position] for image in batch])
            for kind, own in texts.items()
        }

    margins: dict[str, list[float]] = {kind: [] for kind in texts}
    size, images = vision.config.image_size, 0
    progress.start("scoring", len(texts[TRUE]))
    for batch in decoded_batches(samples(), [size], settings.max_pixels, runtime.batch_size):
        usable = [image for image in batch if not image.sample.problem]
        for judged in runtime.in_batches(usable, judge):
            for kind, rows in judged.items():
                margins[kind] += [margin for row in rows for margin in row]
        images += len(usable)
        progress.advance(len(batch), len(batch))
    if not all(margins.values()):
        raise CapfiltError("too few readable images to evaluate on; `capfilt inspect` shows why")
    figures = {
        kind: TextFigures(
            texts=len(own),
            kept=float((probability(own) >= settings.threshold).mean()),
            auc=None if kind == TRUE else auc(margins[TRUE], own),
        )
        for kind, own in margins.items()
    }
    return FilterEvaluation(images, settings.threshold, figures)


def collect_texts(samples: Iterator[Sample], settings: EvalSettings) -> Texts:
    texts: Texts = {kind: {} for kind in (TRUE, *settings.wrong_field)}
    names: dict[str, None] = {}
    for sample in samples:
        names |= dict.fromkeys(sample.fields)
        texts[TRUE][sample.position] = sample.texts
        for field in settings.wrong_field:
            try:
                texts[field][sample.position] = texts_in(sample, field, settings)
            except UnusableSample as unusable:
                raise UsageError(f"{field} of sample {sample.key}: {unusable.reason}") from None
    if not texts[TRUE]:
        raise UsageError(
            "no sample has both an image and a text; `capfilt inspect` shows the fields"
        )
    for field in settings.wrong_field:
        if not any(texts[field].values()):
            raise UsageError(
                f"no texts in --wrong-field {field}; the fields are {', '.join(names)}"
            )
    return texts if settings.wrong_field else texts | {SWAPPED: swap(texts[TRUE], settings.seed)}


def swap(true: dict[int, tuple[str, ...]], seed: int) -> dict[int, tuple[str, ...]]:
    """Each image gets another's texts, less any that are also its own."""
    ring = random.Random(seed).sample(list(true), len(true))
    swapped = {
        position: tuple(text for text in true[other] if text not in true[position])
        for position, other in zip(ring, ring[1:] + ring[:1], strict=True)
    }
    if not any(swapped.values()):
        raise UsageError("swapping needs two or more images with different texts")
    return swapped
