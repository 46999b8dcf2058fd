"""Writes a model in Hugging Face's BLIP layout. `huggingface` reads it back."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor

from capfilt.blip.finding import MODEL_FORMAT_VERSION
from capfilt.blip.huggingface import rename
from capfilt.blip.med import TextConfig
from capfilt.blip.models import CaptionModel, JointModel
from capfilt.blip.tokenizer import Tokenizer
from capfilt.blip.vit import VisionConfig
from capfilt.io.storage import Location

# For each part of our model, the patterns that turn its tensors' names into Hugging Face's. They
# are applied in order.
RENAMES = {
    "vision": {
        r"\.class_token": ".embeddings.class_embedding",
        r"\.positions": ".embeddings.position_embedding",
        r"\.patches": ".embeddings.patch_embedding",
        r"\.blocks": ".encoder.layers",
        r"\.attention_norm": ".layer_norm1",
        r"\.mlp_norm": ".layer_norm2",
        r"\.qkv": ".self_attn.qkv",
        r"\.out\.": ".self_attn.projection.",
        r"\.up\.": ".fc1.",
        r"\.down\.": ".fc2.",
        r"\.norm": ".post_layernorm",
        r"^vision": "vision_model",
    },
    "text": {
        r"^text\.(word|position)s": r"text.embeddings.\1_embeddings",
        r"^text\.norm": "text.embeddings.LayerNorm",
        r"\.blocks": ".encoder.layer",
        r"\.(query|key|value)": r".self.\1",
        r"\.self_attention": ".attention",
        r"\.cross_attention": ".crossattention",
        r"\.(out|mlp\.down)\.": ".output.dense.",
        r"\.(mlp_)?norm": ".output.LayerNorm",
        r"\.mlp\.up": ".intermediate.dense",
    },
    "language_head": {
        r"\.vocabulary": ".decoder",
        r"\.dense": ".transform.dense",
        r"\.norm": ".transform.LayerNorm",
        r"^language_head": "text_decoder.cls.predictions",
    },
    "vision_projection": {"projection": "proj"},
    "text_projection": {"projection": "proj"},
    "itm_head": {},
}


def export_model(
    model: CaptionModel | JointModel,
    tokenizer: Tokenizer,
    folder: Location,
    training: Any,
    decoding: dict[str, Any] | None = None,
) -> None:
    """A joint model is written as a filter. `training` is a record for the configuration."""
    vision = model.vision.config
    with tempfile.TemporaryDirectory(prefix="capfilt-") as scratch:
        save_file(huggingface_state(model), Path(scratch, "model.safetensors"), {"format": "pt"})
        huggingface_config(model, tokenizer, training, decoding).save_pretrained(scratch)
        images = transformers.BlipImageProcessorPil(
            size={"height": vision.image_size, "width": vision.image_size},
            image_mean=list(vision.mean),
            image_std=list(vision.std),
        )
        transformers.BlipProcessor(images, tokenizer.bert).save_pretrained(scratch)
        # A folder counts as a model once it has a config.json, so that file is written last.
        for path in sorted(Path(scratch).iterdir(), key=lambda path: path.name == "config.json"):
            with path.open("rb") as source, (folder / path.name).publish() as target:
                shutil.copyfileobj(source, target)


def huggingface_state(model: CaptionModel | JointModel) -> dict[str, Tensor]:
    is_captioner = isinstance(model, CaptionModel)
    tower = {r"^text\.": "text_decoder.bert." if is_captioner else "text_encoder."}
    parts = RENAMES.keys() - ([] if is_captioner or model.is_albef else ["language_head"])
    state = {
        rename(name, RENAMES[part] | tower): tensor.to("cpu", torch.float32, copy=True)
        for name, tensor in model.state_dict().items()
        if (part := name.partition(".")[0]) in parts
    }
    if is_captioner:
        head = "text_decoder.cls.predictions"
        state[f"{head}.bias"] = state[f"{head}.decoder.bias"].clone()
    return {name: tensor.contiguous() for name, tensor in state.items()}


def tower_config(tower: VisionConfig | TextConfig) -> dict[str, Any]:
    return {
        "hidden_size": tower.width,
        "intermediate_size": tower.mlp_width,
        "num_hidden_layers": tower.layers,
        "num_attention_heads": tower.heads,
        "layer_norm_eps": tower.norm_eps,
    }


def huggingface_config(
    model: CaptionModel | JointModel,
    tokenizer: Tokenizer,
    training: Any,
    decoding: dict[str, Any] | None,
) -> Any:
    vision, text = model.vision.config, model.text.config
    vision_config, text_config = tower_config(vision), tower_config(text)
    vision_config |= {"image_size": vision.image_size, "patch_size": vision.patch_size}
    tied = model.language_head.vocabulary.weight is model.text.words.weight
    text_config |= {
        "vocab_size": text.vocab_size,
        "max_position_embeddings": text.max_positions,
        "bos_token_id": None if text.fusion_from else tokenizer.dec,  # ALBEF has no [DEC].
        "sep_token_id": tokenizer.sep,
        "pad_token_id": tokenizer.pad,
        "tie_word_embeddings": tied,
    }
    extras: dict[str, Any] = {"decoding": decoding} if decoding else {}
    if tokenizer.text_format != "blip":
        extras["text_format"] = tokenizer.text_format
    version = MODEL_FORMAT_VERSION if extras else MODEL_FORMAT_VERSION - 1
    extras |= {"format_version": version, "pool": vision.pool}
    options: dict[str, Any] = {"architectures": ["BlipForConditionalGeneration"]}
    if isinstance(model, JointModel):
        extras |= {"fusion_from": text.fusion_from, "temperature": model.temperature.item()}
        options = {
            "architectures": [f"{'Albef' if model.is_albef else 'Blip'}ForImageTextRetrieval"],
            "image_text_hidden_size": model.text_projection.out_features,
        }
    options |= {"tie_word_embeddings": tied, "capfilt": extras | {"training": training}}
    return transformers.BlipConfig(text_config=text_config, vision_config=vision_config, **options)
