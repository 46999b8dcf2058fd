"""Readies a loaded model for inference, with the fastest layers that its precision allows."""

from capfilt.backends.blip.int8 import convert_to_int8
from capfilt.backends.runtime import Model, Runtime, has_onednn
from capfilt.blip import onednn
from capfilt.blip.tokenizer import Tokenizer
from capfilt.io.hub import Checkpoint
from capfilt.records import fingerprint


def tune(model: Model, runtime: Runtime, tokenizer: Tokenizer, *weights: Checkpoint) -> Model:
    """Layers that are tuned already, because another model shares them, stay as they are."""
    runtime.place(model)
    if runtime.precision == "int8":
        convert_to_int8(model, tokenizer, fingerprint([source.fingerprint for source in weights]))
    elif runtime.precision == "fp32" and has_onednn(runtime.device):
        # The ViT has rows enough to gain nothing, and its weights stay mapped from their file.
        onednn.replace_linears(
            model,
            lambda name, layer: layer if name.startswith("vision") else onednn.PackedLinear(layer),
        )
    return model
