"""Reads the margins from what a judge on a server has answered."""

import math
import re
from bisect import bisect_right
from itertools import accumulate

from capfilt.backends.answers import answer_start
from capfilt.backends.chat_api.replies import Answer, Token

YES, NO = ("yes", "true"), ("no", "false")
WORD = rf"(?P<word>{'|'.join(YES + NO)})\b"
# A lone verdict opens the answer, or is its last sentence or line, or follows "answer".
ALONE = re.compile(
    rf"(?:\A\W*(?:1\W+)?|\banswer(?: is)?\W+|[.:\n]\W*(?=\w+\W*\Z)){WORD}", re.IGNORECASE
)
# The judge may repeat the quoted statement between its number and the verdict. If it does so
# without quotes, "No dog is there" is no verdict.
NUMBERED = re.compile(
    r'(?<!\w)(?P<number>\d+)[*"]*[.:)](?:[ *]*"(?:[^"\\\n]|\\.){6,}")?'
    rf"[^\w\n]*{WORD}(?! [a-z])",
    re.IGNORECASE,
)
# The margin of a plain "Yes". It is far from any threshold in use, but short of certainty.
PLAIN = 6.0
LEAST_PROBABILITY = 1e-9
# Some servers give tokens as their vocabulary spells them.
SPELLED_SPACES = str.maketrans("\u0120\u2581\u010a", "  \n")


def margins_in(answer: Answer, count: int) -> list[float] | None:
    """Return a margin for each of `count` statements, or None unless each has a verdict."""
    verdicts = [] if answer.is_refusal else find_verdicts(answer.text, count, answer.hit_limit)
    if not verdicts:
        return None
    # The tokens may hold thinking that the text lacks, so the verdicts are found in them anew.
    pieces = [token.text.translate(SPELLED_SPACES) for token in answer.tokens]
    among_tokens = find_verdicts("".join(pieces), count, answer.hit_limit)
    if list(map(is_yes, among_tokens)) != list(map(is_yes, verdicts)):
        return [PLAIN if is_yes(verdict) else -PLAIN for verdict in verdicts]
    ends = list(accumulate(map(len, pieces)))
    return [
        log_odds(answer.tokens[bisect_right(ends, verdict.start("word"))], is_yes(verdict))
        for verdict in among_tokens
    ]


def find_verdicts(said: str, count: int, hit_limit: bool) -> list[re.Match[str]]:
    start = answer_start(said, hit_limit)
    said = " " * start + said[start:]  # Positions stay those of the whole text.
    if count == 1:
        return [found] if (found := ALONE.search(said)) else []
    verdicts = list(NUMBERED.finditer(said))
    is_in_order = [int(verdict["number"]) for verdict in verdicts] == list(range(1, count + 1))
    return verdicts if is_in_order else []


def is_yes(verdict: re.Match[str]) -> bool:
    return verdict["word"].lower() in YES


def log_odds(token: Token, says_yes: bool) -> float:
    """Return the log-odds of yes against no, in the place of a verdict's first token."""
    chances = {text: math.exp(value) for text, value in token.candidates.items()}
    words = {text: re.sub("[^a-z]", "", text.lower()) for text in chances}
    yes, no = (sum(chances[text] for text in chances if words[text] in side) for side in (YES, NO))
    if not (yes if says_yes else no):  # The verdict's word is several tokens.
        return PLAIN if says_yes else -PLAIN
    # A word that is not listed is less likely than any that is, and has at most what they leave.
    unlisted = min(*chances.values(), 1 - sum(chances.values()))
    yes, no = (max(chance or unlisted, LEAST_PROBABILITY) for chance in (yes, no))
    return math.log(yes / no)
