"""Builds our modules from a checkpoint in Hugging Face's BLIP layout."""

import json
import re
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import BlipConfig
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from capfilt.blip.finding import Checkpoint
from capfilt.blip.med import TextConfig, TextTower
from capfilt.blip.models import Blip, CaptionModel, RetrievalModel
from capfilt.blip.vit import VisionConfig, VisionTower
from capfilt.errors import UsageError, describe

Model = TypeVar("Model", bound=Blip)

# Applied in order, these turn a checkpoint's name for a tensor into ours.
RENAMES = {
    r"^vision_model\.": "vision.",
    r"embeddings\.class_embedding$": "class_token",
    r"embeddings\.position_embedding$": "positions",
    r"embeddings\.patch_embedding": "patches",
    r"encoder\.layers?\.": "blocks.",
    r"layer_norm1": "attention_norm",
    r"layer_norm2": "mlp_norm",
    r"self_attn\.qkv": "qkv",
    r"self_attn\.projection": "out",
    r"mlp\.fc1|intermediate\.dense": "mlp.up",
    r"mlp\.fc2": "mlp.down",
    r"post_layernorm": "norm",
    r"^(text_decoder\.bert|text_encoder)\.": "text.",
    r"embeddings\.word_embeddings": "words",
    r"embeddings\.position_embeddings": "positions",
    r"\.attention\.": ".self_attention.",
    r"\.crossattention\.": ".cross_attention.",
    r"attention\.self\.": "attention.",
    r"attention\.output\.dense": "attention.out",
    r"attention\.output\.LayerNorm": "attention.norm",
    r"output\.dense": "mlp.down",
    r"output\.LayerNorm": "mlp_norm",
    r"^text_decoder\.cls\.predictions\.transform": "language_head",
    r"^text_decoder\.cls\.predictions(\.decoder)?": "language_head.vocabulary",
    r"(embeddings\.)?LayerNorm": "norm",
    r"_proj\.": "_projection.",
}


def load_caption_model(checkpoint: Checkpoint) -> CaptionModel:
    state = read_state(checkpoint)
    if "text.words.weight" in state:  # Tied weights are saved once.
        state.setdefault("language_head.vocabulary.weight", state["text.words.weight"])
    with torch.device("meta"):
        model = CaptionModel(*build_towers(checkpoint))
    return with_weights(model, state, checkpoint)


def load_retrieval_model(checkpoint: Checkpoint) -> RetrievalModel:
    shared_width = read_config(checkpoint.folder).image_text_hidden_size
    with torch.device("meta"):
        model = RetrievalModel(*build_towers(checkpoint), shared_width)
    return with_weights(model, read_state(checkpoint), checkpoint)


def read_config(folder: Path) -> Any:
    # `from_pretrained` spends twice as long again on a log line that nobody sees.
    return BlipConfig.from_json_file(folder / "config.json")


def build_towers(checkpoint: Checkpoint) -> tuple[VisionTower, TextTower]:
    vision, text = read_shapes(checkpoint)
    return VisionTower(vision), TextTower(text)


def read_shapes(checkpoint: Checkpoint) -> tuple[VisionConfig, TextConfig]:
    folder, extras = checkpoint.folder, checkpoint.extras
    config = read_config(folder)
    vision, text = config.vision_config, config.text_config
    if {vision.hidden_act, text.hidden_act} != {"gelu"}:
        raise UsageError(
            f"{folder} uses an activation other than BLIP's GELU; choose another model"
        )
    mean, std = read_normalization(folder)
    vision_config = VisionConfig(
        width=vision.hidden_size,
        mlp_width=vision.intermediate_size,
        layers=vision.num_hidden_layers,
        heads=vision.num_attention_heads,
        image_size=vision.image_size,
        patch_size=vision.patch_size,
        norm_eps=vision.layer_norm_eps,
        mean=mean,
        std=std,
        pool=extras.get("pool", 0),
    )
    text_config = TextConfig(
        width=text.hidden_size,
        mlp_width=text.intermediate_size,
        layers=text.num_hidden_layers,
        heads=text.num_attention_heads,
        image_width=vision.hidden_size,
        vocab_size=text.vocab_size,
        max_positions=text.max_position_embeddings,
        norm_eps=text.layer_norm_eps,
        fusion_from=extras.get("fusion_from", 0),
    )
    return vision_config, text_config


def read_normalization(folder: Path) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The pixel mean and deviation. transformers 4 and 5 save them in different files."""
    settings = {"image_mean": OPENAI_CLIP_MEAN, "image_std": OPENAI_CLIP_STD}
    for path in folder.glob("*processor_config.json"):
        saved = json.loads(path.read_bytes())
        settings |= saved.get("image_processor", saved)
    return tuple(settings["image_mean"]), tuple(settings["image_std"])


def read_state(checkpoint: Checkpoint) -> dict[str, Tensor]:
    return {rename(name, RENAMES): tensor for name, tensor in read_files(checkpoint).items()}


def read_files(checkpoint: Checkpoint) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for path in checkpoint.weights:
        try:
            if path.suffix == ".safetensors":
                state |= load_file(path)
            else:
                state |= torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:
            raise UsageError(f"can't read {path} ({describe(error)}); fetch it again") from error
    return state


def rename(name: str, renames: dict[str, str]) -> str:
    for pattern, replacement in renames.items():
        name = re.sub(pattern, replacement, name)
    return name


def with_weights(model: Model, state: dict[str, Tensor], checkpoint: Checkpoint) -> Model:
    wanted = model.state_dict()
    require_weights(wanted, state, checkpoint)
    model.load_state_dict({key: state[key] for key in wanted}, assign=True)
    return model.requires_grad_(False).eval()


def require_weights(
    wanted: dict[str, Tensor], state: dict[str, Tensor], checkpoint: Checkpoint
) -> None:
    lacking = [key for key in wanted if key not in state or state[key].shape != wanted[key].shape]
    if lacking:
        raise UsageError(
            f"{checkpoint.name} lacks {len(lacking)} weights that its shape calls for, "
            f"such as {lacking[0]}; use a complete checkpoint"
        )
