"""Scores how well texts match their images."""

from collections.abc import Sequence
from typing import Unpack

import torch

from capfilt import hub
from capfilt.config import PathLike, ScoreSettings
from capfilt.errors import CapfiltError, UsageError
from capfilt.inference.captioner import Captioner
from capfilt.inference.prefetch import batched
from capfilt.inference.runtime import ImageLike, Runtime, to_pixels
from capfilt.model.adapter import load_adapter
from capfilt.model.blip import EncodedImages, MatchModel, RetrievalModel
from capfilt.model.huggingface import load_caption_model, load_retrieval_model
from capfilt.model.tokenizer import MATCH_TOKENS, Tokenizer
from capfilt.options import MatchOptions
from capfilt.selection import probability

# Bounds the memory that an image with very many texts can take.
TEXTS_PER_PASS = 8


class Filter:
    def __init__(
        self,
        checkpoint: hub.Checkpoint,
        settings: ScoreSettings,
        captioner: Captioner | None = None,
        backbone: hub.Checkpoint | None = None,
    ) -> None:
        """An adapter shares the weights of `captioner`, if they are those of its backbone."""
        self.runtime = Runtime.choose(settings)
        self.model: MatchModel
        if checkpoint.kind == "ITM filter":
            self.backbone = checkpoint
            self.model = self.runtime.place(load_retrieval_model(checkpoint))
        else:
            self.backbone = backbone or hub.find_backbone(checkpoint)
            if captioner and captioner.checkpoint.digest == self.backbone.digest:
                shared = captioner.model
            else:
                shared = self.runtime.place(load_caption_model(self.backbone))
            self.model = load_adapter(checkpoint, shared)
        self.tokenizer = Tokenizer(self.backbone)
        self.first_token = self.tokenizer.enc if settings.itm_token == "enc" else self.tokenizer.cls
        if self.first_token >= self.model.text.config.vocab_size:
            raise UsageError(f"{checkpoint.name} has no [ENC] token; use --itm-token cls")
        self.token_limit = min(MATCH_TOKENS, self.model.text.config.max_positions)

    @classmethod
    def load(cls, model: PathLike = hub.BUILTIN, **options: Unpack[MatchOptions]) -> "Filter":
        """The built-in filter, an adapter folder, or an ITM model in a folder or on the hub."""
        settings = ScoreSettings.build(options, {"filter": model})
        return cls(hub.find_filter(settings.filter), settings)

    @torch.inference_mode()
    def score(
        self, images: Sequence[ImageLike], texts: Sequence[str | Sequence[str]]
    ) -> list[list[float]]:
        """The ITM probability of each of an image's texts, for each image."""
        if len(images) != len(texts):
            raise UsageError(f"got {len(images)} images but texts for {len(texts)}")
        lists = [[own] if isinstance(own, str) else own for own in texts]
        margins = []
        for batch in batched(range(len(images)), self.runtime.batch_size):
            encoded = self.encode([images[i] for i in batch])
            margins += self.margins(encoded, [lists[i] for i in batch])
        return [probability(own).tolist() for own in margins]

    @torch.inference_mode()
    def similarity(self, images: Sequence[ImageLike], texts: Sequence[str]) -> list[list[float]]:
        """The ITC cosine of every image with every text."""
        if not isinstance(self.model, RetrievalModel):
            raise UsageError("an adapter has no ITC projections; load a full ITM checkpoint")
        tokens, mask = self.tokenizer.batch(texts, self.tokenizer.cls, self.token_limit)
        tokens, mask = tokens.to(self.model.device), mask.to(self.model.device)
        return [
            row
            for batch in batched(images, self.runtime.batch_size)
            for row in self.model.similarity(tokens, mask, self.encode(batch)).tolist()
        ]

    def encode(self, images: Sequence[ImageLike]) -> EncodedImages:
        return self.model.encode_images(to_pixels(images, self.model.vision.config.image_size))

    def margins(self, images: EncodedImages, texts: Sequence[Sequence[str]]) -> list[list[float]]:
        """The logit margin of each of an image's texts. All of them share its keys and values."""
        margins: list[list[float]] = [[] for _ in texts]
        most = max(map(len, texts))
        for start in range(0, most, TEXTS_PER_PASS):
            columns = range(start, min(start + TEXTS_PER_PASS, most))
            grid = [own[i] if i < len(own) else "" for own in texts for i in columns]
            tokens, mask = self.tokenizer.batch(grid, self.first_token, self.token_limit)
            scored = self.model(tokens.to(self.model.device), mask.to(self.model.device), images)
            if not scored.isfinite().all():
                raise CapfiltError("the filter's scores are not finite; try --precision fp32")
            for own, row in zip(margins, scored.view(len(texts), -1).tolist(), strict=True):
                own += row
        return [row[: len(own)] for row, own in zip(margins, texts, strict=True)]
