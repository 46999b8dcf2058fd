"""Under `--fast`, drops an image's weakest candidates before each more expensive model."""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Hurdle(NamedTuple):
    places: int
    """How many candidates go on, for each caption that is wanted."""
    reach: float = math.inf
    """How far a candidate's margin may trail that of the last wanted caption, and still go on."""

    def losers(self, margins: Mapping[T, float], wanted: int) -> list[T]:
        ranked = sorted(margins, key=lambda candidate: -margins[candidate])
        return [
            candidate
            for place, candidate in enumerate(ranked[wanted:], wanted)
            if place >= self.places * wanted
            or margins[candidate] < margins[ranked[wanted - 1]] - self.reach
        ]


# Chosen on benchmarks/labels/fit.jsonl.
BEFORE_ADAPTER, BEFORE_SIGLIP = Hurdle(3), Hurdle(2, reach=0.2)
