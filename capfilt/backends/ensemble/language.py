"""Detects the languages that the ensemble judges differently. BLIP reads only English."""

import re

import py3langid

from capfilt.records import LATIN
from capfilt.rules.scores import unreadable

# A text is foreign if another language leads English by more than this many nats. Short English
# texts often trail a little.
CLEAR_LEAD = 4
NO_LANGUAGE = "zxx"
ENOUGH_CHARACTERS = 1000
HAN, KANA = re.compile("[\u4e00-\u9fff]"), re.compile("[\u3040-\u30ff]")


def is_english(text: str) -> bool:
    text = text[:ENOUGH_CHARACTERS]
    if not re.search("[A-Za-z]", text) or (not text.isascii() and unreadable([text], LATIN)[0]):
        return False
    scores = dict(py3langid.rank(text))
    del scores[NO_LANGUAGE]
    return max(scores.values()) - scores["en"] <= CLEAR_LEAD


def is_chinese(text: str) -> bool:
    return bool(HAN.search(text)) and not KANA.search(text) and not unreadable([text], ["Han"])[0]
