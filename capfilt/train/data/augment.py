"""Random crops, flips, and RandAugment (Cubuk et al. 2020).

Hues are never changed, since a text that names a colour would then be wrong.
"""

import math
from collections.abc import Callable
from random import Random

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from capfilt.io.images import Pixels

BICUBIC = Image.Resampling.BICUBIC
GREY = (128, 128, 128)
WIDEST_CROP = 4 / 3
EDITS_PER_IMAGE = 2


def affine(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix, BICUBIC, fillcolor=GREY)


# Each takes a strength from -1 to 1.
EDITS: list[Callable[[Image.Image, float], Image.Image]] = [
    lambda image, _: image,
    lambda image, by: ImageEnhance.Contrast(image).enhance(1 + 0.45 * by),
    lambda image, by: ImageEnhance.Brightness(image).enhance(1 + 0.45 * by),
    lambda image, by: ImageEnhance.Sharpness(image).enhance(1 + 0.45 * by),
    lambda image, by: affine(image, 1, 0.15 * by, 0, 0, 1, 0),
    lambda image, by: affine(image, 1, 0, 0, 0.15 * by, 1, 0),
    lambda image, by: affine(image, 1, 0, 0.05 * by * image.width, 0, 1, 0),
    lambda image, by: affine(image, 1, 0, 0, 0, 1, 0.05 * by * image.height),
    lambda image, by: image.rotate(15 * by, BICUBIC, fillcolor=GREY),
]


def augmented(image: Image.Image, size: int, least_crop: float, rng: Random) -> Pixels:
    image = image.resize((size, size), BICUBIC, crop_box(*image.size, least_crop, rng))
    if rng.random() < 0.5:
        image = ImageOps.mirror(image)
    for edit in rng.choices(EDITS, k=EDITS_PER_IMAGE):
        image = edit(image, rng.uniform(-1, 1))
    return np.asarray(image)


def crop_box(
    width: int, height: int, least: float, rng: Random
) -> tuple[float, float, float, float]:
    area, aspect = width * height * rng.uniform(least, 1), WIDEST_CROP ** rng.uniform(-1, 1)
    across = min(width, math.sqrt(area * aspect))
    down = min(height, area / across)
    across = min(width, area / down)
    left, top = rng.uniform(0, width - across), rng.uniform(0, height - down)
    return left, top, min(width, left + across), min(height, top + down)
