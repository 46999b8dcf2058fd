"""Writes captions for images."""

from collections.abc import Sequence
from itertools import chain
from typing import Unpack

import torch
from torch import Tensor

from capfilt.backends.blip.decoding import Chooser, Rules, decode_beams, decode_stepwise
from capfilt.backends.blip.graphs import FixedBatch
from capfilt.backends.blip.tuning import tune
from capfilt.backends.runtime import ImageLike, Runtime, to_pixels
from capfilt.backends.sampling import sample_nucleus, sampling_noise
from capfilt.blip.adapter import load_adapter
from capfilt.blip.huggingface import load_caption_model
from capfilt.blip.med import KeyValues
from capfilt.blip.models import CaptionModel, EncodedImages
from capfilt.blip.tokenizer import Tokenizer
from capfilt.config import DEFAULT_CAPTIONER, CaptionSettings, PathLike
from capfilt.errors import UsageError
from capfilt.io import hub
from capfilt.options import DecodingOptions

TOKENS_BETWEEN_CHECKS = {"cpu": 1, "cuda": 12}


class Captioner:
    def __init__(self, checkpoint: hub.Checkpoint, settings: CaptionSettings) -> None:
        self.checkpoint, self.settings = checkpoint, settings
        self.runtime = Runtime.choose(settings)
        self.backbone = hub.find_backbone(checkpoint)
        self.tokenizer = Tokenizer.load(self.backbone)
        model = load_caption_model(self.backbone)
        prompt = (self.tokenizer.dec, *self.tokenizer.words([settings.prompt])[0])
        longest = model.text.config.max_positions
        if not len(prompt) < settings.max_length <= longest:
            raise UsageError(
                f"--max-length must be from {len(prompt) + 1} to {longest} for this prompt"
            )
        checks = 0 if settings.cuda_graphs else TOKENS_BETWEEN_CHECKS[self.runtime.device.type]
        self.rules = Rules(
            prompt,
            self.tokenizer.sep,
            settings.min_length,
            settings.max_length,
            settings.penalty,
            checks,
        )
        self.model = self.unadapted = tune(model, self.runtime, self.tokenizer, self.backbone)
        if checkpoint.is_adapter:
            model = load_adapter(checkpoint, self.unadapted, CaptionModel)
            self.model = tune(model, self.runtime, self.tokenizer, checkpoint, self.backbone)
        self._graph: FixedBatch | None = None

    @classmethod
    def load(
        cls, model: PathLike = DEFAULT_CAPTIONER, **options: Unpack[DecodingOptions]
    ) -> "Captioner":
        """The captioner in a folder or on the hub."""
        settings = CaptionSettings.build(options, {"captioner": model})
        if not settings.num_captions:
            raise UsageError("a Captioner needs num_captions of at least 1")
        return cls(hub.find_captioner(settings.captioner), settings)

    @torch.inference_mode()
    def caption(self, images: Sequence[ImageLike]) -> list[list[str]]:
        """`num_captions` captions for each image: a Pillow image, a file's bytes or its path."""

        def caption_batch(batch: Sequence[int]) -> list[list[str]]:
            pixels = to_pixels([images[i] for i in batch], self.model.vision.config.image_size)
            return self.caption_encoded(self.runtime.encode(self.model, pixels), batch)

        return list(chain(*self.runtime.in_batches(range(len(images)), caption_batch)))

    def caption_encoded(
        self, images: EncodedImages, identities: Sequence[object]
    ) -> list[list[str]]:
        """An image's identity, with the seed, decides its sampling noise."""
        sequences = self.generate(images, identities).tolist()
        return [[self.to_caption(tokens) for tokens in of_image] for of_image in sequences]

    def generate(self, images: EncodedImages, identities: Sequence[object]) -> Tensor:
        """Tokens, [images, num_captions, max_length]."""
        settings = self.settings
        seeds = [
            (settings.seed, own, i) for own in identities for i in range(settings.num_captions)
        ]
        noise = torch.stack([sampling_noise(seed, settings.max_length) for seed in seeds])
        noise = self.runtime.upload(noise.unflatten(0, (len(identities), -1)))
        if not settings.cuda_graphs:
            return self.decode(images, noise)
        rows = max(self.runtime.batch_size, len(noise))
        if not self._graph or self._graph.rows != rows:
            self._graph = FixedBatch(self._decode_flat, rows)
        return self._graph(noise, images.features, *chain(*images.key_values))

    def decode(self, images: EncodedImages, noise: Tensor) -> Tensor:
        """All on the device. The noise is [images, num_captions, max_length]."""
        wanted = self.settings.num_captions
        if self.settings.decoding == "beam":
            beams = max(self.settings.num_beams, wanted)
            return decode_beams(self.model, images, self.rules, beams)[:, :wanted]
        choose = self.chooser(noise.flatten(0, 1))
        return decode_stepwise(self.model, images, self.rules, wanted, choose)

    def _decode_flat(self, noise: Tensor, features: Tensor, *projected: Tensor) -> Tensor:
        key_values = list(map(KeyValues, projected[::2], projected[1::2]))
        return self.decode(EncodedImages(features, key_values), noise)

    def chooser(self, noise: Tensor) -> Chooser:
        settings = self.settings
        if settings.decoding == "greedy":
            return lambda logits, _: logits.argmax(-1)
        return lambda logits, position: sample_nucleus(
            logits / settings.temperature, noise[:, position], settings.top_k, settings.top_p
        )

    def to_caption(self, tokens: list[int]) -> str:
        prompt = list(self.rules.prompt[1:])
        words = tokens[1 : [*tokens, self.rules.end].index(self.rules.end)]
        while prompt and words[: len(prompt)] == prompt:  # The model may say the prompt again.
            words = words[len(prompt) :]
        return self.tokenizer.text(words)
