"""Writes captions for images."""

from collections.abc import Sequence
from typing import Unpack

import torch
from torch import Tensor

from capfilt import hub
from capfilt.config import DEFAULT_CAPTIONER, CaptionSettings, PathLike
from capfilt.errors import UsageError
from capfilt.inference.decoding import Chooser, Rules, decode_beams, decode_stepwise
from capfilt.inference.prefetch import batched
from capfilt.inference.runtime import ImageLike, Runtime, to_pixels
from capfilt.inference.sampling import sample_nucleus, sampling_noise
from capfilt.model.blip import EncodedImages
from capfilt.model.huggingface import load_caption_model
from capfilt.model.tokenizer import Tokenizer
from capfilt.options import DecodingOptions


class Captioner:
    def __init__(self, checkpoint: hub.Checkpoint, settings: CaptionSettings) -> None:
        self.checkpoint, self.settings = checkpoint, settings
        self.runtime = Runtime.choose(settings)
        self.tokenizer = Tokenizer(checkpoint)
        self.model = self.runtime.place(load_caption_model(checkpoint))
        prompt = (self.tokenizer.dec, *self.tokenizer.words([settings.prompt])[0])
        longest = self.model.text.config.max_positions
        if not len(prompt) < settings.max_length <= longest:
            raise UsageError(
                f"--max-length must be from {len(prompt) + 1} to {longest} for this prompt"
            )
        penalty = settings.repetition_penalty or (1.1 if settings.decoding == "nucleus" else 1.0)
        self.rules = Rules(
            prompt, self.tokenizer.sep, settings.min_length, settings.max_length, penalty
        )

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
        captions = []
        for batch in batched(range(len(images)), self.runtime.batch_size):
            pixels = to_pixels([images[i] for i in batch], self.model.vision.config.image_size)
            captions += self.caption_encoded(self.model.encode_images(pixels), batch)
        return captions

    def caption_encoded(
        self, images: EncodedImages, identities: Sequence[object]
    ) -> list[list[str]]:
        """An image's identity, with the seed, decides its sampling noise."""
        sequences = self.generate(images, identities).tolist()
        return [[self.to_caption(tokens) for tokens in of_image] for of_image in sequences]

    def generate(self, images: EncodedImages, identities: Sequence[object]) -> Tensor:
        """Tokens, [images, num_captions, max_length]."""
        wanted = self.settings.num_captions
        if self.settings.decoding == "beam":
            beams = max(self.settings.num_beams, wanted)
            return decode_beams(self.model, images, self.rules, beams)[:, :wanted]
        return decode_stepwise(self.model, images, self.rules, wanted, self.chooser(identities))

    def chooser(self, identities: Sequence[object]) -> Chooser:
        settings = self.settings
        if settings.decoding == "greedy":
            return lambda logits, _: logits.argmax(-1)
        noise = torch.stack(
            [
                sampling_noise((settings.seed, identity, index), settings.max_length)
                for identity in identities
                for index in range(settings.num_captions)
            ]
        ).to(self.model.device)
        return lambda logits, position: sample_nucleus(
            logits / settings.temperature, noise[:, position], settings.top_k, settings.top_p
        )

    def to_caption(self, tokens: list[int]) -> str:
        prompt = list(self.rules.prompt[1:])
        words = tokens[1 : [*tokens, self.rules.end].index(self.rules.end)]
        while prompt and words[: len(prompt)] == prompt:  # The model may say the prompt again.
            words = words[len(prompt) :]
        return self.tokenizer.text(words)
