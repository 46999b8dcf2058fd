"""Chooses the tokens for transformers' `generate`."""

import torch
from torch import Tensor
from transformers import LogitsProcessor

from capfilt.backends.sampling import TOP_K, sample_nucleus
from capfilt.settings.captioning import CaptionSettings


class TokenChooser(LogitsProcessor):
    """Chooses each token in `generate`'s place, so that a caption's random numbers don't depend on
    its batch. It also records where the prompt ends, which differs by architecture."""

    def __init__(self, settings: CaptionSettings, noise: Tensor) -> None:
        self.settings, self.noise = settings, noise
        self.prompt_length: int | None = None
        self.log_probabilities: list[Tensor] = []

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        settings = self.settings
        if self.prompt_length is None:
            self.prompt_length = input_ids.shape[1]
        if settings.decoding == "beam":
            return scores
        if settings.decoding == "greedy":
            chosen = scores.argmax(-1)
        else:
            noise = self.noise[:, input_ids.shape[1] - self.prompt_length]
            top_k = TOP_K if settings.top_k is None else settings.top_k
            chosen = sample_nucleus(
                scores / (settings.temperature or 1), noise, top_k, settings.top_p
            )
        self.log_probabilities.append(scores.log_softmax(-1).gather(1, chosen[:, None]))
        return torch.full_like(scores, -torch.inf).scatter(1, chosen[:, None], 0)
