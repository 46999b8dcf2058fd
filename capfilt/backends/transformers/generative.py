"""Any image-to-text model of transformers as a captioner, through its own processor and template.

Shapes: R rows, one for each caption; V vocabulary.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import LogitsProcessor, LogitsProcessorList

from capfilt.backends.answers import from_assistant
from capfilt.backends.base import LOG_PROBABILITY, Batch, CaptionBackend
from capfilt.backends.sampling import TOP_K, sample_nucleus, sampling_noise
from capfilt.backends.transformers.loading import load_model, runtime_of
from capfilt.backends.transformers.specs import GenerativeSpec
from capfilt.errors import CapfiltError
from capfilt.io import images
from capfilt.records import Sample, Text
from capfilt.settings.captioning import CaptionSettings

LONGEST_SIDE = 2048
# Processors' switches for cutting an image into tiles, each of which costs as much as an image.
TILING = ("do_image_splitting", "crop_to_patches")


class TokenChooser(LogitsProcessor):
    """Chooses each token in `generate`'s place, so that a caption's randomness is its own and does
    not depend on its batch. It also sees where the prompt ends, which differs by architecture."""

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


class GenerativeCaptioner(CaptionBackend):
    def __init__(self, spec: GenerativeSpec, device: str | None) -> None:
        self.spec, self.settings, self.prompt = spec, spec.decoding, spec.prompt
        self.runtime = runtime_of(spec, device).with_small_batches()
        self.processor = spec.load_processor()
        self.model = load_model(
            spec, spec.remote_class or "AutoModelForImageTextToText", self.runtime
        )
        self.views = [self.prepare]
        for switch in TILING if spec.settings.running.fast else ():
            if hasattr(self.processor.image_processor, switch):
                setattr(self.processor.image_processor, switch, False)
        self.tokenizer = tokenizer = self.processor.tokenizer
        tokenizer.padding_side = "right" if self.model.config.is_encoder_decoder else "left"
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        self.ends = self.end_tokens()
        added = (token for token in tokenizer.get_added_vocab() if re.fullmatch(r"\W\S+\W", token))
        self.control_tokens = re.compile("|".join(map(re.escape, added)) or "(?!)")

    def end_tokens(self) -> list[int]:
        holders = self.model.generation_config, self.model.config.get_text_config(), self.tokenizer
        named = [getattr(holder, "eos_token_id", None) for holder in holders]
        lists = [own if isinstance(own, list) else [own] for own in named if own is not None]
        return sorted({token for own in lists for token in own})

    def prepare(self, image: Image.Image) -> Image.Image:
        return images.within(image, self.spec.settings.running.image_size or LONGEST_SIDE)

    def context(self, sample: Sample) -> str | None:
        return self.prompt.context(sample)

    def disarm(self, text: str) -> str:
        """A web text that holds `<image>` or `<|im_end|>` stays text, with a space in it."""
        return self.control_tokens.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)

    @torch.inference_mode()
    def caption(self, batch: Batch) -> list[list[Text]]:
        pictures = batch.views(self.prepare)
        prompts = [self.prompt.filled(image.sample, self.disarm) for image in batch.images]
        # Some models without a chat template misread padding, so their prompts go by length.
        groups = defaultdict(list)
        for row, prompt in enumerate(prompts):
            groups[self.spec.has_chat_template or len(self.tokenizer.tokenize(prompt))].append(row)
        captions: dict[int, list[Text]] = {}
        for rows in groups.values():
            asked = ([own[row] for row in rows] for own in (pictures, prompts, batch.seeds))
            captions.update(zip(rows, self.generate(*asked), strict=True))
        return [captions[row] for row in range(len(prompts))]

    def generate(
        self, pictures: list[Any], prompts: list[Any], seeds: Sequence[object]
    ) -> list[list[Text]]:
        settings, each = self.settings, self.settings.num_captions
        limit, is_beam = settings.max_new_tokens or 0, settings.decoding == "beam"
        if not is_beam:
            pictures, prompts = (
                [one for one in own for _ in range(each)] for own in (pictures, prompts)
            )
        noise = [
            sampling_noise((settings.seed, own, i), limit) for own in seeds for i in range(each)
        ]
        chooser = TokenChooser(settings, self.runtime.upload(torch.stack(noise)))
        penalty = {"repetition_penalty": settings.repetition_penalty}
        tokens = self.model.generate(
            **self.model_inputs(pictures, prompts).to(self.runtime.device, self.model.dtype),
            **(penalty if settings.repetition_penalty else {}),
            logits_processor=LogitsProcessorList([chooser]),
            do_sample=False,
            num_beams=max(settings.num_beams, each) if is_beam else 1,
            num_return_sequences=each if is_beam else 1,
            max_new_tokens=limit,
            eos_token_id=self.ends,
            pad_token_id=self.tokenizer.pad_token_id,
            forced_eos_token_id=None,  # It would pass a caption that was cut off as a whole one.
        )
        written = tokens[:, chooser.prompt_length :].tolist()
        steps = [None] * len(written) if is_beam else torch.cat(chooser.log_probabilities, 1).cpu()
        captions = [self.as_text(*row) for row in zip(written, steps, strict=True)]
        return [captions[start : start + each] for start in range(0, len(captions), each)]

    def model_inputs(self, pictures: list[Image.Image], prompts: list[str]) -> Any:
        if self.spec.has_chat_template:
            chats = [
                [
                    {
                        "role": "user",
                        "content": [
                            {"type": "image", "image": picture},
                            {"type": "text", "text": prompt},
                        ],
                    }
                ]
                for picture, prompt in zip(pictures, prompts, strict=True)
            ]
            return self.processor.apply_chat_template(
                chats,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                processor_kwargs={"padding": True},
            )
        if not any(prompts):
            return self.processor(images=pictures, return_tensors="pt")
        if self.spec.files.model_type in ("git", "vision-encoder-decoder"):
            return self.with_opening_words(pictures, prompts)
        return self.processor(images=pictures, text=prompts, padding=True, return_tensors="pt")

    def with_opening_words(self, pictures: list[Image.Image], prompts: list[str]) -> Any:
        """These decoders go on from the prompt, which their processors would end or mislabel."""
        inputs = self.processor(images=pictures, return_tensors="pt")
        words = self.tokenizer(prompts, add_special_tokens=False).input_ids
        if self.model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = torch.tensor(words)
        else:
            inputs["input_ids"] = torch.tensor(
                [[self.tokenizer.cls_token_id, *own] for own in words]
            )
        return inputs

    def as_text(self, tokens: list[int], log_probabilities: Tensor | None) -> Text:
        end = next((place for place, token in enumerate(tokens) if token in self.ends), None)
        numbers = {}
        if log_probabilities is not None:
            total = log_probabilities[: None if end is None else end + 1].sum()
            if total.isnan():
                raise CapfiltError("the captioner's scores are not finite; try --precision fp32")
            numbers[LOG_PROBABILITY] = total.item()
        answer = self.tokenizer.decode(tokens[:end], skip_special_tokens=True)
        return from_assistant(answer, numbers, hit_limit=end is None)
