"""How many of a finite population are wrong, by a sample that was drawn without replacement."""

from bisect import bisect_left
from math import lgamma

import numpy as np

CONFIDENCE = 0.95


def unseen_wrong(wrong: int, sampled: int, unseen: int) -> tuple[int, int]:
    """The least and the most of the `unseen` that may be wrong. The interval is exact: it holds
    every count under which neither hypergeometric tail is less likely than 2.5%."""
    return unseen - most(sampled - wrong, sampled, unseen), most(wrong, sampled, unseen)


def most(found: int, sampled: int, unseen: int) -> int:
    def is_too_many(more: int) -> bool:
        return at_most(found, sampled, found + more, sampled + unseen) < (1 - CONFIDENCE) / 2

    return bisect_left(range(unseen + 1), True, key=is_too_many) - 1


def at_most(found: int, sampled: int, present: int, population: int) -> float:
    """The chance that a sample holds no more than `found` of those `present`."""
    others = population - present
    counts = np.arange(fewest := max(0, sampled - others), found, dtype=float)
    first = log_choose(present, fewest) + log_choose(others, sampled - fewest)
    # The chance of each count is that of the one before it, times this.
    factors = (
        (present - counts) * (sampled - counts) / (counts + 1) / (others - sampled + counts + 1)
    )
    logs = np.cumsum(np.append(first - log_choose(population, sampled), np.log(factors)))
    return float(np.exp(logs).sum())


def log_choose(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
