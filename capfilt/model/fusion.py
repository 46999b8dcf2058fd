"""Joins an adapter's logit margin and its captioner's likelihood ratio into one margin."""

from typing import NamedTuple

import torch
from torch import Tensor

# The ratio grows with a text's length, and is largest for the captioner's own captions, right or
# wrong. So it levels off near this many nats, and the adapter can outvote it.
MOST_NATS = 10


class Fusion(NamedTuple):
    margin: float
    likelihood: float
    bias: float

    def __call__(self, margins: Tensor, ratios: Tensor) -> Tensor:
        return evidence(margins, ratios) @ margins.new_tensor(self)


def evidence(margins: Tensor, ratios: Tensor) -> Tensor:
    levelled = MOST_NATS * torch.tanh(ratios / MOST_NATS)
    return torch.stack([margins, levelled, torch.ones_like(margins)], dim=1)
