"""`capfilt eval labels`: how many of a captioner's mistakes get through a filter."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from capfilt.backends.base import MARGIN, Scores
from capfilt.backends.resolve import NOTHING, Given, Resolver
from capfilt.errors import UsageError
from capfilt.evaluate.filter import auc, measure_texts
from capfilt.evaluate.testset import TestSet
from capfilt.io import images
from capfilt.io.storage import Location
from capfilt.progress import Progress
from capfilt.readers.fields import texts_in
from capfilt.readers.labels import Label, read_labels
from capfilt.readers.paths import Inputs
from capfilt.readers.reading import read_dataset
from capfilt.records import SYNTHETIC, Sample
from capfilt.rules.scores import probability
from capfilt.settings.measuring import LabelEvalSettings
from capfilt.settings.reading import NO_FIELD
from capfilt.settings.run import BackendSettings

IMAGE_SUFFIX = re.compile(rf"\.({'|'.join(images.SUFFIXES)})$", re.I)

log = logging.getLogger("capfilt")


@dataclass(frozen=True)
class CaptionFigures:
    captions: int
    wrong: float
    """The share of the captions that are wrong."""
    mean_words: float
    distinct_words: int


@dataclass(frozen=True)
class GroupFigures:
    images: int
    auc: float | None
    """The chance that a right caption outscores a wrong one; None without both."""
    labelled: CaptionFigures
    kept: CaptionFigures
    """The captions at or over the threshold."""
    chosen: CaptionFigures
    """Each image's best kept caption, which is what a run with `--candidates` writes."""


@dataclass(frozen=True)
class LabelEvaluation:
    threshold: float
    groups: dict[str, GroupFigures]


class Judged(NamedTuple):
    label: Label
    scores: Scores


class LabelledSet(TestSet):
    """The input's images that have labels."""

    settings: LabelEvalSettings

    def __init__(self, inputs: Inputs, settings: LabelEvalSettings) -> None:
        self.labels: dict[str, list[Label]] = {}
        for label in read_labels(Location.of(settings.labels), settings):
            self.labels.setdefault(image_name(label.image), []).append(label)
        super().__init__(inputs, settings.changed(text_field=NO_FIELD))  # The labels have them.

    def name_of(self, sample: Sample) -> str:
        field = self.settings.name_field
        return image_name("".join(texts_in(sample, field, self.settings)) if field else sample.key)

    def usable(self) -> Iterator[Sample]:
        samples = read_dataset(self.shards, self.settings)
        return (s for s in samples if not s.problem and self.name_of(s) in self.labels)

    def choose(self) -> set[int]:
        found: dict[str, int] = {}
        for sample in self.usable():
            if (name := self.name_of(sample)) in found:
                raise UsageError(f"two images are named {name}; give a --name-field that differs")
            found[name] = sample.position
            if len(found) == self.settings.limit:
                return set(found.values())
        if missing := [
            labels[0].image for name, labels in self.labels.items() if name not in found
        ]:
            if not found:
                raise UsageError(
                    f"the input has none of the labelled images, such as {missing[0]}; "
                    "--name-field says which field holds their names"
                )
            log.warning("the input lacks %d labelled images, such as %s", len(missing), missing[0])
        return set(found.values())


def image_name(name: str) -> str:
    """Normalise a name for matching: a sample's key has no suffix, but people name an image's
    file."""
    return IMAGE_SUFFIX.sub("", name.strip().replace("\\", "/").removeprefix("./"))


def judge_labels(
    inputs: Inputs, settings: LabelEvalSettings, progress: Progress, given: Given = NOTHING
) -> list[Judged]:
    spec = Resolver(settings.to(BackendSettings), given).scorer()
    test_set = LabelledSet(inputs, settings)
    labels = {s.position: test_set.labels[test_set.name_of(s)] for s in test_set.samples()}
    captions = {
        position: tuple(label.caption for label in image_labels)
        for position, image_labels in labels.items()
    }
    measured = measure_texts({SYNTHETIC: captions}, test_set, spec, progress, SYNTHETIC)
    return [
        one
        for position, by_kind in measured.items()
        for one in map(Judged, labels[position], by_kind[SYNTHETIC])
    ]


def evaluate_labels(
    inputs: Inputs, settings: LabelEvalSettings, progress: Progress, given: Given = NOTHING
) -> LabelEvaluation:
    groups: dict[str, list[Judged]] = {}
    for one in judge_labels(inputs, settings, progress, given):
        groups.setdefault(one.label.group, []).append(one)
    figures = {name: group_figures(judged, settings.threshold) for name, judged in groups.items()}
    return LabelEvaluation(settings.threshold, figures)


def group_figures(judged: Sequence[Judged], threshold: float) -> GroupFigures:
    right, wrong = (
        [one.scores[MARGIN] for one in judged if one.label.wrong == is_wrong]
        for is_wrong in (False, True)
    )
    kept = [one for one in judged if probability(one.scores[MARGIN]) >= threshold]
    best = {
        image_name(one.label.image): one for one in sorted(kept, key=lambda one: one.scores[MARGIN])
    }
    return GroupFigures(
        images=len({image_name(one.label.image) for one in judged}),
        auc=auc(right, wrong) if right and wrong else None,
        labelled=caption_figures(judged),
        kept=caption_figures(kept),
        chosen=caption_figures(list(best.values())),
    )


def caption_figures(judged: Sequence[Judged]) -> CaptionFigures:
    if not judged:
        return CaptionFigures(0, 0, 0, 0)
    words = [re.findall(r"\w+", one.label.caption.lower()) for one in judged]
    return CaptionFigures(
        captions=len(judged),
        wrong=fmean(one.label.wrong for one in judged),
        mean_words=fmean(map(len, words)),
        distinct_words=len({word for caption_words in words for word in caption_words}),
    )
