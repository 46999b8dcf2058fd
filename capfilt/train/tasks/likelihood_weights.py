"""Weighs a trained adapter against the likelihood ratio, on images that it has not seen."""

from random import Random

import torch

from capfilt.backends.blip.likelihood import LikelihoodRatio
from capfilt.blip.fusion import Fusion
from capfilt.io.prefetch import batched
from capfilt.train.regression import logistic_regression
from capfilt.train.tasks.adapter_filter import MatchTask

ROUNDS = 6


def fit_fusion(task: MatchTask, ratio: LikelihoodRatio) -> Fusion:
    """Fit the weights on true texts and swapped ones, so that a threshold of 0.5 separates them
    evenly."""
    progress, found, truth = task.job.progress, [], []
    rng = Random(task.job.settings.seed)
    lessons = [lesson for _ in range(ROUNDS) for lesson in task.lessons(task.held_out, 0, rng)]
    progress.start("weighing the likelihood", len(lessons))
    for batch in batched(lessons, task.size):
        with torch.no_grad(), task.job.mixed_precision():
            images, texts = (
                task.encode(batch),
                [text for lesson in batch for text in lesson.texts[:2]],
            )
            found.append(torch.stack([task.margins(images, texts), ratio(images, texts)], 1).cpu())
        truth += [known for lesson in batch for known in lesson.truth[:2]]
        progress.advance(len(batch), len(batch))
    rows = [row for row, known in enumerate(truth) if known is not None]
    labels = torch.tensor([truth[row] for row in rows])
    return Fusion(*logistic_regression(torch.cat(found)[rows].float(), labels).tolist())
