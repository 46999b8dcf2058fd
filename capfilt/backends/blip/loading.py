"""Loads BLIP models for inference, with the fastest layers that their precision allows."""

from capfilt.backends import onednn
from capfilt.backends.base import loaded_once
from capfilt.backends.blip.pixels import Model, place, stack, to_pixels
from capfilt.backends.int8 import convert_to_int8
from capfilt.backends.photos import CAPTIONS, photos
from capfilt.backends.runtime import Runtime, has_onednn
from capfilt.blip.finding import Checkpoint
from capfilt.blip.huggingface import load_caption_model, load_retrieval_model
from capfilt.blip.models import Blip, CaptionModel, RetrievalModel
from capfilt.blip.tokenizer import MATCH_TOKENS, Tokenizer
from capfilt.records import fingerprint


def load_backbone(checkpoint: Checkpoint, runtime: Runtime, tokenizer: Tokenizer) -> CaptionModel:
    """Load a whole captioner, which all adapters on it share."""
    size = runtime.settings.size_for(checkpoint.image_size)
    return loaded_once(
        (checkpoint.fingerprint, runtime.device, runtime.precision, size),
        lambda: optimize(load_caption_model(checkpoint), runtime, tokenizer, checkpoint),
    )


def load_matcher(checkpoint: Checkpoint, runtime: Runtime, tokenizer: Tokenizer) -> RetrievalModel:
    """Load a whole ITM model."""
    size = runtime.settings.size_for(checkpoint.image_size)
    return loaded_once(
        (RetrievalModel, checkpoint.fingerprint, runtime.device, runtime.precision, size),
        # The checkpoint is given twice, as stored int8 caches are named that way.
        lambda: optimize(
            load_retrieval_model(checkpoint), runtime, tokenizer, checkpoint, checkpoint
        ),
    )


def optimize(model: Model, runtime: Runtime, tokenizer: Tokenizer, *weights: Checkpoint) -> Model:
    """Swap in faster linear layers, except where a model that shares them has done so. `weights`
    name the int8 cache."""
    place(model, runtime)
    if runtime.precision == "int8":
        identity = fingerprint([source.fingerprint for source in weights])
        size = model.vision.config.image_size
        convert_to_int8(model, f"{identity}-{size}px", lambda: run_examples(model, tokenizer))
    elif runtime.precision == "fp32" and has_onednn(runtime.device):
        # The ViT has too many rows to gain from packing, and its weights stay memory-mapped.
        onednn.replace_linears(
            model,
            lambda name, layer: layer if name.startswith("vision") else onednn.PackedLinear(layer),
        )
    return model


def run_examples(model: Blip, tokenizer: Tokenizer) -> None:
    """Passes the built-in photos through every layer but the ITC projections."""
    images = model.encode_images(stack(to_pixels(photos(), model.vision.config.image_size)))
    limit = min(MATCH_TOKENS, model.text.config.max_positions)
    if isinstance(model, CaptionModel):
        model(tokenizer.batch(CAPTIONS, tokenizer.dec, limit)[0], images)
    else:
        model(*tokenizer.batch(CAPTIONS, tokenizer.cls, limit), images)
