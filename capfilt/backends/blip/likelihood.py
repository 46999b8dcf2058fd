"""The likelihood ratio: how much likelier a captioner finds a text for having seen the image.

After Lin et al. 2023. They compare with an image of noise; flat grey tells true texts from swapped
ones better.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

import numpy as np
from torch import Tensor

from capfilt.backends.blip.pixels import encode
from capfilt.backends.recent import RecentTexts
from capfilt.backends.runtime import Runtime, require_finite
from capfilt.blip.models import CaptionModel, EncodedImages
from capfilt.blip.tokenizer import CAPTION_TOKENS, Tokenizer
from capfilt.io.prefetch import batched
from capfilt.settings.captioning import BLIP_PROMPT

GREY = 128
PRIORS_PER_PASS = 256


class LikelihoodRatio:
    def __init__(self, model: CaptionModel, tokenizer: Tokenizer, runtime: Runtime) -> None:
        self.model, self.tokenizer, self.runtime = model, tokenizer, runtime
        self.limit = min(CAPTION_TOKENS, model.text.config.max_positions)

    @cached_property
    def blank(self) -> EncodedImages:
        size = self.model.vision.config.image_size
        return encode(self.model, [np.full((size, size, 3), GREY, np.uint8)], self.runtime)

    def __call__(self, images: EncodedImages, texts: Sequence[str]) -> Tensor:
        """Return each text's log-likelihood ratio in nats, [B * N]."""
        return self.log_probability(images, texts) - self.log_probability(self.blank, texts)

    def priors(self, texts: Sequence[Sequence[str]], recent: RecentTexts) -> list[list[float]]:
        """Return the log-probabilities of each image's texts, given a grey picture in its place."""

        def compute(new: list[str]) -> Iterator[float]:
            for some in batched(new, PRIORS_PER_PASS):
                yield from require_finite(self.log_probability(self.blank, some)).tolist()

        found = iter(recent.each(self.model, list(chain(*texts)), compute))
        return [list(islice(found, len(image_texts))) for image_texts in texts]

    def log_probability(self, images: EncodedImages, texts: Sequence[str]) -> Tensor:
        tokens, counted = self.tokenizer.captions(texts, BLIP_PROMPT, self.limit)
        upload = self.runtime.upload
        return self.model.log_probabilities(upload(tokens), upload(counted), images).sum(1)
