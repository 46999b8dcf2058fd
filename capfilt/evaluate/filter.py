"""`capfilt eval filter`: how well a filter tells true texts from wrong ones."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress

import numpy as np

from capfilt.backends.base import MARGIN, Batch, ScorerSpec, Scores
from capfilt.backends.resolve import NOTHING, Given, Resolver
from capfilt.errors import CapfiltError, UnusableSample, UsageError
from capfilt.evaluate.testset import TestSet
from capfilt.io.prefetch import Decoded
from capfilt.progress import Progress
from capfilt.readers.fields import MISSING, look_up, texts_in
from capfilt.readers.paths import Inputs
from capfilt.records import WEB, Sample, Text
from capfilt.rules.scores import probability, unreadable
from capfilt.settings.measuring import EvalSettings
from capfilt.settings.run import BackendSettings

TRUE, SWAPPED = "true", "swapped"

# Kind of text -> sample position -> its texts of that kind.
Texts = dict[str, dict[int, tuple[str, ...]]]
# Sample position -> kind of text -> the scores of each.
Measured = dict[int, dict[str, list[Scores]]]


@dataclass(frozen=True)
class TextFigures:
    texts: int
    kept: float
    """The share at or over the threshold."""
    auc: float | None
    """The chance that a true text outscores one of these; None for the true texts themselves."""


@dataclass(frozen=True)
class PairFigures:
    pairs: int
    accuracy: float
    """The share in which the true text outscores the wrong one."""


@dataclass(frozen=True)
class FilterEvaluation:
    images: int
    threshold: float
    figures: dict[str, TextFigures]
    """For `true`, and for each wrong field or else `swapped`."""
    pairs: dict[str, PairFigures]


def auc(true: Sequence[float], wrong: Sequence[float]) -> float:
    """The area under the ROC curve. Ties count half."""
    ordered = np.sort(wrong)
    beaten = np.searchsorted(ordered, true, "left") + np.searchsorted(ordered, true, "right")
    return float(beaten.mean() / 2 / len(wrong))


def evaluate_filter(
    inputs: Inputs, settings: EvalSettings, progress: Progress, given: Given = NOTHING
) -> FilterEvaluation:
    spec, test_set = (
        Resolver(settings.to(BackendSettings), given).scorer(),
        TestSet(inputs, settings),
    )
    texts = collect_texts(test_set.samples(), settings)
    pairs = {field: collect_pairs(test_set.samples(), field) for field in settings.pair_field}
    margins, images = score_texts(pairs | texts, test_set, spec, progress)
    figures = {
        kind: TextFigures(
            texts=len(margins[kind]),
            kept=float((probability(margins[kind]) >= settings.threshold).mean()),
            auc=None if kind == TRUE else auc(margins[TRUE], margins[kind]),
        )
        for kind in texts
    }
    won = {field: np.greater(margins[field][::2], margins[field][1::2]) for field in pairs}
    ranked = {field: PairFigures(len(wins), float(wins.mean())) for field, wins in won.items()}
    return FilterEvaluation(images, settings.threshold, figures, ranked)


def score_texts(
    texts: Texts, test_set: TestSet, spec: ScorerSpec, progress: Progress, source: str = WEB
) -> tuple[dict[str, list[float]], int]:
    """The margins of each kind of text, and the number of images that could be read."""
    images = measure_texts(texts, test_set, spec, progress, source).values()
    margins = {
        kind: [scores[MARGIN] for image in images for scores in image[kind]] for kind in texts
    }
    if not all(margins.values()):
        raise CapfiltError("too few readable images to evaluate on; `capfilt inspect` shows why")
    return margins, len(images)


def measure_texts(
    texts: Texts, test_set: TestSet, spec: ScorerSpec, progress: Progress, source: str = WEB
) -> Measured:
    """A text that the filter can't read gets the lowest margin, since a run would drop it."""
    scorer = spec.load()
    runtime = scorer.runtime

    def judge(images: Sequence[Decoded]) -> Measured:
        batch = Batch(images)
        judged: Measured = {image.sample.position: {} for image in images}
        for kind, by_position in texts.items():
            lists = [by_position[position] for position in judged]
            found = scorer.score(
                batch, [[Text(source, text) for text in image_texts] for image_texts in lists]
            )
            for scores in compress(chain(*found), unreadable(list(chain(*lists)), spec.scripts)):
                scores[MARGIN] = -np.inf
            for image, image_scores in zip(judged.values(), found, strict=True):
                image[kind] = image_scores
        return judged

    measured: Measured = {}
    for batch in test_set.batches("scoring", scorer.views, runtime.batch_size, progress):
        for judged in runtime.in_batches(batch, judge):
            measured |= judged
    return measured


def collect_pairs(samples: Iterator[Sample], field: str) -> dict[int, tuple[str, ...]]:
    """Return each sample's texts from a field of pairs: a true one, a wrong one, a true one, and so
    on."""
    found = {}
    for sample in samples:
        texts: list[str] = []
        pairs = look_up(sample.metadata, field)
        for pair in [] if pairs in (MISSING, None) else pairs if type(pairs) is list else [None]:
            match pair:
                case [str(), str()]:
                    texts += pair
                case _:
                    raise UsageError(f"{field} of {sample.key} is no list of [true, wrong] texts")
        found[sample.position] = tuple(texts)
    if not any(found.values()):
        raise UsageError(f"no pairs in --pair-field {field}; `capfilt inspect` shows the fields")
    return found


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
    for field in settings.wrong_field:
        if not any(texts[field].values()):
            raise UsageError(
                f"no texts in --wrong-field {field}; the fields are {', '.join(names)}"
            )
    return texts if settings.wrong_field else texts | {SWAPPED: swap(texts[TRUE], settings.seed)}


def swap(true: dict[int, tuple[str, ...]], seed: int) -> dict[int, tuple[str, ...]]:
    """Give each image another image's texts, except those that it has too."""
    ring = random.Random(seed).sample(list(true), len(true))
    swapped = {
        position: tuple(text for text in true[other] if text not in true[position])
        for position, other in zip(ring, ring[1:] + ring[:1], strict=True)
    }
    if not any(swapped.values()):
        raise UsageError("swapping needs two or more images with different texts")
    return swapped
