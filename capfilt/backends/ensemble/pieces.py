"""Cuts a text that is too long for a model into pieces that it can read."""

import re
from collections.abc import Callable, Iterator

from capfilt.records import evenly
from capfilt.rules.sentences import ends

# About 1,000 words. Of a longer text, this many pieces are read, spread evenly over it.
MOST_PIECES = 64
# A piece of fewer characters, such as "Left to right:", says too little to be judged alone.
SHORTEST_PIECE = 20
# No model can read this many characters, so longer stretches are cut without tokenizing them.
LONGEST_PIECE = 400
# Where to cut a sentence, best first: after a clause, between words, anywhere.
CUTS = [re.compile(pattern) for pattern in (r"[,;:\u3001\uff0c]\s*| [-\u2013|] ", r"\s+", ".")]


def cut_up(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Cut a text that doesn't fit into sentences, so that a false one isn't drowned by its
    neighbours. A sentence that doesn't fit is cut further."""
    if len(text) <= LONGEST_PIECE and fits(text):
        return [text]
    rough = [piece for sentence in sentences(text) for piece in halved(sentence, is_short)]
    pieces = [piece for stretch in thinned_out(rough) for piece in halved(stretch, fits)]
    return thinned_out(pieces) or [""]


def is_short(text: str) -> bool:
    return len(text) <= LONGEST_PIECE


def thinned_out(pieces: list[str]) -> list[str]:
    return [*evenly(pieces[:-1], MOST_PIECES - 1), *pieces[-1:]]


def sentences(text: str) -> Iterator[str]:
    start = 0
    for end in ends(text):
        if min(end - start, len(text) - end) >= SHORTEST_PIECE:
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
