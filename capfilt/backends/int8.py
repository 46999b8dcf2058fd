"""Converts a model to int8. It is calibrated once, on a few photos, and the result is cached.

A few of a model's channels are far larger than the rest, and would leave those only a step or two
of the 8 bits. So each layer moves part of its inputs' unevenness into its weights (SmoothQuant,
Xiao et al. 2023). How much suits a layer varies, and is found by trying.

Shapes: R rows (tokens), K inputs.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import torch
from huggingface_hub import cached_assets_path
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from capfilt.backends import onednn
from capfilt.backends.onednn import Int8Linear, Int8Weights
from capfilt.io import locks
from capfilt.io.damage import report_damage
from capfilt.io.storage import Location

FORMAT_VERSION = 1
STRENGTHS = (0, 0.25, 0.5)
TRIAL_ROWS = 256


def convert_to_int8(model: nn.Module, identity: str, run_examples: Callable[[], object]) -> None:
    """Replace each `nn.Linear` that `run_examples` passes through. `identity` names the cached
    result, so it must change whenever the weights do."""
    path = cached_assets_path("capfilt", "int8", f"v{FORMAT_VERSION}") / identity
    # Workers that start together must end up with the same weights.
    with locks.held(Location.of(path.with_suffix(".lock")), "", patience=math.inf):
        if not is_cached(path := path.with_suffix(".safetensors")):
            Location.of(path).write_bytes(save(calibrate(model, run_examples)))
    stored = load_file(path)

    def int8(name: str, layer: nn.Linear) -> nn.Module:
        if f"{name}.codes" not in stored:
            return layer
        parts = (stored[f"{name}.{part}"].clone() for part in Int8Weights._fields)
        return Int8Linear(layer, Int8Weights(*parts))

    onednn.replace_linears(model, int8)


def is_cached(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with safe_open(path, "pt"):  # It checks the header against the file's size.
            return True
    except SafetensorError:
        report_damage(Location.of(path))
        return False


@torch.no_grad()
def calibrate(model: nn.Module, run_examples: Callable[[], object]) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}

    def fit(name: str, layer: nn.Linear, inputs: tuple[Tensor]) -> None:
        rows = inputs[0].flatten(0, -2)
        best = min(smoothings(layer, rows), key=lambda way: trial_error(layer, rows, *way))
        weights = onednn.quantize_weights(layer.weight, layer.bias, *best)
        found.update({f"{name}.{part}": value for part, value in weights._asdict().items()})

    # SigLIP 2's NaFlex models read the weights of the layer that embeds their patches.
    layers = [
        (name, layer)
        for name, layer in onednn.linears(model).items()
        if layer.bias is not None and not name.endswith("patch_embedding")
    ]
    hooks = [layer.register_forward_pre_hook(partial(fit, name)) for name, layer in layers]
    run_examples()
    for hook in hooks:
        hook.remove()
    return found


def smoothings(layer: nn.Linear, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Candidates for each channel's centre [K] and spread [K]."""
    weight_sizes = with_floor(layer.weight.square().mean(0).sqrt())
    # Use the median, and normalised rows, so that a few huge tokens don't dominate.
    for centre, strength in product(
        (torch.zeros(rows.shape[1]), trial_rows(rows).median(0)[0]), STRENGTHS
    ):
        sizes = with_floor(nn.functional.normalize(rows - centre).square().mean(0).sqrt())
        yield centre, (sizes / weight_sizes) ** strength


def trial_error(layer: nn.Linear, rows: Tensor, centre: Tensor, spread: Tensor) -> float:
    """The mean relative error of a token's output, on some of the rows and outputs."""
    rows, weight = trial_rows(rows), trial_rows(layer.weight)
    trial = onednn.quantize_weights(weight, torch.zeros(len(weight)), centre, spread)
    codes, steps = onednn.quantize_rows(rows * trial.gain + trial.offset)
    rounded = (codes.float() - onednn.ZERO_POINT) @ trial.codes.float().T * steps * trial.steps
    exact = rows @ weight.T
    errors = (rounded + trial.bias - exact).norm(dim=1) / exact.norm(dim=1).clamp(min=onednn.TINY)
    return errors.mean().item()


def trial_rows(rows: Tensor) -> Tensor:
    return rows[:: max(1, len(rows) // TRIAL_ROWS)]


def with_floor(sizes: Tensor) -> Tensor:
    """Raise the smallest sizes: a channel that is quiet on these photos may be loud on others."""
    return sizes.clamp(min=sizes.median().item() / 4 + onednn.TINY)
