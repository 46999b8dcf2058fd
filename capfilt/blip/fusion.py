"""Joins an adapter's logit margin and its captioner's likelihood ratio into one margin."""

from typing import NamedTuple


class Fusion(NamedTuple):
    """The weights of the two. There is no bias: without evidence, a match has even odds."""

    margin: float
    likelihood: float

    def __call__(self, margin: float, ratio: float) -> float:
        return self.margin * margin + self.likelihood * ratio
