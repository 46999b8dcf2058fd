"""Turns a picture and a prompt into a chat model's inputs, by its own template and processor."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from PIL import Image

# Processors' switches for cutting an image into tiles, each of which costs as much as an image.
TILING = ("do_image_splitting", "crop_to_patches")


class Chat:
    def __init__(self, processor: Any, *, tiles: bool) -> None:
        self.processor, self.tokenizer = processor, processor.tokenizer
        switches = [name for name in TILING if hasattr(processor.image_processor, name)]
        # Some processors read the attribute. Others, such as InternVL's, override it in each call.
        self.options = dict.fromkeys(() if tiles else switches, False)
        vars(processor.image_processor).update(self.options)
        added = [t for t in self.tokenizer.get_added_vocab() if re.fullmatch(r"\W\S+\W", t)]
        self.control_tokens = re.compile("|".join(map(re.escape, added)) or "(?!)")

    def disarmed(self, text: str) -> str:
        """Put a space into tokens such as `<image>` or `<|im_end|>`, so that in a web text they
        stay text."""
        return self.control_tokens.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)

    def render(self, prompt: str) -> str:
        """Return the chat in which a user shows a picture and says `prompt`, up to the answer."""
        if self.takes_parts:
            return self._rendered([{"type": "image"}, {"type": "text", "text": prompt}])
        picture = self.processor.image_token
        return self._rendered(prompt if picture in self._rendered("") else f"{picture}\n{prompt}")

    @cached_property
    def takes_parts(self) -> bool:
        """Whether the template reads a list of parts. One that wants a string, as JoyCaption's
        does, fails on a list or prints it."""
        try:
            return "'type'" not in self._rendered([{"type": "image"}, {"type": "text", "text": ""}])
        except (TemplateError, TypeError):
            return False

    def _rendered(self, content: Any) -> str:
        chat = [{"role": "user", "content": content}]
        # A model that thinks by default would spend its tokens on that.
        can_think = "enable_thinking" in str(self.processor.chat_template)
        options = {"enable_thinking": False} if can_think else {}
        text = self.processor.apply_chat_template(chat, add_generation_prompt=True, **options)
        return f"{text}\n</think>\n\n" if text.rstrip().endswith("<think>") else text

    def inputs(self, pictures: Sequence[Image.Image], rendered: Sequence[str]) -> Any:
        start = self.tokenizer.bos_token
        has_start = {"add_special_tokens": False} if start and rendered[0].startswith(start) else {}
        return self.processor(
            images=[[picture] for picture in pictures],
            text=list(rendered),
            padding=True,
            return_tensors="pt",
            **has_start,
            **self.options,
        )
