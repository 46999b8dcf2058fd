"""Splits a text into its sentences."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise

CLOSERS = "[\"'\u201d\u2019\u00bb)\\]*_]*"
END = re.compile(
    rf"[.!?\u061f\u0964]+{CLOSERS}(?:\s+|\Z)|[\u3002\uff01\uff1f]+[\u201d\u300d\uff09]*\s*|\n\s*"
)
# A full stop after an initial, a list's number or one of these words ends no sentence.
ABBREVIATION = re.compile(
    r"(?:(?<![\w'\u2019])(?:[A-Z]|(?:[A-Za-z]\.)+[A-Za-z]|Jr|Sr|No|Co|Inc|Ltd|Fig|Gen|Ave|Ft"
    r"|(?i:mrs?|ms|dr|prof|st|mt|vs|approx|ca|bzw))|(?:^|[.:]\s+|\n\s*)\d{1,2})\Z"
)
LONGEST_ABBREVIATION = 12
# What a sign says may have full stops of its own. A stray mark, as for inches, opens no quotation.
QUOTATION = re.compile(r'(?<!\w)"[^"\n]{1,300}"(?!\w)|\u201c[^\u201c\u201d\n]{1,300}\u201d')
LETTER = re.compile(r"[^\W\d_]")
# About 1,000 words. In a longer caption, neighbouring sentences share a verdict.
MOST_VERDICTS = 64


def ends(text: str) -> Iterator[int]:
    """Yield the place after each finished sentence, and after the space that follows it."""
    quoted = {at for q in QUOTATION.finditer(text) for at in range(q.start() + 1, q.end())}
    for end in END.finditer(text):
        start, mark, following = end.start(), end[0].rstrip(), text[end.end() : end.end() + 1]
        is_abbreviation = mark == "." and ABBREVIATION.search(
            text, max(0, start - LONGEST_ABBREVIATION), start
        )
        # As in: a sign that says "Stop!" hangs on the door.
        goes_on = following.islower() and mark not in (".", "")
        is_quoted = end.end() in quoted
        if "\n" in end[0] or not (is_abbreviation or goes_on or is_quoted):
            yield end.end()


def split(text: str) -> list[str]:
    """Return the sentences, each with the space that follows it, so that they join to the text.

    A heading such as "Colours:", or a stretch without letters, goes with the sentence after it.
    """
    cuts = [0]
    for end in ends(text):
        sentence = text[cuts[-1] : end]
        if LETTER.search(sentence) and LETTER.search(text, end) and not is_heading(sentence):
            cuts.append(end)
    return [text[start:end] for start, end in pairwise([*cuts, len(text)])]


def ends_sentence(written: str) -> bool:
    """Whether a sentence that is still being written has just ended. After a digit or within
    quotes, a full stop may yet turn out to be no end."""
    is_open = written.count('"') % 2 or re.search(r"\d\.\Z|\s\Z", written)
    return not is_open and len(written) in ends(written)


def is_heading(sentence: str) -> bool:
    return sentence.rstrip().rstrip("*_").endswith(":")


def to_judge(caption: str) -> list[str]:
    """Return the parts of a caption that each get a verdict, or none if it is one sentence."""
    sentences = split(caption)
    size = math.ceil(len(sentences) / MOST_VERDICTS)
    parts = ["".join(sentences[at : at + size]) for at in range(0, len(sentences), size)]
    return parts if len(parts) > 1 else []
