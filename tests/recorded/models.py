"""The models of the recorded cases.

The instant ones know a picture by its size, which no image library changes. Every picture of the
inputs has a size of its own, so no two scores are equal unless the pictures are copies.
"""

import hashlib
import json

import numpy as np
from safetensors.numpy import save_file

from tests import tiny, tiny_transformers
from tests.helpers import write

THINGS = ("dog", "cat", "boat", "tree", "house")
PLACES = ("", " in a field", " by the sea at night")


def number(*parts):
    """From 0 to 1, and the same on every machine."""
    digest = hashlib.sha256(repr(parts).encode()).digest()
    return (int.from_bytes(digest[:4]) + 0.5) / 2**32


def pick(choices, *parts):
    return choices[int(number(choices, *parts) * len(choices))]


class OneCaption:
    """There are few captions to pick from, so some repeat."""

    name = "one caption 1"

    def caption(self, images):
        return [f"a {pick(THINGS, image.size)}{pick(PLACES, image.size)}" for image in images]


class ThreeCaptions:
    name = "three captions 1"

    def caption(self, images):
        return [[f"one {pick(THINGS, image.size)}{place}" for place in PLACES] for image in images]


class Scores:
    name = "scores 1"
    columns = ("beauty",)
    scripts = ("Latin",)

    def score(self, images, texts):
        return [
            [self.judge(image.size, text) for text in image_texts]
            for image, image_texts in zip(images, texts, strict=True)
        ]

    def judge(self, size, text):
        # The root lets three texts in four pass the default threshold.
        return {"itm": number(self.name, size, text) ** 0.5, "beauty": number(size, text)}


class OtherScores(Scores):
    name = "other scores 1"


def save_adapter(folder, captioner):
    """A filter with random weights, in the files that a training writes."""
    rank, width = 2, tiny.TOWER["hidden_size"]
    shapes = {"itm_head.weight": (2, width), "itm_head.bias": (2,)}
    for block in range(2):
        for projection in ("query", "key", "value", "out"):
            name = f"text.blocks.{block}.self_attention.{projection}"
            shapes |= {f"{name}.down.weight": (rank, width), f"{name}.up.weight": (width, rank)}
    rng = np.random.RandomState(0)  # Unlike the default generator, it is the same in every version.
    weights = {name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
    digest = hashlib.sha256((captioner / "model.safetensors").read_bytes()).hexdigest()
    backbone = {"name": str(captioner), "revision": None, "digest": digest}
    config = {"format_version": 1, "role": "filter", "backbone": backbone, "rank": rank}
    write(folder / "adapter.json", json.dumps(config))
    save_file(weights, folder / "adapter.safetensors")
    return folder


def save_tiny_models(folder):
    """None is trained, so a change to the training changes no record."""
    captioner = tiny.save_captioner(folder / "blip")
    tiny.save_itm(folder / "itm")
    siglip = tiny_transformers.save("siglip", folder / "siglip")
    tiny.save_ensemble(folder / "ensemble", save_adapter(folder / "adapter", captioner), siglip)
