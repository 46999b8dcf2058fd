"""Joins an adapter's logit margin and its captioner's likelihood ratio into one margin."""

from typing import NamedTuple


class Fusion(NamedTuple):
    """A weight for each. There is no bias: without evidence either way, a match is even odds."""

    margin: float
    likelihood: float

    def __call__(self, margin: float, ratio: float) -> float:
        return self.margin * margin + self.likelihood * ratio
