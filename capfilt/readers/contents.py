"""Judges the fields of some records by what they hold: could a field describe its pictures?"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from capfilt.errors import UnusableSample
from capfilt.readers import fields
from capfilt.readers.fields import Record
from capfilt.readers.values import chats
from capfilt.readers.values.structures import is_data, parsed_file, spelled_in
from capfilt.readers.values.texts import EMPTY, as_text, texts_within
from capfilt.settings.reading import ReadSettings

# What a value is. These end the sentence "It holds ...".
NOTHING, DATA, BYTES = "nothing", "structured data", "no text"
NUMBER, NUMBERS = "single numbers", "rows of numbers"
NAMES, INSTRUCTIONS = "names, addresses or dates", "instructions or questions"
WORD, WORDS, SENTENCES = "single words", "a few words", "sentences"
TEXTS = (WORD, WORDS, SENTENCES)

INSTRUCTION = re.compile(
    r"(?is)(please,? )?(briefly )?(describe|caption|write|generate|provide|give|explain"
    r"|summari[sz]e|create|tell me)\b.{0,300}?"
    r"\b(image|picture|photo|caption|description|detail|you see).*"
    r"|.*[?\uff1f]"
)
NAME = re.compile(
    r"(?i)(\w+://|www\.|/)\S*|(img|dsc[nf]?|pxl|dji)[-_]?\d+"
    r"|#[\da-f]{6}|[a-z]{0,4}[-_]?(?=[a-f-]*\d)[\da-f_-]{4,}"
    r"|\d{4}-\d\d-\d\d[T ][\d:.+-]+ ?[a-z]*"
    r"|(\w{3},? )?(\d\d? \w{3,9}\.?|\w{3,9}\.? \d\d?)(,? \d\d:\S+)*( \+\d+)?"
    r",? \d{4}\b(?: at)?[\d:,\s]*([ap]m)? ?\w{0,4}"
)
FILE_NAME = re.compile(r"(?i).+\.(jpe?g|png|webp|gif|tiff?|heic|avif|bmp|mp4|mov)")
A_WORD = re.compile(r"[^\W\d_\u0e00-\u0eff\u2e80-\u9fff]+|[\u0e00-\u0eff\u2e80-\u9fff]{1,2}")
WORDS_OF_A_SENTENCE = 5

# Parts of a field's name.
ABOUT_TEXT = re.compile(r"caption|te?xt|desc|\balt\b|prompt|title|sentence|summary|\btags?\b")
ANSWER = re.compile(r"response|answer|completion|output|chosen")
ABOUT_RIGHTS_OR_TOOLS = re.compile(
    r"\b(licen[cs]e|copyright|rights|credits?|attribution|author|artist|owner|user(name)?|creator"
    r"|photographer|uploader|error|status|exif|camera|lens|software|negative|split)\b"
)
LABEL = re.compile(
    r"\b(id|key|uid|url|path|file(name)?|source|label|class|cls|category|type|format|language|make"
    r"|model|date|time|location|city|country|sampler)s?\b"
)
DEEPEST, MOST_FIELDS, ITEMS_LOOKED_AT = 4, 500, 5


@dataclass
class Field:
    name: str
    """As `--text-field` takes it."""
    kinds: Counter[str] = field(default_factory=Counter)
    """How many records have each kind of value in it."""
    texts: dict[int, str] = field(default_factory=dict)
    """By the number of the record: the first text, where the value is text."""
    values: dict[int, str] = field(default_factory=dict)
    """The same, for values of any kind that can be shown."""

    @property
    def example(self) -> str:
        return next(iter((self.texts or self.values).values()), "")

    @property
    def holds(self) -> str:
        """The commonest kind of value, but for empty ones. All kinds of text count together."""
        texts = sum(self.kinds[kind] for kind in TEXTS)
        filled = (kind for kind in self.kinds if kind != NOTHING)
        return max(
            filled,
            key=lambda kind: (
                texts if kind in TEXTS else self.kinds[kind],
                kind in TEXTS,
                self.kinds[kind],
            ),
            default=NOTHING,
        )

    @property
    def is_repetitive(self) -> bool:
        """Descriptions differ from picture to picture, unlike placeholders and instructions."""
        return 0 < 2 * len(set(self.values.values())) <= len(self.values)

    @property
    def spaced_name(self) -> str:
        """`user_name`, `userName` and `user.name` all become `user name`."""
        return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", self.name).lower()

    @property
    def is_named_for_text(self) -> bool:
        return bool(ABOUT_TEXT.search(self.spaced_name) or self.is_named_for_answers)

    @property
    def is_named_for_answers(self) -> bool:
        return bool(ANSWER.search(self.spaced_name))

    @property
    def could_be_text(self) -> bool:
        """The less its name promises, the more its values have to look like descriptions."""
        if self.holds not in TEXTS or ABOUT_RIGHTS_OR_TOOLS.search(self.spaced_name):
            return False
        if self.is_named_for_text:
            return True
        if LABEL.search(self.spaced_name):
            return self.holds == SENTENCES and not self.is_repetitive
        return self.share_of(WORDS, SENTENCES) >= 0.25 and not self.is_repetitive

    def share_of(self, *kinds: str) -> float:
        """Among the values that are not empty."""
        filled = self.kinds.total() - self.kinds[NOTHING]
        return sum(self.kinds[kind] for kind in kinds) / max(filled, 1)


def fields_of(records: Iterable[Record], settings: ReadSettings) -> list[Field]:
    return tally(values_in(record, settings) for record in records)


def tally(rows: Iterable[Iterable[tuple[str, Any]]]) -> list[Field]:
    """Sum up each record's values, by the name of their field in any case."""
    found: dict[str, Field] = {}
    for number, row in enumerate(rows):
        for name, value in islice(row, MOST_FIELDS):
            if fields.folded(name) in found or len(found) < MOST_FIELDS:
                seen = found.setdefault(fields.folded(name), Field(name))
                kind, text = kind_of(value)
                seen.kinds[kind] += 1
                if kind in TEXTS:
                    seen.texts[number] = text
                if text:
                    seen.values[number] = text
    return list(found.values())


