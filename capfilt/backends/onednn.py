"""Linear layers for inference on x86 processors, on the oneDNN kernels that ship with torch.

Shapes: R rows (tokens), K inputs, N outputs.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

ACTIVATION_LIMIT = 127
ZERO_POINT = 128
# Processors without VNNI add pairs of products in 16 bits, which 8-bit weights would overflow.
WEIGHT_LIMIT = 63
TINY = 1e-12


class Int8Weights(NamedTuple):
    """A layer that computes ((x * gain + offset) @ codes.T) * steps + bias."""

    gain: Tensor
    offset: Tensor
    codes: Tensor
    steps: Tensor
    bias: Tensor


class StandIn(nn.Module):
    """Replaces an `nn.Linear`. A deep copy gives the original layer back, so an adapter can alter
    it."""

    def __init__(self, original: nn.Linear) -> None:
        super().__init__()
        self._original = (original,)  # In a tuple, so that it is no submodule.

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Linear:
        return copy.deepcopy(self._original[0], memo)


class PackedLinear(StandIn):
    """An fp32 layer whose weights are packed once. With few rows, packing is half of the work."""

    def __init__(self, original: nn.Linear) -> None:
        super().__init__(original)
        self.packed = torch.ops.mkldnn._reorder_linear_weight(original.weight.data)
        self.bias = original.bias.data

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


class Int8Linear(StandIn):
    def __init__(self, original: nn.Linear, weights: Int8Weights) -> None:
        super().__init__(original)
        self.gain, self.offset, codes, self.steps, self.bias = weights
        self.packed = torch.ops.onednn.qlinear_prepack(codes, None)
        self.no_zero_points = torch.zeros(len(codes), dtype=torch.long)

    def forward(self, x: Tensor) -> Tensor:
        codes, row_steps = quantize_rows(torch.addcmul(self.offset, x, self.gain))
        product = self.multiply(codes)
        return torch.addcmul(self.bias, product, row_steps, out=product)

    def multiply(self, codes: Tensor) -> Tensor:
        activations, weights = (codes, 1.0, ZERO_POINT), (self.steps, self.no_zero_points)
        plain_fp32_result: tuple[Any, ...] = (None, 1.0, 0, torch.float32, "none", [], "")
        return torch.ops.onednn.qlinear_pointwise(
            *activations, self.packed, *weights, *plain_fp32_result
        )


def quantize_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return uint8 codes [R, K] and steps [R, 1]. `x` is overwritten.

    Each row has its own step, because a few tokens are far larger than all others.
    """
    peaks = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True))
    steps = peaks.clamp_(min=TINY) / ACTIVATION_LIMIT
    zero = x.new_full(x.shape[-1:], ZERO_POINT + 0.5)  # The cast rounds down, hence the half.
    return torch.addcmul(zero, x, steps.reciprocal(), out=x).to(torch.uint8), steps


def quantize_weights(weight: Tensor, bias: Tensor, centre: Tensor, spread: Tensor) -> Int8Weights:
    """Inputs will be shifted by `centre` and divided by `spread`, and the weights undo both."""
    scaled = weight * spread
    steps = scaled.abs().amax(1).clamp(min=TINY) / WEIGHT_LIMIT
    codes = (scaled / steps[:, None]).round().to(torch.int8)
    return Int8Weights(1 / spread, -centre / spread, codes, steps, bias + weight @ centre)


def replace_linears(model: nn.Module, make: Callable[[str, nn.Linear], nn.Module]) -> None:
    for name, layer in linears(model).items():
        model.set_submodule(name, make(name, layer))


def linears(model: nn.Module) -> dict[str, nn.Linear]:
    return {name: m for name, m in model.named_modules() if isinstance(m, nn.Linear)}
