"""Puts a text on one line, since diffusion trainers read only the first line of a sidecar."""

import re
import unicodedata
from itertools import pairwise

MOST_WORDS_IN_A_TAG = 4
# No tag ends in one of these.
GOES_ON = re.compile(r"(?i)(?<!\S)(an?|the|and|or|of|with|to|at|by|for|from|is|are)$")
# Nor does one start so, though "on bed" and "from above" are tags.
CONTINUES = re.compile(r"(of|and|or|with|that|which|while|(in|on|at|by|to|from) (an?|the)) ")
BULLET = re.compile(r"^[-*•] ")


def one_line(text: str) -> str:
    """The lines of a list are joined by commas, and those of wrapped prose by spaces."""
    lines = [line for spaced in text.splitlines() if (line := " ".join(spaced.split()))]
    if len(lines) < 2:
        return "".join(lines)
    if all(map(BULLET.match, lines)):
        lines = [BULLET.sub("", line) for line in lines]
    joints = (" " if runs_on(line, following) else ", " for line, following in pairwise(lines))
    return "".join(line + joint for line, joint in zip(lines, [*joints, ""], strict=True))


def runs_on(line: str, following: str) -> bool:
    """Whether a line needs no comma, since it has its own mark or ends within a sentence."""
    if unicodedata.normalize("NFKC", line[-1]) in ",.;:!?、。" or GOES_ON.search(line):
        return True
    if CONTINUES.match(following) or not any(map(str.isalnum, following)):
        return True
    is_prose = len(line.split()) > MOST_WORDS_IN_A_TAG * (line.count(",") + 1)
    ends_its_sentence = following[0].islower() and following.endswith((".", "!", "?"))
    return is_prose or (line[0].isupper() and ends_its_sentence)
