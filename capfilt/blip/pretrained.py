"""Reads ViT, DINOv2, BERT and the original `.pth` files, and renames their weights to ours."""

import math
import re
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from capfilt.blip.finding import Checkpoint
from capfilt.blip.huggingface import RENAMES, read_files, read_normalization, rename
from capfilt.blip.med import TextConfig
from capfilt.blip.vit import VisionConfig
from capfilt.errors import UsageError

State = dict[str, Tensor]

HEAD_WIDTH = 64
VISION_RENAMES = {
    r"^(vit\.|dinov2\.|visual_encoder\.)?": "vision.",
    r"(embeddings\.)?cls_token": "class_token",
    r"embeddings\.position_embeddings|pos_embed": "positions",
    r"embeddings\.patch_embeddings\.projection|patch_embed\.proj": "patches",
    r"encoder\.layer\.": "blocks.",
    r"layernorm_before|norm1": "attention_norm",
    r"layernorm_after|norm2": "mlp_norm",
    r"attention\.attention\.|attn\.(?=qkv)": "",
    r"attention\.output\.dense|attn\.proj": "out",
    r"intermediate\.dense|mlp\.fc1": "mlp.up",
    r"output\.dense|mlp\.fc2": "mlp.down",
    r"layernorm": "norm",
}
TEXT_RENAMES = {
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^(text_encoder\.)?cls\.": "text_decoder.cls.",
    r"^(text_encoder\.)?bert\.|^(?=embeddings|encoder)": "text_encoder.",
    r"^temp$": "temperature",
} | RENAMES


def read_vision_tower(checkpoint: Checkpoint) -> tuple[VisionConfig, State]:
    config = read_tower_config(checkpoint)
    state = {rename(name, VISION_RENAMES): t for name, t in read_files(checkpoint).items()}
    for block in {name.removesuffix(".query.weight") for name in state if ".query.w" in name}:
        for kind in ("weight", "bias"):
            parts = [state.get(f"{block}.{part}.{kind}") for part in ("query", "key", "value")]
            state[f"{block}.qkv.{kind}"] = torch.cat([part for part in parts if part is not None])
        # DINOv2 scales each branch's output, which the branch's last layer can do as well.
        for number, layer in ((1, "out"), (2, "mlp.down")):
            if (scale := state.get(f"{block}.layer_scale{number}.lambda1")) is not None:
                state[f"{block}.{layer}.weight"] = state[f"{block}.{layer}.weight"] * scale[:, None]
                state[f"{block}.{layer}.bias"] = state[f"{block}.{layer}.bias"] * scale
    shape = VisionConfig(
        config.hidden_size,
        getattr(config, "intermediate_size", None) or int(config.hidden_size * config.mlp_ratio),
        config.num_hidden_layers,
        config.num_attention_heads,
        config.image_size,
        config.patch_size,
        config.layer_norm_eps,
        *read_normalization(checkpoint.folder),
    )
    return shape, state


def read_text_tower(checkpoint: Checkpoint, image_width: int) -> tuple[TextConfig, State]:
    config = read_tower_config(checkpoint)
    shape = TextConfig(
        config.hidden_size,
        config.intermediate_size,
        config.num_hidden_layers,
        config.num_attention_heads,
        image_width,
        config.vocab_size,
        config.max_position_embeddings,
        config.layer_norm_eps,
    )
    return shape, text_state(read_files(checkpoint))


def read_tower_config(checkpoint: Checkpoint) -> Any:
    config = AutoConfig.from_pretrained(checkpoint.folder)
    if config.hidden_act != "gelu" or getattr(config, "use_swiglu_ffn", False):
        raise UsageError(f"{checkpoint.name} has an activation other than GELU; choose another")
    return config


def text_state(theirs: State) -> State:
    state = {rename(name, TEXT_RENAMES): tensor for name, tensor in theirs.items()}
    # Every token is of the first type, so its embedding is part of each position's.
    types = state.get("text.embeddings.token_type_embeddings.weight")
    if types is not None and "text.positions.weight" in state:
        state["text.positions.weight"] = state["text.positions.weight"] + types[0]
    return state


def read_original(checkpoint: Checkpoint) -> tuple[VisionConfig, TextConfig, State]:
    """Read a file by BLIP's or ALBEF's authors. It has no configuration, so that is inferred from
    the tensors' shapes."""
    saved = read_files(checkpoint)
    theirs = saved.get("model", saved)

    def part(pattern: str) -> State:
        return {name: tensor for name, tensor in theirs.items() if re.match(pattern, name)}

    state = {rename(name, VISION_RENAMES): t for name, t in part(r"visual_encoder\.").items()}
    encoder = text_state(part(r"(text_encoder|vision_proj|text_proj|itm_head)\.|temp$"))
    state = with_decoder(state | encoder, text_state(part(r"text_decoder\.")))
    try:
        return *shapes_of(state), state
    except (KeyError, ValueError):
        raise UsageError(
            f"{checkpoint.name} is not an original BLIP or ALBEF checkpoint: "
            "it needs a visual_encoder, and a text_encoder or text_decoder"
        ) from None


def with_decoder(state: State, captioner: State) -> State:
    """Add a captioner's weights to `state`. Its self-attention becomes the decoder's, and its other
    weights are used only where `state` has none."""
    attention = {name: t for name, t in captioner.items() if ".self_attention." in name}
    return (
        captioner
        | state
        | {name.replace("text.", "decoder.", 1): t for name, t in attention.items()}
    )


def shapes_of(state: State) -> tuple[VisionConfig, TextConfig]:
    def depths(pattern: str) -> list[int]:
        return [int(match[1]) for name in state if (match := re.match(pattern, name))]

    image_width, _, patch, _ = state["vision.patches.weight"].shape
    words, width = state["text.words.weight"].shape
    vision = VisionConfig(
        width=image_width,
        mlp_width=len(state["vision.blocks.0.mlp.up.weight"]),
        layers=1 + max(depths(r"vision\.blocks\.(\d+)")),
        heads=max(1, image_width // HEAD_WIDTH),
        image_size=patch * math.isqrt(state["vision.positions"].shape[1] - 1),
        patch_size=patch,
        norm_eps=1e-6,
        mean=tuple(OPENAI_CLIP_MEAN),
        std=tuple(OPENAI_CLIP_STD),
    )
    text = TextConfig(
        width=width,
        mlp_width=len(state["text.blocks.0.mlp.up.weight"]),
        layers=1 + max(depths(r"text\.blocks\.(\d+)")),
        heads=max(1, width // HEAD_WIDTH),
        image_width=image_width,
        vocab_size=words,
        max_positions=len(state["text.positions.weight"]),
        norm_eps=1e-12,
        fusion_from=min(depths(r"text\.blocks\.(\d+)\.cross_attention")),
    )
    return vision, text
