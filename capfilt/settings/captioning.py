"""What writes the captions, and how. A setting left unset takes the captioner's own default."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from capfilt.errors import UsageError
from capfilt.settings.group import SettingsGroup, setting
from capfilt.settings.presets import Preset

Decoding = Literal["nucleus", "beam", "greedy"]
CaptionWhen = Literal["always", "needed"]

DEFAULT_CAPTIONER = "Salesforce/blip-image-captioning-large"
BLIP_PROMPT = "a picture of "
MOST_CAPTIONS = 100
# In an outline, the part of a sentence that the model writes.
GAP = "..."


@dataclass(frozen=True)
class CaptionSettings(SettingsGroup):
    captioner: str = setting(
        DEFAULT_CAPTIONER, "A hub id or folder; openai:MODEL, on a server; or module:name."
    )
    caption_field: str = setting("", "Take the captions from this field, and run no captioner.")
    num_captions: int = setting(
        1, "Captions per image; 0 filters only.", at_least=0, at_most=MOST_CAPTIONS
    )
    preset: Preset = setting("none", "A prompt, outline and length for a chat model.")
    prompt: str | None = setting(
        None,
        "The instruction, in which {text} and {FIELD} are filled in. For BLIP, the opening words.",
    )
    outline: str | None = setting(
        None, "How each sentence starts, as in 'A ... ... The light is ...' for three."
    )
    max_new_tokens: int | None = setting(
        None,
        "A longer caption is cut back to a whole sentence. 128 if unset.",
        zero_unsets=True,
        at_least=1,
        at_most=32_768,
    )
    decoding: Decoding | None = setting(
        None, "How tokens are chosen. If unset: nucleus for BLIP, else greedy."
    )
    top_p: float = setting(0.9, "Nucleus: the probability mass sampled from.", above=0, at_most=1)
    top_k: int | None = setting(
        None, "Nucleus: the most tokens sampled from; 0 for all. 50 if unset.", at_least=0
    )
    temperature: float | None = setting(None, "Nucleus: higher is more varied.", above=0)
    repetition_penalty: float | None = setting(
        None, "If unset: 1.1 for BLIP's nucleus sampling, else 1.", above=0
    )
    num_beams: int = setting(3, "Beam: how many, at least --num-captions.", at_least=2, at_most=100)
    min_length: int | None = setting(
        None, "BLIP: least tokens, counting the start and the prompt. 10 if unset.", at_least=0
    )
    max_length: int | None = setting(
        None,
        "BLIP: most tokens, counting the start and the prompt. 30 if unset.",
        zero_unsets=True,
        at_least=2,
    )
    seed: int = setting(0, "Seeds the sampling.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_length and (self.min_length or 0) > self.max_length:
            raise UsageError(
                f"--min-length {self.min_length} is over --max-length {self.max_length}"
            )
        if self.outline and not self.outline.rstrip().endswith(GAP):
            raise UsageError(f"--outline must end each sentence with {GAP}, as in 'It is {GAP}'")
        if self.outline and self.decoding == "beam":
            raise UsageError("beam search can't follow an outline; give --outline ''")
        if self.decoding == "greedy" and self.num_captions > 1:
            raise UsageError(
                "greedy decoding has one result; use nucleus or beam for more captions"
            )

    @classmethod
    def displaced(cls, earlier: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
        reset: dict[str, Any] = {"caption_field": ""} if layer.get("captioner") else {}
        if layer.get("preset"):
            reset |= {"prompt": None, "outline": None, "max_new_tokens": None}
        return reset | ({"max_new_tokens": None} if layer.get("max_length") else {})

    @property
    def openings(self) -> list[str]:
        """The first words of each sentence of the outline; "" where the model is free."""
        return [opening.strip() for opening in (self.outline or "").split(GAP)[:-1]]

    @property
    def unused_by_decoding(self) -> tuple[str, ...]:
        sampling = ("top_p", "top_k", "temperature", "seed")
        unused = {"nucleus": ("num_beams",), "beam": sampling, "greedy": (*sampling, "num_beams")}
        return unused[self.decoding] if self.decoding else ()


@dataclass(frozen=True)
class CandidateSettings(SettingsGroup):
    candidates: int | None = setting(
        None,
        "Draws for each caption; the best is kept. If unset: 8 for BLIP with the ensemble, else 1.",
        zero_unsets=True,
        at_least=1,
        at_most=MOST_CAPTIONS,
    )


@dataclass(frozen=True)
class SparingSettings(SettingsGroup):
    caption_when: CaptionWhen = setting(
        "always", "needed: score the web text first, and caption only where --policy calls for it."
    )
