"""The likelihood ratio: how much likelier a captioner finds a text for having seen the image.

After Lin et al. 2023. They compare with an image of noise; flat grey tells true texts from swapped
ones better.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from capfilt.backends.blip.pixels import encode
from capfilt.backends.runtime import Runtime
from capfilt.blip.models import CaptionModel, EncodedImages
from capfilt.blip.tokenizer import CAPTION_TOKENS, Tokenizer
from capfilt.settings.captioning import BLIP_PROMPT

GREY = 128


class LikelihoodRatio:
    def __init__(self, model: CaptionModel, tokenizer: Tokenizer, runtime: Runtime) -> None:
        self.model, self.tokenizer, self.runtime = model, tokenizer, runtime
        self.limit = min(CAPTION_TOKENS, model.text.config.max_positions)

    @cached_property
    def blank(self) -> EncodedImages:
        size = self.model.vision.config.image_size
        return encode(self.model, [np.full((size, size, 3), GREY, np.uint8)], self.runtime)

    def __call__(self, images: EncodedImages, texts: Sequence[str]) -> Tensor:
        """In nats, [B * N]."""
        return self.by_token(images, texts).sum(1)

    def by_token(self, images: EncodedImages, texts: Sequence[str]) -> Tensor:
        return self.log_probabilities(images, texts) - self.log_probabilities(self.blank, texts)

    def log_probability(self, images: EncodedImages, texts: Sequence[str]) -> Tensor:
        return self.log_probabilities(images, texts).sum(1)

    def prior(self, texts: Sequence[str]) -> Tensor:
        """Their log-probabilities with no picture to go by."""
        return self.log_probability(self.blank, texts)

    def log_probabilities(self, images: EncodedImages, texts: Sequence[str]) -> Tensor:
        tokens, counted = self.tokenizer.captions(texts, BLIP_PROMPT, self.limit)
        upload = self.runtime.upload
        return self.model.log_probabilities(upload(tokens), upload(counted), images)
