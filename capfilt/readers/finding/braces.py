"""Expands `{00..99}` and `{a,b}` as a shell does, after counting what that would give."""

import re
from collections.abc import Iterator

from braceexpand import alphabet, braceexpand

from capfilt.errors import UsageError

MAX_NAMES = 1_000_000
MAX_DEPTH = 10
RANGE = re.compile(r"\{(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.-?(\d+))?\}")
TOKEN = re.compile(rf"{RANGE.pattern}|[{{,}}]")


def expand(pattern: str) -> Iterator[str]:
    try:
        if count(pattern) > MAX_NAMES:
            raise UsageError(f"{pattern} stands for over {MAX_NAMES:,} names; check its braces")
        return braceexpand(pattern, escape=False)
    except (ValueError, RecursionError):
        raise UsageError(f"{pattern} does not exist, or lacks a brace") from None


def count(pattern: str) -> int:
    """Count the names that a pattern expands to. The count stops once it is over MAX_NAMES."""
    # For the whole pattern and each open brace, count the names in its finished choices, and in its
    # current one.
    finished, current = [0], [1]
    for token in TOKEN.finditer(pattern):
        if token[1]:
            span = abs(as_number(token[2]) - as_number(token[1]))
            current[-1] *= span // (int(token[3] or 1) or 1) + 1
        elif token[0] == "{":
            finished.append(0)
            current.append(1)
        elif len(current) > 1 and token[0] == ",":
            finished[-1], current[-1] = finished[-1] + current[-1], 1
        elif len(current) > 1:
            inside = finished.pop() + current.pop()
            current[-1] *= inside
        if len(current) > MAX_DEPTH + 1:
            raise UsageError(f"{pattern} nests braces over {MAX_DEPTH} deep; name the files apart")
        if (so_far := finished[-1] + current[-1]) > MAX_NAMES:
            return so_far
    return current[0]


def as_number(end: str) -> int:
    return alphabet.index(end) if end.isalpha() else int(end)
