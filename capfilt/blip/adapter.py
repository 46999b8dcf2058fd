"""Adapters: a low-rank update to a captioner's self-attention makes another captioner or a filter.

BLIP's text encoder and decoder differ only in self-attention, so everything else, the ViT and the
image's keys and values included, stays shared with the captioner.
"""

from typing import Any, TypeVar

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from capfilt.blip.finding import ADAPTER_FORMAT_VERSION, Checkpoint
from capfilt.blip.models import Blip, CaptionModel, MatchModel
from capfilt.errors import UsageError, describe
from capfilt.io.hub import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from capfilt.io.storage import Location

Adapted = TypeVar("Adapted", CaptionModel, MatchModel)

PROJECTIONS = ("query", "key", "value", "out")


class LowRankLinear(nn.Module):
    def __init__(self, frozen: nn.Linear, rank: int) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, rank, bias=False)
        self.up = nn.Linear(rank, frozen.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.frozen(x) + self.up(self.down(x))

    @torch.no_grad()
    def merged(self) -> nn.Linear:
        self.frozen.weight += (self.up.weight @ self.down.weight).to(self.frozen.weight)
        return self.frozen


def attach(backbone: CaptionModel, rank: int, kind: type[Adapted]) -> Adapted:
    """Return an adapted model in which only the new weights are trainable. The backbone is
    unchanged."""
    model = kind(backbone.vision, backbone.text.with_own_self_attention())
    if isinstance(model, CaptionModel):
        model.language_head = backbone.language_head
    for block in model.text.layers():
        for name in PROJECTIONS:
            projection = LowRankLinear(getattr(block.self_attention, name), rank)
            setattr(block.self_attention, name, projection)
    return model.to(backbone.device)


def trainable_state(model: nn.Module) -> dict[str, Tensor]:
    return {name: p.detach().cpu() for name, p in model.named_parameters() if p.requires_grad}


def save_adapter(model: Blip, folder: Location, config: dict[str, Any]) -> None:
    role = "captioner" if isinstance(model, CaptionModel) else "filter"
    version = ADAPTER_FORMAT_VERSION if "decoding" in config else ADAPTER_FORMAT_VERSION - 1
    header = {"format_version": version, "role": role}
    (folder / ADAPTER_WEIGHTS).write_bytes(save(trainable_state(model)))
    (folder / ADAPTER_CONFIG).write_json(header | config)


def load_adapter(adapter: Checkpoint, backbone: CaptionModel, kind: type[Adapted]) -> Adapted:
    """Load an adapter for inference, merged into the model's own copy of the self-attention."""
    model = attach(backbone, adapter.config["rank"], kind)
    try:
        state = load_file(adapter.weights[0])
        model.load_state_dict({name: state[name] for name in trainable_state(model)}, strict=False)
    except Exception as error:
        raise UsageError(f"the adapter {adapter.name} is damaged ({describe(error)})") from error
    for block in model.text.layers():
        for name in PROJECTIONS:
            setattr(block.self_attention, name, getattr(block.self_attention, name).merged())
    return model.to(backbone.vision.positions.dtype).requires_grad_(False).eval()
