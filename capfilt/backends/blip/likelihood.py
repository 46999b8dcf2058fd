"""The likelihood ratio: how much likelier a captioner finds a text for having seen the image.

After Lin et al. 2023. Seeing nothing is seeing flat grey, which parts true texts from swapped ones
better than their noise does.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from capfilt.backends.runtime import Runtime
from capfilt.blip.models import CaptionModel, EncodedImages
from capfilt.blip.tokenizer import CAPTION_TOKENS, Tokenizer
from capfilt.config import CaptionSettings

GREY = 128


class LikelihoodRatio:
    def __init__(self, model: CaptionModel, tokenizer: Tokenizer, runtime: Runtime) -> None:
        self.model, self.tokenizer, self.runtime = model, tokenizer, runtime
        self.limit = min(CAPTION_TOKENS, model.text.config.max_positions)

    @cached_property
    def blank(self) -> EncodedImages:
        size = self.model.vision.config.image_size
        return self.runtime.encode(self.model, [np.full((size, size, 3), GREY, np.uint8)])

    def __call__(self, images: EncodedImages, texts: Sequence[str]) -> Tensor:
        """In nats, [B * N]."""
        return self.by_token(images, texts).sum(1)

    def by_token(self, images: EncodedImages, texts: Sequence[str]) -> Tensor:
        tokenized = self.tokenizer.captions(texts, CaptionSettings.prompt, self.limit)
        tokens, counted = map(self.runtime.upload, tokenized)
        seen, unseen = (
            self.model.log_probabilities(tokens, counted, own) for own in (images, self.blank)
        )
        return seen - unseen
