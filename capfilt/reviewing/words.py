"""Finds words in a text, and adds or removes words and tags. Tags are what commas separate."""

from functools import lru_cache

import regex

from capfilt.rules.corrections import wording
from capfilt.rules.scores import UNSPACED

# In a script without spaces, any character may start or end a word.
LETTER = rf"(?:(?!{UNSPACED})\w)"
COMMA = regex.compile(r"[,\uff0c\u3001]")
ENDING = regex.compile(r"[\s,.!?\u3002]*$", regex.REVERSE)
# What a removed word leaves behind stands around GAP, which no text has.
GAP = "\ud800"
AROUND_GAPS = regex.compile(rf"([ \t,;]*){GAP}([ \t,;{GAP}]*)([.!?:)]?)")


@lru_cache
def pattern(words: str, within_words: bool = False, any_case: bool = True) -> regex.Pattern:
    """Matches those very words, with any spacing between them."""
    found = r"\s+".join(map(regex.escape, words.split()))
    if not within_words:
        start = rf"(?<!{LETTER})" if regex.match(LETTER, words.strip()[0]) else ""
        end = rf"(?!{LETTER})" if regex.match(LETTER, words.strip()[-1]) else ""
        found = start + found + end
    return regex.compile(found, regex.IGNORECASE if any_case else 0)


def with_replaced(text: str, old: str, new: str, within_words: bool = False) -> str:
    """An `old` with capitals matches only as it is spelt. One without matches in any case, and a
    capital at its start then passes to `new`."""
    found = pattern(old, within_words, any_case=old == old.lower())
    if not new.strip():
        return closed_up(found.sub(GAP, text)) if found.search(text) else text

    def replacement(match: regex.Match) -> str:
        passes_capital = match[0][0].isupper() and old.islower() and new.islower() and old != new
        return new[0].upper() + new[1:] if passes_capital else new

    return found.sub(replacement, text)


def closed_up(text: str) -> str:
    """Close each gap, with one of the separators that stood around it."""

    def join(gap: regex.Match) -> str:
        separators = (gap[1] + gap[2]).replace(GAP, "")
        if gap[3] or gap.start() == 0 or gap.end() == len(text):
            return gap[3]
        return "".join(separators.split())[:1] + (" " if " " in separators else "")

    closed = AROUND_GAPS.sub(join, text).strip()
    return closed if regex.search(r"[^\s\p{P}]", closed) else ""


def with_word(text: str, word: str, in_front: bool = False) -> str:
    if pattern(word).search(text):
        return text
    end = ENDING.search(text).start()
    return f"{word} {text}" if in_front else f"{text[:end]} {word}{text[end:]}"


def with_tag(text: str, tag: str, in_front: bool = False) -> str:
    has = {plain_tag(one) for one in COMMA.split(text)}
    if not (new := [one.strip() for one in COMMA.split(tag) if plain_tag(one) not in {"", *has}]):
        return text
    return ", ".join([*new, text] if in_front else [text.rstrip(" \n,.\u3002"), *new])


def without_tag(text: str, tag: str) -> str:
    unwanted = {plain_tag(one) for one in COMMA.split(tag)} - {""}
    tags = COMMA.split(text)
    left = [one for one in tags if plain_tag(one) not in unwanted]
    return text if left == tags else ",".join(left).strip(" \n,")


def plain_tag(tag: str) -> str:
    return wording(tag).rstrip(".\u3002").casefold()
