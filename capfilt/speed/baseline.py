"""The same job in plain transformers, done as a careful user would: batched, without gradients,
and with the images prepared on threads."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import transformers
from torch import Tensor

from capfilt.backends.blip.specs import usual_penalty, with_blip_defaults
from capfilt.backends.runtime import DTYPES, Runtime
from capfilt.backends.transformers.quiet import quietly
from capfilt.backends.transformers.specs import ContrastiveSpec
from capfilt.blip import finding
from capfilt.blip.huggingface import read_normalization
from capfilt.blip.tokenizer import MATCH_TOKENS
from capfilt.io import images
from capfilt.io.prefetch import Ahead, batched
from capfilt.records import Sample
from capfilt.settings.captioning import CaptionSettings


def precision_of(runtime: Runtime) -> str:
    return runtime.precision if runtime.device.type == "cuda" else "fp32"


class Job(ABC):
    @abstractmethod
    def prepare(self, sample: Sample) -> Any: ...

    @abstractmethod
    def clean(self, batch: list[Sample], prepared: list[Any]) -> list[Any]: ...

    def rate(self, samples: Sequence[Sample], batch_size: int) -> float:
        """Images a second, or 0 if the batch does not fit."""
        started = time.perf_counter()
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            prepared = (
                (batch, list(pool.map(self.prepare, batch)))
                for batch in batched(samples, batch_size)
            )
            try:
                for batch, pixels in Ahead(prepared):
                    self.clean(batch, pixels)
            except torch.OutOfMemoryError:
                return 0
        return len(samples) / (time.perf_counter() - started)


class Baseline(Job):
    """BLIP's captioner, and then its ITM model on the web text and on each caption."""

    def __init__(
        self,
        captioner: finding.Checkpoint,
        itm: finding.Checkpoint,
        settings: CaptionSettings,
        runtime: Runtime,
    ) -> None:
        self.settings, self.runtime = with_blip_defaults(settings), runtime
        self.precision = precision_of(runtime)
        self.captioner = self.load(transformers.BlipForConditionalGeneration, captioner)
        self.filter = self.load(transformers.BlipForImageTextRetrieval, itm)
        self.tokenizer = transformers.BertTokenizer.from_pretrained(captioner.folder)
        self.image_size, self.filter_size = captioner.image_size, itm.image_size
        mean, std = read_normalization(captioner.folder)
        self.processor = transformers.BlipImageProcessorPil(image_mean=mean, image_std=std)

    def load(self, kind: Any, checkpoint: finding.Checkpoint) -> Any:
        model = kind.from_pretrained(checkpoint.folder, dtype=DTYPES[self.precision])
        return model.to(self.runtime.device)

    def prepare(self, sample: Sample) -> dict[int, Tensor]:
        picture = images.decode(sample.image or b"")
        return {
            size: self.processor(
                picture, size={"height": size, "width": size}, return_tensors="pt"
            ).pixel_values
            for size in {self.image_size, self.filter_size}
        }

    @torch.inference_mode()
    def clean(self, batch: list[Sample], prepared: list[dict[int, Tensor]]) -> list[list[float]]:
        """Return the ITM logits of the web texts, then those of each round of captions."""
        device, count = self.runtime.device, self.settings.num_captions
        pixels = {
            size: torch.cat([by_size[size] for by_size in prepared]).to(
                device, DTYPES[self.precision]
            )
            for size in prepared[0]
        }
        captions = self.caption(pixels[self.image_size])
        logits = []
        for texts in [s.texts[0] for s in batch], *(captions[i::count] for i in range(count)):
            words = self.tokenizer(
                texts, padding=True, truncation=True, max_length=MATCH_TOKENS, return_tensors="pt"
            ).to(device)
            scored = self.filter(
                words.input_ids, pixels[self.filter_size], True, words.attention_mask
            )
            logits += scored.itm_score.tolist()
        return logits

    def caption(self, pixels: Tensor) -> list[str]:
        settings = self.settings
        ways: dict[str, dict[str, Any]] = {
            "greedy": {},
            "beam": {"num_beams": max(settings.num_beams, settings.num_captions)},
            "nucleus": {
                "do_sample": True,
                "top_p": settings.top_p,
                "top_k": settings.top_k,
                "temperature": settings.temperature,
            },
        }
        prompt = self.tokenizer([settings.prompt] * len(pixels), return_tensors="pt").input_ids
        tokens = self.captioner.generate(
            pixels,
            prompt.to(pixels.device),
            min_length=settings.min_length,
            max_length=settings.max_length,
            repetition_penalty=settings.repetition_penalty or usual_penalty(settings),
            num_return_sequences=settings.num_captions,
            **ways[settings.decoding or ""],
        )
        return self.tokenizer.batch_decode(
            tokens[:, prompt.shape[1] - 1 :], skip_special_tokens=True
        )


class ContrastiveBaseline(Job):
    """CLIP or SigLIP alone, on the web texts."""

    def __init__(self, spec: ContrastiveSpec, runtime: Runtime) -> None:
        self.device, self.dtype = runtime.device, DTYPES[precision_of(runtime)]
        self.processor, self.is_siglip = spec.load_processor(), spec.is_siglip
        with quietly():
            folder = spec.files.here().weights[0].parent
            model = transformers.AutoModel.from_pretrained(folder, dtype=self.dtype)
        self.model = model.to(self.device)

    def prepare(self, sample: Sample) -> Any:
        picture = images.decode(sample.image or b"")
        return self.processor.image_processor(picture, return_tensors="pt")

    @torch.inference_mode()
    def clean(self, batch: list[Sample], prepared: list[Any]) -> list[float]:
        """Return the cosine of each image with its web text."""
        pixels = {name: torch.cat([image[name] for image in prepared]) for name in prepared[0]}
        tokenizer, tower = self.processor.tokenizer, self.model.config.text_config
        words = tokenizer(
            [sample.texts[0].lower() if self.is_siglip else sample.texts[0] for sample in batch],
            padding="max_length" if self.is_siglip else True,
            max_length=min(tower.max_position_embeddings, tokenizer.model_max_length),
            truncation=True,
            return_attention_mask=not self.is_siglip,
            return_token_type_ids=False,
            return_tensors="pt",
        )
        inputs = transformers.BatchFeature({**pixels, **words}).to(self.device, self.dtype)
        result = self.model(**inputs)
        return (result.image_embeds * result.text_embeds).sum(1).tolist()
