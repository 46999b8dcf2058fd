"""What the captioners that take an instruction have in common, whether local or on a server."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from capfilt.backends.base import CaptionerSpec
from capfilt.errors import UsageError
from capfilt.readers.fields import MISSING, has_field, look_up, printable
from capfilt.records import Sample, fingerprint
from capfilt.settings.captioning import GAP, CaptionSettings
from capfilt.settings.presets import PRESETS

INSTRUCTION = "Describe this image in one sentence."
FOLLOW_OUTLINE = "Write one paragraph, with a sentence for each line of this outline:"
WEB_TEXT = "text"
# `{name}` is filled in, and `{{name}}` is written as `{name}`. Other braces, as in JSON, are text.
PLACEHOLDER = re.compile(r"\{(\{\w[\w. -]*\})\}|\{(\w[\w. -]*)\}")
LONGEST_VALUE = 2000


@dataclass(frozen=True)
class Prompt:
    template: str

    @property
    def fields(self) -> list[str]:
        return [name for _, name in PLACEHOLDER.findall(self.template) if name]

    def filled(self, sample: Sample, disarm: Callable[[str], str] = str) -> str:
        """Fill in the placeholders, passing each value through `disarm`. One pass does them all, so
        braces in a sample's text are never taken for placeholders."""
        return PLACEHOLDER.sub(
            lambda found: found[1] or disarm(value_of(sample, found[2])[:LONGEST_VALUE]),
            self.template,
        )

    def context(self, sample: Sample) -> str | None:
        return fingerprint(self.filled(sample)) if self.fields else None


def value_of(sample: Sample, name: str) -> str:
    """Return the text that a sample gives the placeholder `name`."""

    def as_words(value: Any) -> str:
        if value is MISSING or value is None or value != value:  # The last is NaN.
            return ""
        if isinstance(value, list | tuple):
            return "; ".join(filter(None, map(as_words, value)))
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return (
            json.dumps(value, ensure_ascii=False, default=str)
            if type(value) is dict
            else str(value)
        )

    value = look_up(sample.extras | sample.metadata, name)
    # A file that was read as the web text is no longer among the extras.
    is_web_text = name == WEB_TEXT or (value is MISSING and name in sample.fields)
    return printable(as_words(sample.texts if is_web_text else value)).strip()


class InstructedSpec(CaptionerSpec):
    @property
    def default_prompt(self) -> str:
        return INSTRUCTION

    @property
    def decoding(self) -> CaptionSettings:
        given = self.settings.captioning
        given = given.with_defaults(**PRESETS[given.preset])
        samples = given.num_captions > 1 or given.temperature or given.top_k
        samples = samples or given.top_p != CaptionSettings.top_p
        return given.changed(prompt=given.prompt or self.default_prompt).with_defaults(
            decoding="nucleus" if samples else "greedy", temperature=0.7, max_new_tokens=128
        )

    @property
    def prompt(self) -> Prompt:
        """For a server, which can't be held to an outline, the prompt asks for it."""
        prompt, openings = self.decoding.prompt or "", self.decoding.openings
        if any(openings):
            lines = "\n".join(f"{opening} {GAP}".strip() for opening in openings)
            prompt += f"\n{FOLLOW_OUTLINE}\n{lines}"
        return Prompt(prompt)

    @property
    def used_settings(self) -> dict[str, Any]:
        """The caption settings that can change this captioner's results."""
        decoding = self.decoding
        unused = {"captioner", "caption_field", "preset", "min_length", "max_length"}
        unused.update([] if decoding.outline else ["outline"])  # Stored fingerprints have none.
        unused.update(decoding.unused_by_decoding)
        return {name: value for name, value in decoding.flat().items() if name not in unused}

    def check_input(self, first: Iterable[Sample]) -> None:
        unseen, found = set(self.prompt.fields) - {WEB_TEXT}, dict[str, None]()
        samples = iter(first)
        while unseen and (sample := next(samples, None)):
            unseen -= {name for name in unseen if has_field(sample, name)}
            found |= dict.fromkeys(sample.fields)
        if unseen and found:
            placeholder = f"{{{min(unseen)}}}"
            raise UsageError(
                f"--prompt names {placeholder}, which no sample has; the fields are "
                f"{', '.join(found)}. For the braces themselves, write {{{placeholder}}}"
            )
