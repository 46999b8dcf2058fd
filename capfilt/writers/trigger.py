"""`--trigger`: a word in front of every text written."""

import re
from functools import cache


def with_trigger(text: str, trigger: str) -> str:
    """A text that starts with it stays as it is."""
    in_front = rf"\s*(?:(?i:{loosely(trigger)}\s*(?:,|$))|{loosely(trigger)}(?![\w'-]))"
    return text if not trigger or re.match(in_front, text) else f"{trigger}, {text}"


def without_trigger(text: str, trigger: str) -> str:
    """Within a sentence the word has a meaning, and stays."""
    in_front = rf"^({loosely(trigger)}\s*,\s*)+"
    return re.sub(in_front, "", text, flags=re.IGNORECASE) if trigger else text


@cache
def loosely(words: str) -> str:
    """A pattern for these words with any spacing. Spaces after a comma may be missing."""
    return r"\s+".join(map(re.escape, re.split(r"\s+", words))).replace(r",\s+", r",\s*")
