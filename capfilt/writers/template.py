"""`--template`: how the text that is written is made of those that are kept."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from capfilt.writers.one_line import one_line
from capfilt.writers.trigger import loosely, with_trigger, without_trigger

FIELD = re.compile(r"\{(trigger|text|caption)\}")
TEXT_FIELD = re.compile(r"\{(text|caption)\}")
# What divides a template into parts. A trigger at its start is always a part of its own.
SEPARATOR = re.compile(r"((?:\s*(?:[,;|\n]|\.(?!\S)))+\s*|(?<=^\{trigger\})[\s:]+)")
LOOSE_MARKS = " :/-"
# Not the last of three dots, nor that of an abbreviation such as "U.S.".
FULL_STOP = re.compile(r"(?<!\.)(?<!\.\w)[.。]$")
GAP = "\0"


@dataclass(frozen=True)
class Template:
    form: str
    """As the user gave it. It may be empty."""
    trigger: str

    def filled(self, texts: Sequence[str], captions: Sequence[str]) -> str:
        values = {"text": self._listed(texts), "caption": self._listed(captions)}
        return self._triggered(fill(SEPARATOR.split(self.form), values | {"trigger": self.trigger}))

    def around(self, text: str) -> str:
        """A text that is whole already gets only what the template puts before and after it."""
        if not self.form:
            return self._triggered(text)
        values = {"text": self._listed([text]), "trigger": self.trigger}
        framed = self._triggered(fill(self._frame, values))
        return framed if self.trigger in framed else with_trigger(framed, self.trigger)

    def bare(self, written: str) -> str:
        """Take off what `around` adds."""
        frame = fill(self._frame, {"text": GAP, "trigger": self.trigger})
        before, after = map(loosely, frame.split(GAP))
        text = re.sub(rf"^{before}|{after}$", "", one_line(written), flags=re.IGNORECASE)
        return without_trigger(text.strip(), self.trigger)

    @property
    def _frame(self) -> list[str]:
        """The parts and separators, with one `{text}` in place of all from the first text on to
        the last."""
        pieces = SEPARATOR.split(self.form or "{text}")
        places = [place for place, piece in enumerate(pieces) if TEXT_FIELD.search(piece)]
        return [*pieces[: places[0]], "{text}", *pieces[places[-1] + 1 :]]

    def _listed(self, texts: Sequence[str]) -> str:
        lines = (without_trigger(one_line(text), self.trigger).strip(" ,") for text in texts)
        listed = ""
        for line in lines:
            if line.casefold() not in ("", self.trigger.casefold()):
                listed = ended(listed, ", ") + line if listed else line
        return listed

    def _triggered(self, text: str) -> str:
        """The trigger goes in front, unless the template has another place for it."""
        return text if "{trigger}" in self.form else with_trigger(text, self.trigger)


def fill(pieces: list[str], values: Mapping[str, str]) -> str:
    """`pieces` are parts and separators in turn. A part whose fields are all empty is left out."""
    text = separator = ""
    for part, following in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
        names = FIELD.findall(part)
        if names and not any(values[name] for name in names):
            continue
        for empty in (name for name in names if not values[name]):
            part = re.sub(rf"[(\[]?\{{{empty}\}}[)\]]?[{LOOSE_MARKS}]*", "", part)
            part = part.rstrip(LOOSE_MARKS)
        if part:
            text = ended(text, separator) + FIELD.sub(lambda field: values[field[1]], part)
            separator = following
    ends_a_sentence = pieces[-2:] == [".", ""]
    return ended(text, ".") if ends_a_sentence else text


def ended(text: str, separator: str) -> str:
    """A sentence that has its full stop gets no second one, and loses it before a comma."""
    if separator.startswith((",", ";")):
        return FULL_STOP.sub("", text) + separator
    has_ended = text.endswith((".", "!", "?", "。"))
    return text + (separator.removeprefix(".") if has_ended else separator)
