"""Makes what comes with a picture fit what is written: its own tags, its metadata and its extra
files repeat no text that was removed, and give away no position. Masks are turned with it."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from capfilt.io import masks
from capfilt.io.erasing import CAPTIONS, without, without_location
from capfilt.pipeline.export.portions import Rows
from capfilt.readers.values.embedded import captions_in
from capfilt.records import Sample
from capfilt.rules.columns import ORIGINAL
from capfilt.rules.reasons import DROPPED, REPLACED

# As img2dataset, exiftool, Pillow and Google Photos name it.
POSITION_KEY = re.compile(r"(?i:(?<![a-z])gps|^geodata)|GPS|^34853$")
# These name a position only if their value is a number: `lat` and `lng` are also for languages.
DEGREES_KEY = re.compile(r"(?i)latitude|longitude|(?<![a-z])(?:lat|lon|lng|long|lat_?l[ong]+)$")
DEGREES = re.compile(r"""[\s(\['"NSEW+-]*\d{1,3}(?:[.,°/)\]]| ?deg|$)""")
OUTSIDE_A_URL = r"(?<![\w/=.+-])"
DATE = r"(?:1[5-9]|20)\d\d\b|\d\d?[./-]\d\d?[./-]\d{4}\b"
# An e-mail address or a phone number.
CONTACT = re.compile(
    rf"{OUTSIDE_A_URL}(?:[\w.+-]+@[\w-]+\.[\w.-]*\w|(?!{DATE})\+?\(?\d[\d ().-]{{6,}}\d)"
)
# A shorter text, such as "a dog", may be part of another field by chance.
SHORTEST_QUOTE = 12


def carried(sample: Sample, scrubber: "Scrubber") -> Sample:
    extras = masks.turned_with(sample.image, sample.extras) if sample.image else sample.extras
    return replace(
        sample,
        metadata=scrubber.value(sample.metadata),
        extras={name: scrubber.file(data) for name, data in extras.items()},
    )


def removed_texts(rows: Rows) -> dict[str, str]:
    """Each text that was cleaned, trimmed or corrected, with what is left of it."""
    removed: dict[str, str] = {}
    for row in rows:
        original, text = row.get(ORIGINAL) or row["text"], row["text"]
        left = "" if row["reason"] in (DROPPED, REPLACED) else text
        if original and original != left:
            removed |= dict.fromkeys(filter(None, (original, text)), left)
            removed |= dict.fromkeys(CONTACT.findall(original), "")
    kept = [row["text"] for row in rows if row["kept"]]
    return {
        old: left
        for old, left in sorted(removed.items(), key=lambda pair: -len(pair[0]))
        if old != left and not any(old in text for text in kept)
    }


@dataclass(frozen=True)
class Scrubber:
    removed: dict[str, str]
    keep_location: bool

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, bytes):
            return self.file(value)
        if isinstance(value, dict):
            return {k: self.value(v) for k, v in value.items() if not self._is_position(str(k), v)}
        if not isinstance(value, list):
            return value
        is_words = len(value) > 1 and all(isinstance(item, str) for item in value)
        if is_words and (left := self._left_of(" ".join(value))) is not None:
            return left.split()  # The text's tokens, or its tags.
        return list(map(self.value, value))

    def text(self, text: str) -> str:
        if text.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                clean = self.value(parsed := json.loads(text))
                return text if clean == parsed else json.dumps(clean)
        if (left := self._left_of(text)) is not None:
            return left
        for old, left in self.removed.items():
            start = OUTSIDE_A_URL if old.isdigit() else ""
            if len(old) >= SHORTEST_QUOTE or CONTACT.fullmatch(old):
                pattern = start + r"\s+".join(map(re.escape, old.split()))
                text = re.sub(pattern, left.replace("\\", r"\\"), text, flags=re.IGNORECASE)
        return text

    def picture(self, data: bytes) -> bytes:
        """If one of the captions inside it repeats a removed text, it loses them all."""
        if self.removed and any(self.text(text) != text for text in captions_in(data).values()):
            data = without(CAPTIONS, data)
        return data if self.keep_location else without_location(data)

    def file(self, data: bytes) -> bytes:
        data = self.picture(data)
        with suppress(UnicodeError):
            return data if b"\0" in data else self.text(data.decode()).encode()
        return data

    def _left_of(self, text: str) -> str | None:
        """If it is a removed text, in any case and with any punctuation: what is left of that."""
        if not self.removed:
            return None
        letters = letters_of(text)
        same = (left for old, left in self.removed.items() if letters == letters_of(old))
        return next(same, None) if letters else self.removed.get(text)

    def _is_position(self, key: str, value: Any) -> bool:
        is_in_degrees = DEGREES_KEY.search(key) and DEGREES.match(str(value))
        return not self.keep_location and bool(is_in_degrees or POSITION_KEY.search(key))


def letters_of(text: str) -> str:
    return re.sub(r"\W+", "", text).casefold()
