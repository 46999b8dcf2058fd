"""`--trigger`: a word in front of every text written."""

import re


def with_trigger(text: str, trigger: str) -> str:
    """A text that has the word already, anywhere and in any case, stays as it is."""
    if not trigger or re.search(rf"(?<!\w){pattern(trigger)}(?!\w)", text, re.IGNORECASE):
        return text
    return f"{trigger}, {text}"


def without_trigger(text: str, trigger: str) -> str:
    """Only what `with_trigger` puts in front goes. Within a sentence the word has a meaning."""
    in_front = rf"^({pattern(trigger)}\s*,\s*)+"
    return re.sub(in_front, "", text, flags=re.IGNORECASE) if trigger else text


def pattern(trigger: str) -> str:
    return r"\s+".join(map(re.escape, trigger.split()))
