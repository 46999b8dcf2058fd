"""The two models of CapFilt: towers plus heads. Shapes are those of `med` and `vit`."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capfilt.model.med import DecodingCache, KeyValues, TextConfig, TextTower
from capfilt.model.vit import VisionTower


class EncodedImages(NamedTuple):
    features: Tensor
    key_values: list[KeyValues]


class Blip(nn.Module):
    def __init__(self, vision: VisionTower, text: TextTower) -> None:
        super().__init__()
        self.vision = vision
        self.text = text

    @property
    def device(self) -> torch.device:
        return self.vision.positions.device

    def encode_images(self, pixels: Tensor) -> EncodedImages:
        return self.encode_features(self.vision(pixels))

    def encode_features(self, features: Tensor) -> EncodedImages:
        features = features.to(self.vision.positions)
        return EncodedImages(features, self.text.project_image(features))


class LanguageHead(nn.Module):
    def __init__(self, config: TextConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.width, config.width)
        self.norm = nn.LayerNorm(config.width, config.norm_eps)
        self.vocabulary = nn.Linear(config.width, config.vocab_size)

    def forward(self, x: Tensor) -> Tensor:
        return self.vocabulary(self.norm(F.gelu(self.dense(x))))


class CaptionModel(Blip):
    def __init__(self, vision: VisionTower, text: TextTower) -> None:
        super().__init__(vision, text)
        self.language_head = LanguageHead(text.config)

    def forward(self, tokens: Tensor, images: EncodedImages) -> Tensor:
        """Logits at every position, [B * N, T, vocabulary]."""
        return self.language_head(self.text.decode(tokens, images.key_values))

    def next_logits(self, tokens: Tensor, images: EncodedImages, cache: DecodingCache) -> Tensor:
        """Logits after the last token, [B * N, vocabulary]. Only uncached tokens are computed."""
        hidden = self.text.decode(tokens[:, cache.length :], images.key_values, cache)
        return self.language_head(hidden[:, -1]).float()


class MatchModel(Blip):
    """Image-text matching alone: what an adapter makes of a captioner."""

    def __init__(self, vision: VisionTower, text: TextTower) -> None:
        super().__init__(vision, text)
        self.itm_head = nn.Linear(text.config.width, 2)

    def forward(self, tokens: Tensor, mask: Tensor, images: EncodedImages) -> Tensor:
        """The ITM logit margin, match minus mismatch, [B * N]. Its sigmoid is the probability."""
        logits = self.itm_head(self.text.encode(tokens, mask, images.key_values)[:, 0]).float()
        return logits[:, 1] - logits[:, 0]


class RetrievalModel(MatchModel):
    """Matching and contrast: a full ITM checkpoint."""

    def __init__(self, vision: VisionTower, text: TextTower, shared_width: int) -> None:
        super().__init__(vision, text)
        self.vision_projection = nn.Linear(vision.config.width, shared_width)
        self.text_projection = nn.Linear(text.config.width, shared_width)

    def similarity(self, tokens: Tensor, mask: Tensor, images: EncodedImages) -> Tensor:
        """The ITC cosine of every image with every text, [B, texts]."""
        image = self.vision_projection(images.features[:, 0]).float()
        text = self.text_projection(self.text.encode(tokens, mask)[:, 0]).float()
        return F.normalize(image, dim=-1) @ F.normalize(text, dim=-1).T
