"""Scores how well texts match their images."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import Unpack

import torch
from torch import Tensor

from capfilt.backends.blip.captioner import Captioner
from capfilt.backends.blip.likelihood import LikelihoodRatio
from capfilt.backends.blip.tuning import tune
from capfilt.backends.runtime import ImageLike, Runtime, to_pixels
from capfilt.blip.adapter import load_adapter
from capfilt.blip.fusion import Fusion
from capfilt.blip.huggingface import load_caption_model, load_retrieval_model
from capfilt.blip.models import EncodedImages, MatchModel, RetrievalModel
from capfilt.blip.tokenizer import MATCH_TOKENS, Tokenizer
from capfilt.config import PathLike, ScoreSettings
from capfilt.errors import CapfiltError, UsageError
from capfilt.io import hub
from capfilt.options import MatchOptions
from capfilt.selection.scores import probability

Texts = Sequence[Sequence[str]]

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
        self.backbone = backbone or hub.find_backbone(checkpoint)
        self.tokenizer = Tokenizer.load(self.backbone)
        model: MatchModel
        self.likelihood: LikelihoodRatio | None = None
        """An adapter's, by the captioner under it."""
        self.fusion: Fusion | None = None
        if checkpoint.is_adapter:
            if captioner and captioner.backbone.digest == self.backbone.digest:
                own = captioner.unadapted
            else:
                # Tuned as the captioner that it is, so that sharing it would change no score.
                own = load_caption_model(self.backbone)
                own = tune(own, self.runtime, self.tokenizer, self.backbone)
            model = load_adapter(checkpoint, own, MatchModel)
            self.likelihood = LikelihoodRatio(own, self.tokenizer, self.runtime)
            if weights := checkpoint.config.get("fusion"):
                self.fusion = Fusion(**weights)
        else:
            model = load_retrieval_model(checkpoint)
        self.model = tune(model, self.runtime, self.tokenizer, checkpoint, self.backbone)
        as_trained = self.tokenizer.cls if model.is_albef else self.tokenizer.enc
        self.first_token = as_trained if settings.itm_token == "enc" else self.tokenizer.cls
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
        self,
        images: Sequence[ImageLike],
        texts: Sequence[str | Sequence[str]],
        *,
        synthetic: bool = False,
    ) -> list[list[float]]:
        """The ITM probability of each of an image's texts, for each image.

        `synthetic` says that a captioner wrote the texts, and judges them as a run does.
        """
        if len(images) != len(texts):
            raise UsageError(f"got {len(images)} images but texts for {len(texts)}")
        lists = [[own] if isinstance(own, str) else own for own in texts]

        def score_batch(batch: Sequence[int]) -> list[list[float]]:
            encoded = self.encode([images[i] for i in batch])
            return self.margins(encoded, [lists[i] for i in batch], synthetic)

        batches = self.runtime.in_batches(range(len(images)), score_batch)
        return [probability(own).tolist() for own in chain(*batches)]

    @torch.inference_mode()
    def similarity(self, images: Sequence[ImageLike], texts: Sequence[str]) -> list[list[float]]:
        """The ITC cosine of every image with every text."""
        if not isinstance(model := self.model, RetrievalModel):
            raise UsageError("an adapter has no ITC projections; load a full ITM checkpoint")
        tokens, mask = self.tokenize(texts, self.tokenizer.cls)
        batches = self.runtime.in_batches(
            images, lambda batch: model.similarity(tokens, mask, self.encode(batch)).tolist()
        )
        return list(chain(*batches))

    def encode(self, images: Sequence[ImageLike]) -> EncodedImages:
        pixels = to_pixels(images, self.model.vision.config.image_size)
        return self.runtime.encode(self.model, pixels)

    def tokenize(self, texts: Sequence[str], first: int) -> tuple[Tensor, Tensor]:
        tokens, mask = self.tokenizer.batch(texts, first, self.token_limit)
        return self.runtime.upload(tokens), self.runtime.upload(mask)

    def margins(
        self, images: EncodedImages, texts: Texts, synthetic: bool = False
    ) -> list[list[float]]:
        """The logit margin of each of an image's texts. All of them share its keys and values."""
        none: Texts = [()] * len(texts)
        return self.judge(images, *((none, texts) if synthetic else (texts, none)))["margin"]

    def judge(
        self, images: EncodedImages, web: Texts, captions: Texts, extra: Collection[str] = ()
    ) -> dict[str, list[list[float]]]:
        """Margins, and those `extra` scores that this model can give: web texts', then captions'.

        Only web texts are fused. A captioner finds its own captions likely, right or wrong.
        """

        def score(grid: list[str]) -> dict[str, Tensor]:
            found = {"margin": self.model(*self.tokenize(grid, self.first_token), images)}
            if "itc" in extra and isinstance(self.model, RetrievalModel):
                found["itc"] = self.model.cosines(*self.tokenize(grid, self.tokenizer.cls), images)
            return found

        texts = joined(web, captions)
        found = by_image(score, texts)
        if self.likelihood and "likelihood" in extra:
            found["likelihood"] = ratios(self.likelihood, images, texts)
        if self.likelihood and self.fusion:
            evidence = found.get("likelihood") or ratios(self.likelihood, images, web)
            for margins, own, count in zip(found["margin"], evidence, map(len, web), strict=True):
                margins[:count] = [self.fusion(margins[i], own[i]) for i in range(count)]
        return found


def joined(web: Texts, captions: Texts) -> Texts:
    return [[*first, *second] for first, second in zip(web, captions, strict=True)]


def ratios(ratio: LikelihoodRatio, images: EncodedImages, texts: Texts) -> list[list[float]]:
    return by_image(lambda grid: {"ratio": ratio(images, grid)}, texts)["ratio"]


def by_image(
    score: Callable[[list[str]], dict[str, Tensor]], texts: Texts
) -> dict[str, list[list[float]]]:
    """Calls `score` with the same number of texts for every image, and sorts out its results."""
    found: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in texts])
    most = max(map(len, texts))
    for start in range(0, most, TEXTS_PER_PASS):
        columns = range(start, min(start + TEXTS_PER_PASS, most))
        grid = [own[i] if i < len(own) else "" for own in texts for i in columns]
        for name, values in score(grid).items():
            if not (values := values.cpu()).isfinite().all():
                raise CapfiltError("the filter's scores are not finite; try --precision fp32")
            rows = values.view(len(texts), -1).tolist()
            for own, row, wanted in zip(found[name], rows, texts, strict=True):
                own += row[: len(wanted) - len(own)]
    return found