def values_in(record: Record, settings: ReadSettings) -> Iterator[tuple[str, Any]]:
    """Yield each of a record's files and columns but the image, and what lies within them."""
    files = {name: data for name, data in record.files.items() if name != record.image}
    keys: dict[str, Any] = {}
    with suppress(UnusableSample):
        fields.take_json(files, keys, settings)
    for name, data in files.items():
        yield from within(name, held_in(name, data, settings))
    for name, value in record.columns.items():
        yield from within(name, value) if name != record.image else ()
    for name, value in keys.items():
        yield from within(name if name == "json" else f"json.{name}", value)


def held_in(name: str, data: bytes, settings: ReadSettings) -> Any:
    """A file's text or data, or its bytes if it is neither."""
    with suppress(UnusableSample):
        if len(data) <= 8 * settings.max_text_length:
            return parsed_file(name, as_text(data, settings.encoding))
    return data


def within(name: str, value: Any, depth: int = 1) -> Iterator[tuple[str, Any]]:
    yield name, value
    value = spelled_in(value)
    if depth == DEEPEST or chats.is_chat(value):
        return
    if isinstance(value, list):  # A name picks from each item.
        nested = (item if isinstance(item, list) else [item] for item in value[:ITEMS_LOOKED_AT])
        items = [i for inner in nested for i in inner[:ITEMS_LOOKED_AT] if isinstance(i, dict)]
        value = {key: [item.get(key) for item in items] for item in items for key in item}
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from within(f"{name}.{key}", inner, depth + 1)


def kind_of(value: Any) -> tuple[str, str]:
    """Return what a value is, and the start of it as text."""
    if isinstance(value, bytes):
        return BYTES, ""
    try:
        filled = (text for text in texts_within(value, "utf-8") if text.strip() not in EMPTY)
        texts = [text.strip()[:1000] for text in islice(filled, ITEMS_LOOKED_AT)]
    except UnusableSample:
        return (DATA if isinstance(value, dict | list) else BYTES), ""
    if not texts:
        return NOTHING, ""
    text, words = texts[0], sum(map(count_words, texts))
    if is_data(text):
        return (DATA if text[0] in "{[<`" else NUMBERS), text
    if isinstance(value, int | float) or (not words and any(map(str.isdigit, text))):
        return (NUMBERS if texts[1:] or text.split()[1:] else NUMBER), text
    if NAME.fullmatch(text) or (words < WORDS_OF_A_SENTENCE and FILE_NAME.fullmatch(text)):
        return NAMES, text
    if INSTRUCTION.fullmatch(text):
        return INSTRUCTIONS, text
    return TEXTS[(words > 1) + (words >= WORDS_OF_A_SENTENCE)], text


def count_words(text: str) -> int:
    """In a script without spaces, two characters count as a word."""
    return len(A_WORD.findall(text))
