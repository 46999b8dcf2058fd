"""How many of a finite population are wrong, by a sample that was drawn without replacement."""

from bisect import bisect_left
from math import exp, lgamma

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
    others, samples = population - present, log_choose(population, sampled)
    return sum(
        exp(log_choose(present, count) + log_choose(others, sampled - count) - samples)
        for count in range(max(0, sampled - others), found + 1)
    )


def log_choose(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
