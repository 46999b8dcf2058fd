"""The moving average of a model, and the queue of what it has lately seen.

Neither is a module: DDP would overwrite buffers with those of the first process at every step.
"""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from capfilt.blip.models import JointModel


class Embedded(NamedTuple):
    """Pairs in ITC's space, with the ids of their images."""

    images: Tensor
    texts: Tensor
    ids: Tensor


class MovingAverage:
    def __init__(self, online: JointModel, momentum: float) -> None:
        # Share the frozen weights, and leave out the decoder, which gives no targets.
        common: dict[int, Any] = {id(p): p for p in online.parameters() if not p.requires_grad}
        self.model = copy.deepcopy(online, common | {id(online.decoder): None}).eval()
        self.momentum = momentum
        self.weights = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        self.model.requires_grad_(False)
        self._followed: list[nn.Parameter] = [online.get_parameter(name) for name in self.weights]

    @torch.no_grad()
    def update(self) -> None:
        torch._foreach_lerp_([*self.weights.values()], [*self._followed], 1 - self.momentum)


class Queue:
    """A ring of the latest pairs. Slots that were never filled take no part."""

    def __init__(self, size: int, width: int, device: torch.device) -> None:
        images, texts = torch.zeros(2, size, width, device=device)
        self.slots = Embedded(images, texts, torch.zeros(size, dtype=torch.long, device=device))
        self.size, self.pushed = size, 0

    def behind(self, batch: Embedded) -> Embedded:
        """Return the batch, followed by the queue."""
        parts = zip(batch, self.slots, strict=True)
        return Embedded(*(torch.cat([fresh, queued[: self.pushed]]) for fresh, queued in parts))

    def push(self, batch: Embedded) -> None:
        start, self.pushed = self.pushed, self.pushed + len(batch.ids)
        if fitting := min(len(batch.ids), self.size):
            numbers = torch.arange(start, self.pushed, device=batch.ids.device)
            for queued, fresh in zip(self.slots, batch, strict=True):
                queued[numbers[-fitting:] % self.size] = fresh[-fitting:].detach()
