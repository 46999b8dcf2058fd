"""What is stored of each picture: vectors to search by, and two thumbnails to check by.

All are made of what lies inside the picture's flat borders, squashed to a square.
"""

import io
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from capfilt.copies.borders import content_box
from capfilt.copies.resampling import WHOLE, Floats, centres, relief, shrunk
from capfilt.io.images import encoded

# Raise this with any change to what `describe` returns.
VERSION = 1
WORKING_SIDE, THUMBNAIL_SIDE, SKETCH_SIDE = 200, 96, 16
SKETCH_STEPS = 40
# To find crops, a picture has a vector for each of six windows: the whole, the middle and the four
# corners.
CORNERS = [(0, 0.86), (0.14, 1)]
WINDOWS = np.array(
    [WHOLE, [(0.12, 0.88)] * 2, *([x, y] for x in CORNERS for y in CORNERS)], np.float32
)
# A vector holds the lowest frequencies of four planes: the brightness, the edges' strength, and two
# for the edges' angle.
WAVES = 6
DOWN, ACROSS = np.array([(v, u) for v in range(WAVES) for u in range(WAVES - v)][1:]).T
DIMENSIONS = 4 * len(DOWN)
# The lowest frequencies are the strongest in pictures, and would drown the others.
EMPHASIS = np.hypot(DOWN, ACROSS) ** np.array([[0.5], [0.2], [0], [0]])
# Multiplying a picture's vector by this gives its mirror image's vector.
MIRROR = np.outer([1, 1, 1, -1], (-1) ** ACROSS).ravel().astype(np.int8)
VECTOR_LENGTH = 254

SCHEMA = pa.schema(
    {
        "vectors": pa.binary(),
        "sketch": pa.binary(),
        "thumbnail": pa.binary(),
        "content_width": pa.int32(),
        "content_height": pa.int32(),
    }
)


def describe(image: Image.Image) -> dict[str, Any]:
    """Return a row of `SCHEMA`. A blank picture has nothing to identify it, and gets nulls."""
    across, down = (max(1, side // WORKING_SIDE) for side in image.size)
    small = image.reduce((across, down))
    if not (box := content_box(np.asarray(small))):
        return dict.fromkeys(SCHEMA.names)
    thumbnail = small.crop(box).resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BICUBIC)
    thumbnail.info.clear()  # A comment in it could be of any size.
    grey = np.asarray(thumbnail.convert("L").reduce(2), np.float32)
    return {
        "vectors": vectors(grey).tobytes(),
        "sketch": sketch(grey).tobytes(),
        "thumbnail": encoded(thumbnail, "JPEG", quality=80),
        "content_width": (box[2] - box[0]) * image.width // small.width,
        "content_height": (box[3] - box[1]) * image.height // small.height,
    }


def sketch(grey: Floats) -> NDArray[np.int8]:
    return as_bytes(SKETCH_STEPS * relief(shrunk(grey, SKETCH_SIDE)))


def vectors(grey: Floats) -> NDArray[np.int8]:
    """Return a vector for each window: [windows, dimensions]."""
    brightness = (grey - grey.mean()) / (grey.std() + 1)
    dy, dx = np.gradient(brightness)
    slope = np.hypot(dx, dy) + 1e-3
    strength = slope / (slope + 0.15)
    angles = np.stack([dx * dx - dy * dy, 2 * dx * dy]) * strength / slope**2
    planes, (across, down) = np.stack([brightness, strength, *angles]), waves(len(grey))
    spectra = down[:, None] @ planes @ across[:, None].swapaxes(-1, -2)
    each_plane = unit(spectra[..., DOWN, ACROSS] * EMPHASIS)
    return as_bytes(VECTOR_LENGTH * unit(each_plane.reshape(len(WINDOWS), -1)))


@cache
def waves(side: int) -> Floats:
    """Return an orthonormal basis of cosines that fade towards each window's ends: [x or y,
    windows, waves, side]."""
    start, end = WINDOWS.T[..., None]
    place = ((centres(side) - start) / (end - start)).clip(0, 1)[..., None]
    fading = np.sqrt(np.sin(np.pi * place).clip(0))
    basis, triangle = np.linalg.qr(np.cos(np.pi * np.arange(WAVES) * place) * fading)
    signs = np.sign(np.diagonal(triangle, axis1=-2, axis2=-1))
    return (basis.swapaxes(-1, -2) * signs[..., None]).astype(np.float32)


def unit(values: Floats) -> Floats:
    return values / (np.linalg.norm(values, axis=-1, keepdims=True) + 1e-3)


def as_bytes(values: Floats) -> NDArray[np.int8]:
    return values.round().clip(-127, 127).astype(np.int8)


def opened(thumbnail: bytes) -> Image.Image:
    return Image.open(io.BytesIO(thumbnail), formats=["JPEG"])
