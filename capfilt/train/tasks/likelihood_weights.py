"""Weighs a trained adapter against the likelihood ratio, on images that it has not seen."""

from random import Random

import torch
from torch import Tensor
from torch.nn import functional as F

from capfilt.backends.blip.likelihood import LikelihoodRatio
from capfilt.blip.fusion import Fusion
from capfilt.io.prefetch import batched
from capfilt.train.tasks.adapter_filter import MatchTask

ROUNDS = 6
# Keeps the weights finite where the held-out pairs can be parted without a mistake.
RIDGE = 1e-3


def fit_fusion(task: MatchTask, ratio: LikelihoodRatio) -> Fusion:
    """On true texts and swapped ones, so that 0.5 parts those evenly."""
    progress, found, truth = task.job.progress, [], []
    rng = Random(task.job.settings.seed)
    lessons = [own for _ in range(ROUNDS) for own in task.lessons(task.held_out, 0, rng)]
    progress.start("weighing the likelihood", len(lessons))
    for batch in batched(lessons, task.size):
        with torch.no_grad(), task.job.mixed_precision():
            images, texts = task.encode(batch), [text for own in batch for text in own.texts[:2]]
            found.append(torch.stack([task.margins(images, texts), ratio(images, texts)], 1).cpu())
        truth += [known for own in batch for known in own.truth[:2]]
        progress.advance(len(batch), len(batch))
    rows = [row for row, known in enumerate(truth) if known is not None]
    labels = torch.tensor([truth[row] for row in rows])
    return Fusion(*logistic_regression(torch.cat(found)[rows].float(), labels).tolist())


def logistic_regression(inputs: Tensor, labels: Tensor) -> Tensor:
    weights = inputs.new_zeros(inputs.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.binary_cross_entropy_with_logits(inputs @ weights, labels.to(inputs))
        value = value + RIDGE * weights.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return weights.detach()
