"""Pictures with enough detail to be known again."""

from random import Random

import numpy as np
import pyarrow as pa
from PIL import Image

from benchmarks.edits import jpeg
from capfilt.copies.descriptor import describe
from capfilt.io.images import checksum, decode
from capfilt.pipeline.annotate.testsets import SCHEMA


def photo(seed, size=(240, 180)):
    """Like a photo, it has shapes of every size."""
    rng = np.random.default_rng(seed)
    layers = (Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)) for n in (4, 9, 20, 45))
    mean = np.mean([layer.resize(size, Image.Resampling.BICUBIC) for layer in layers], 0)
    return Image.fromarray((2 * mean - 140).clip(0, 255).astype(np.uint8))


def edited(edit, image, seed=0):
    return edit(image, Random(seed))


def table(images):
    files = map(jpeg, images)
    rows = [
        {"shard": "s", "key": str(key), "checksum": checksum(file)} | describe(decode(file))
        for key, file in enumerate(files)
    ]
    return pa.Table.from_pylist(rows, SCHEMA)
