"""Numbers as spreadsheets write them, with a decimal comma or with grouped digits."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

# 1,234 is a little over one in German, and over a thousand in English.
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")
SPELLINGS = {
    ",": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([.' \xa0\u202f]\d{3})+)(,\d+)?([eE][+-]?\d+)?"),
    ".": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([,' \xa0\u202f]\d{3})+)(\.\d+)?([eE][+-]?\d+)?"),
}
GROUPING = {",": re.compile(r"[.' \xa0\u202f]"), ".": re.compile(r"[,' \xa0\u202f]")}
LONGEST_NUMBER = 40


def as_number(value: Any) -> float | None:
    """Return the value as a number, or None if it is none or is ambiguous. CSV numbers come as
    text."""
    with suppress(TypeError, ValueError, OverflowError):
        return float(value)
    if isinstance(value, str) and len(value) <= LONGEST_NUMBER:
        text = unicodedata.normalize("NFKC", value).strip().replace("\N{MINUS SIGN}", "-")
        readings = {with_point(text, mark) for mark in decimal_marks(text)}
        with suppress(ValueError):
            return float(readings.pop()) if len(readings) == 1 else None
    return None


def decimal_marks(text: str) -> set[str]:
    """Return the decimal marks with which the text is a valid number."""
    if not 0 < len(text) <= LONGEST_NUMBER:
        return set()
    return {mark for mark, spelling in SPELLINGS.items() if spelling.fullmatch(text)}


def with_point(text: str, mark: str) -> str:
    return GROUPING[mark].sub("", text).replace(",", ".")
