"""Moves an ensemble's weights towards a user's examples, as far as their number warrants."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from random import Random

import numpy as np
import torch
from torch.nn import functional as F

from capfilt.backends.ensemble.recipe import BIAS, Recipe, TextKind
from capfilt.train import verdict
from capfilt.train.ensemble.examples import Example
from capfilt.train.regression import logistic_regression

# A Gaussian prior on how far the best weights lie from the start. Each weight is expected to move
# by WEIGHT_SPREAD of itself, and a usual text's margin by MARGIN_SPREAD logits.
WEIGHT_SPREAD, MARGIN_SPREAD = 0.5, 1.0
MOST_SWAPPED_KEPT = 0.05
FOLDS = 5


@dataclass(frozen=True)
class Fitting:
    start: Recipe
    examples: Sequence[Example]
    anchors: Sequence[Example] = ()
    """Unmarked texts that the starting weights reject. They keep the fit rejecting them: with marks
    of kept pairs alone, it could flatten the weights until anything passed."""
    are_swapped: bool = False
    """Whether the wrong examples are other images' texts, of which few may pass."""

    def fitted(self) -> Recipe:
        weights = {kind: self.weights_for(kind) for kind in self.start.weights}
        return replace(self.start, weights=weights)

    def weights_for(self, kind: TextKind) -> dict[str, float]:
        """A kind of text keeps the start's weights unless it has both right and wrong examples."""
        examples = [example for example in self.examples if example.kind == kind]
        if len({example.right for example in examples}) < 2:
            return self.start.weights[kind]
        anchors = islice(
            cycle(anchor for anchor in self.anchors if anchor.kind == kind), len(examples)
        )
        weights = likeliest_weights(self.start, kind, [*examples, *anchors])
        if self.are_swapped:
            recipe = replace(self.start, weights={kind: weights})
            weights[BIAS] -= needed_cut(
                [example.margin(recipe) for example in examples if not example.right]
            )
        return {name: float(f"{weight:.5g}") for name, weight in weights.items()}

    def figures(self, seed: int) -> dict[str, float]:
        """Return figures for the start and for the fit. Each example is judged by a fit that has
        not seen its image."""
        images = list(dict.fromkeys(example.image for example in self.examples))
        Random(seed).shuffle(images)
        folds = {image: number % FOLDS for number, image in enumerate(images)}
        fits = [
            replace(self, examples=[e for e in self.examples if folds[e.image] != fold]).fitted()
            for fold in range(FOLDS)
        ]
        right = sum(example.right for example in self.examples)
        counts = {"images": len(images), "right": right, "wrong": len(self.examples) - right}
        before = [example.margin(self.start) for example in self.examples]
        after = [example.margin(fits[folds[example.image]]) for example in self.examples]
        figures = {f"validation_{name}": count for name, count in counts.items()}
        figures |= {} if self.are_swapped else {"marks": len(self.examples)}
        return figures | self.judged(before, "start_") | self.judged(after, "validation_")

    def judged(self, margins: list[float], prefix: str) -> dict[str, float]:
        values = torch.tensor(margins).float()
        labels = torch.tensor([float(example.right) for example in self.examples])
        loss = {f"{prefix}itm": F.binary_cross_entropy_with_logits(values, labels).item()}
        true, wrong = values[labels == 1].tolist(), values[labels == 0].tolist()
        return verdict.separation(true, wrong, prefix) | loss


def likeliest_weights(
    start: Recipe, kind: TextKind, examples: Sequence[Example]
) -> dict[str, float]:
    """The likeliest weights, given the examples and the prior."""
    weights = {name: weight for name, weight in start.weights[kind].items() if name != BIAS}
    rows = [[weight * e.signals.get(name, 0) for name, weight in weights.items()] for e in examples]
    terms = torch.tensor(rows, dtype=torch.float64)
    usual = terms.mean(0)
    inputs = F.pad((terms - usual) * WEIGHT_SPREAD, (0, 1), value=MARGIN_SPREAD)
    offsets = inputs.new_tensor([example.margin(start) for example in examples])
    labels = inputs.new_tensor([example.right for example in examples])
    found = logistic_regression(inputs, labels, offsets, ridge=0.5 / len(examples))
    changes, shift = found[:-1] * WEIGHT_SPREAD, found[-1] * MARGIN_SPREAD
    bias = start.weights[kind].get(BIAS, 0) + float(shift - changes @ usual)
    changed = zip(weights.items(), changes.tolist(), strict=True)
    return {BIAS: bias} | {name: weight * (1 + change) for (name, weight), change in changed}


def needed_cut(swapped_margins: Sequence[float]) -> float:
    """How far the cut must rise, so that few swapped texts pass."""
    return max(0, float(np.quantile(swapped_margins, 1 - MOST_SWAPPED_KEPT)))
