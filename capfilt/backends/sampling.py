"""Choosing the next token. Shapes: R rows, T tokens so far, V vocabulary."""

import numpy as np
import torch
from torch import Tensor

from capfilt.records import fingerprint

TOP_K = 50


def penalize_repeats(scores: Tensor, tokens: Tensor, penalty: float) -> Tensor:
    """Make each token of [R, T] less likely in the scores [R, V]."""
    seen = scores.gather(1, tokens)
    return scores.scatter(1, tokens, torch.where(seen < 0, seen * penalty, seen / penalty))


def sample_nucleus(logits: Tensor, noise: Tensor, top_k: int, top_p: float) -> Tensor:
    """Return the tokens [R] at which each nucleus's cumulative probability passes `noise` [R],
    which is in [0, 1)."""
    top = logits.topk(min(top_k or logits.shape[1], logits.shape[1]))
    probabilities = top.values.softmax(-1)
    inside = probabilities.cumsum(-1) - probabilities < top_p
    cumulative = (probabilities * inside).cumsum(-1)
    choice = (cumulative < noise[:, None] * cumulative[:, -1:]).sum(-1, keepdim=True)
    return top.indices.gather(1, choice)[:, 0]


def sampling_noise(seed: object, steps: int) -> Tensor:
    """Return one caption's random numbers. They depend only on `seed`, so batching can't change
    them."""
    generator = np.random.Generator(np.random.PCG64(int(fingerprint(seed), 16)))
    return torch.from_numpy(generator.random(steps, dtype=np.float32))
