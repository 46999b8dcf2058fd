"""Checkpoints that cost what the real ones do, and need no download."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from capfilt.backends.ensemble.recipe import read_recipe
from capfilt.blip import adapter, finding
from capfilt.blip.fusion import Fusion
from capfilt.blip.huggingface import load_caption_model
from capfilt.blip.models import MatchModel
from capfilt.io.storage import Location
from capfilt.settings.scoring import ENSEMBLE

# The shapes of Salesforce/blip-image-captioning-large.
VISION = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "initializer_range": 0.02,
}
TEXT = {"num_attention_heads": 12, "vocab_size": 30524}
SPECIAL_TOKENS = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]"}
ADAPTER_RANK = 8
# google/siglip2-base-patch16-224 has transformers' default shapes, except for its vocabulary.
SIGLIP: dict[str, Any] = {"text_config": {"vocab_size": 256_000}, "vision_config": {}}


def save_random_captioner(folder: Path, prompt: str) -> finding.Checkpoint:
    tokens = TEXT["vocab_size"] - 2  # [DEC] and [ENC] are in no tokenizer.
    config = transformers.BlipConfig(
        text_config=TEXT | {"bos_token_id": tokens}, vision_config=dict(VISION)
    )
    transformers.BlipForConditionalGeneration(config).save_pretrained(folder)
    # Every word is one token: a generated word is in the vocabulary, and any other is [UNK].
    words = SPECIAL_TOKENS | dict(enumerate(dict.fromkeys(prompt.split()), start=104))
    tokenizer = transformers.BertTokenizer({words.get(i, f"w{i}"): i for i in range(tokens)})
    tokenizer.save_pretrained(folder)
    return finding.find_captioner(str(folder))


def save_random_adapter(folder: Path, backbone: finding.Checkpoint) -> finding.Checkpoint:
    model = adapter.attach(load_caption_model(backbone), ADAPTER_RANK, MatchModel)
    config = {
        "backbone": backbone.identity,
        "rank": ADAPTER_RANK,
        "fusion": Fusion(1, 1)._asdict(),
    }
    adapter.save_adapter(model, Location.of(folder), config)
    return finding.find_filter(str(folder))


def save_random_siglip(folder: Path) -> str:
    transformers.SiglipModel(transformers.SiglipConfig(**SIGLIP)).save_pretrained(folder)
    words = transformers.BertTokenizer({word: i for i, word in enumerate(SPECIAL_TOKENS.values())})
    processor = transformers.SiglipProcessor(transformers.SiglipImageProcessorPil(), words)
    processor.save_pretrained(folder)
    return str(folder)


def save_random_ensemble(folder: Path, itm: str) -> str:
    save_random_siglip(folder / "siglip")
    replace(read_recipe(ENSEMBLE), itm=itm, contrastive="siglip").save(folder)
    return str(folder)


def save_itm_twin(folder: Path, captioner: finding.Checkpoint) -> finding.Checkpoint:
    """Save a separate ITM checkpoint with the captioner's towers and random heads."""
    source = transformers.BlipForConditionalGeneration.from_pretrained(captioner.folder)
    with torch.device("meta"):
        twin = transformers.BlipForImageTextRetrieval(source.config)
    twin.vision_model, twin.text_encoder = source.vision_model, source.text_decoder.bert
    for head in (twin.vision_proj, twin.text_proj, twin.itm_head):
        head.to_empty(device="cpu").reset_parameters()
    twin.save_pretrained(folder)
    transformers.BertTokenizer.from_pretrained(captioner.folder).save_pretrained(folder)
    for settings in captioner.folder.glob("*processor_config.json"):
        shutil.copyfile(settings, folder / settings.name)
    return finding.find_filter(str(folder))
