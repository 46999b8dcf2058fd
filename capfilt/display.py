"""Values as people read them, in the terminal and in the report."""

import re
from collections.abc import Iterator
from datetime import timedelta
from difflib import SequenceMatcher
from typing import NamedTuple

CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
SENTENCE = re.compile(r"\S.*?(?:[.!?][\"'\u201d\u2019)]*(?:\s+|$)|[\u3002\uff01\uff1f\n]\s*|$)")
WORD = re.compile(r"\S+\s*")
# Comparing takes quadratic time, so a longer text is shown without what was removed from it.
LONGEST_COMPARED = 5000


class Piece(NamedTuple):
    text: str
    removed: bool


def plain(text: str, limit: int | None = None) -> str:
    """Escape the control characters that would act on a display, and shorten the text to
    `limit`."""
    if limit and len(text) > limit:
        text = text[: limit - 3] + "..."
    return CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def pieces(original: str | None, text: str | None) -> list[Piece]:
    """Return a decision's `text`, with what was removed from its `original` in between.

    Show them with a space between each two. Those not `removed` hold exactly the words of `text`.
    """
    text = text or ""
    if not original or len(original) > LONGEST_COMPARED:
        original = text
    found = compared(original, text, SENTENCE, WORD) if original != text else [Piece(text, False)]
    return [Piece(piece.text.strip(), piece.removed) for piece in found if piece.text.strip()]


def compared(
    original: str, text: str, unit: re.Pattern[str], *finer: re.Pattern[str]
) -> Iterator[Piece]:
    """Sentences are matched before words, or the start of a kept one could match a removed one."""
    old, new = unit.findall(original), unit.findall(text)
    matcher = SequenceMatcher(None, [s.strip() for s in old], [s.strip() for s in new], False)
    for change, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        was, now = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        if change == "replace" and finer:
            yield from compared(was, now, *finer)
        else:
            yield Piece("" if change == "equal" else was, True)
            yield Piece(now, False)
