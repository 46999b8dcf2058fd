"""Cuts a text that is too long for a model into pieces that it can read."""

import re
from collections.abc import Callable, Iterator

from capfilt.backends.answers import NO_END, SENTENCE_END
from capfilt.records import evenly

# About 1,000 words. Of a text with more, this many are read, from its start to its end.
MOST_PIECES = 64
# Less than this, such as "Left to right:", says too little to be judged alone.
SHORTEST_PIECE = 20
# No token limit reaches this, so longer stretches are cut without counting their tokens.
LONGEST_PIECE = 400
# Where to cut a sentence, best first: after a clause, between words, anywhere.
CUTS = [re.compile(pattern) for pattern in (r"[,;:\u3001\uff0c]\s*| [-\u2013|] ", r"\s+", ".")]


def cut_up(text: str, fits: Callable[[str], bool]) -> list[str]:
    """A piece for each sentence, so that a false one isn't drowned by its neighbours."""
    if len(text) <= LONGEST_PIECE and fits(text):
        return [text]
    rough = [piece for own in sentences(text) for piece in halved(own, is_short)]
    pieces = [piece for own in at_most(rough) for piece in halved(own, fits)]
    return at_most(pieces) or [""]


def is_short(text: str) -> bool:
    return len(text) <= LONGEST_PIECE


def at_most(pieces: list[str]) -> list[str]:
    return [*evenly(pieces[:-1], MOST_PIECES - 1), *pieces[-1:]]


def sentences(text: str) -> Iterator[str]:
    ends = [end.end() for end in re.finditer(rf"{SENTENCE_END.pattern}|\n", text)]
    start = 0
    for end in ends:
        is_long_enough = min(end - start, len(text) - end) >= SHORTEST_PIECE
        if is_long_enough and not NO_END.search(text[max(start, end - SHORTEST_PIECE) : end]):
            yield " ".join(text[start:end].split())
            start = end
    yield " ".join(text[start:].split())


def halved(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Cut near the middle, again and again, until every part fits."""
    if len(text) < 2 or fits(text):
        return [text] if text else []
    middle, reach = len(text) // 2, min(len(text) // 4, LONGEST_PIECE)
    found = ([m.end() for m in cut.finditer(text, middle - reach, middle + reach)] for cut in CUTS)
    at = min(next(filter(None, found), [middle]), key=lambda place: abs(place - middle))
    return halved(text[:at].strip(), fits) + halved(text[at:].strip(), fits)
