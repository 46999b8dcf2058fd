"""Turns the value of a field, whatever it holds, into texts."""

from collections.abc import Iterable, Iterator
from typing import Any

from capfilt.errors import UnusableSample
from capfilt.readers.values import chats
from capfilt.readers.values.sample_limits import MOST_TEXTS, TOO_MANY_TEXTS
from capfilt.readers.values.structures import spelled_in
from capfilt.settings.reading import ReadSettings

EMPTY = ("", "nan", "NaN")  # A missing value, as a float or as pandas spells it.
NOT_IN_ENCODING = "text is not in the --encoding"
USUAL_ENCODINGS = (
    "cp1252 for Western languages, cp1251 for Russian, gbk for Chinese, cp932 for Japanese"
)
TOO_LONG = "text over --max-text-length"


def as_texts(values: Iterable[Any], settings: ReadSettings) -> tuple[str, ...]:
    """Return the texts in some fields' values, without those that an earlier field has given."""
    texts: list[str] = []
    length = 0
    for value in values:
        earlier = set(texts)
        for text in texts_within(value, settings.encoding):
            if text.strip() in EMPTY or text in earlier:
                continue
            if (length := length + len(text)) > settings.max_text_length:
                raise UnusableSample(TOO_LONG)
            texts += lines_of(text) if settings.split_lines else [text]
            if len(texts) > MOST_TEXTS:
                raise UnusableSample(TOO_MANY_TEXTS)
    return tuple(texts)


def texts_within(value: Any, encoding: str) -> Iterator[str]:
    if (isinstance(items := spelled_in(value), list) and is_prose(items)) or chats.is_chat(items):
        value = items
    if chats.is_turn(value):
        value = chats.content(value)
    elif chats.is_chat(value):
        value = list(chats.answers(value))
    if not isinstance(value, list):
        yield from chats.without_markup(as_text(value, encoding))
    elif value and all(map(chats.is_part, value)):
        parts = (as_text(part.get("text"), encoding).strip() for part in value)
        yield from chats.without_markup(" ".join(filter(None, parts)))
    else:
        for item in value:
            yield from texts_within(item, encoding)


def lines_of(text: str) -> list[str]:
    lines = (line.strip() for line in text.replace("\r", "\n").split("\n"))
    return [line for line in lines if line not in EMPTY]


def as_text(value: Any, encoding: str) -> str:
    if value is None:
        return ""
    if isinstance(value, dict | list):
        raise UnusableSample("--text-field holds an object, not text")
    if isinstance(value, bytes):
        try:
            return decode_text(value, encoding).rstrip("\n")
        except UnicodeError:
            raise UnusableSample(NOT_IN_ENCODING) from None
    if printable(text := str(value)) != text:
        raise UnusableSample("text has half a Unicode surrogate pair")
    return text


def decode_text(data: bytes, encoding: str) -> str:
    text = data.decode(encoding)
    if "\0" in text:
        raise UnicodeError("it has NUL characters, as UTF-16 does")
    if len(text) == len(data) and is_beyond_ascii_utf8(data):
        raise UnicodeError("it is UTF-8, and would be garbled")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def is_beyond_ascii_utf8(data: bytes) -> bool:
    """An encoding of one byte a character accepts UTF-8 too, and makes `cafÃ©` of it."""
    return not data.isascii() and data.decode(errors="ignore").encode() == data


def printable(text: str) -> str:
    """File names need not be valid Unicode, but Parquet strings do."""
    return text.encode("utf-8", "backslashreplace").decode()


def is_prose(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, str) and any(map(str.isalpha, item)) for item in items)
