"""Takes the false sentences out of a caption, so that what is left still reads as one."""

import re
from collections.abc import Sequence
from itertools import filterfalse

PLACE = "(?:next to|beside|behind|above|below|beneath|around|near|on|in front of|to)"
# A sentence that starts like this is about something that the one before it has named.
REFERS_BACK = re.compile(
    r"(?:(?:[\w'-]+ ){0,4}[\w'-]+, )?"
    r"(?:it(?! (?:is|was) (?:a \w+ )?(?:day|night|rain|snow|dark|sunny|cloudy))"
    r"|its|s?he|his|her|they|their|these|those|both|each|one (?:of them|is|has)"
    r"|another|the (?:other|second|third|latter|former)"
    r"|(?:this|that)(?! (?:image|picture|photo|photograph|scene)\b)"
    rf"|{PLACE} (?:its|his|her|their|this|these)|(?:\w+ ){{0,3}}{PLACE} (?:it|him|her|them))\b",
    re.IGNORECASE,
)
# These tie a sentence to the one before it, and can go without loss.
CONNECTIVE = re.compile(
    r"(?:additionally|also|however|furthermore|moreover|in addition|similarly|meanwhile|finally), ",
    re.IGNORECASE,
)
# Where no spaces divide the words, each character counts as one.
WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]|\w+")
FILLER = re.compile("an?|the|is|are|was|were|ha(s|ve)|there|its?|and|also|with|of|s|image|picture")
FEWEST_WORDS = 3
# The share of a caption's words that must be left. Without its opening, which names the subject,
# a few remarks on the sky and the light would describe nothing.
LEAST_SHARE, LEAST_SHARE_WITHOUT_OPENING = 0.1, 0.4


def readable(sentences: Sequence[str], are_true: Sequence[bool]) -> list[bool]:
    """Return which sentences stay: the true ones, less any that repeat an earlier one or refer back
    to one that is gone."""
    stays, said = list[bool](), list[set[str]]()
    has_subject = True
    for sentence, is_true in zip(sentences, are_true, strict=True):
        words = set(filterfalse(FILLER.fullmatch, words_of(sentence)))
        is_repeat = any(words <= earlier for earlier in said)
        # In a chain of pronouns, all mean the same subject.
        if not (stays and REFERS_BACK.match(sentence)):
            has_subject = is_true or is_repeat
        stays.append(is_true and has_subject and not is_repeat)
        said += [words] if stays[-1] else []
    return stays


def joined(sentences: Sequence[str], stays: Sequence[bool]) -> str:
    """Return the caption that the sentences which stay make."""
    follows_gap = [False, *(not stay for stay in stays)]
    kept = (
        without_connective(sentence) if is_after_gap else sentence
        for sentence, stay, is_after_gap in zip(sentences, stays, follows_gap, strict=False)
        if stay
    )
    return "".join(kept).strip()


def is_enough(sentences: Sequence[str], stays: Sequence[bool]) -> bool:
    distinct = dict.fromkeys(sentence.strip() for sentence in sentences)
    before, left = len(words_of(" ".join(distinct))), len(words_of(joined(sentences, stays)))
    share = LEAST_SHARE if stays[0] else LEAST_SHARE_WITHOUT_OPENING
    return left >= max(share * before, min(FEWEST_WORDS, before))


def without_connective(sentence: str) -> str:
    if not (found := CONNECTIVE.match(sentence)):
        return sentence
    rest = sentence[found.end() :]
    return rest[:1].upper() + rest[1:] if sentence[0].isupper() else rest


def words_of(text: str) -> list[str]:
    return WORD.findall(text.lower())
