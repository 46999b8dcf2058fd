"""Cutting, scaling and blurring many small grey planes at once, as products of matrices."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
# [..., 2, 2]: for x and then y, where a part of a picture starts and ends. The whole is 0 to 1.
Boxes = Floats

WHOLE: Boxes = np.array([[0, 1], [0, 1]], np.float32)


@cache
def centres(count: int) -> Floats:
    """Return the centres of `count` pixels that span 0 to 1."""
    return ((np.arange(count) + 0.5) / count).astype(np.float32)


def spread(spans: Floats, count: int) -> Floats:
    """Return the centres of `count` pixels within each span."""
    return spans[..., :1] + (spans[..., 1:] - spans[..., :1]) * centres(count)


def weights(spans: Floats, source: int, target: int, blur: float | Floats) -> Floats:
    """Return resampling matrices, [..., target, source]. `blur` is the Gaussian's deviation, in the
    target's pixels."""
    deviation = np.abs(spans[..., 1] - spans[..., 0]) * blur / target
    distance = spread(spans, target).clip(0, 1)[..., None] - centres(source)
    distance /= np.maximum(deviation, 0.4 / source)[..., None, None]
    # The limit keeps out subnormal numbers, on which processors are slow.
    bell = np.exp(-0.5 * np.minimum(distance * distance, 30))
    return bell / (bell @ np.ones((source, 1), np.float32))


def resampled(planes: Floats, boxes: Boxes, side: int, blur: float | Floats) -> Floats:
    """Cut each plane's box out, as a square of `side` pixels."""
    both = weights(boxes, planes.shape[-1], side, blur)
    return both[..., 1, :, :] @ planes @ both[..., 0, :, :].swapaxes(-1, -2)


def shrunk(planes: Floats, side: int, blur: float = 0.5) -> Floats:
    """Scale each whole plane to `side` pixels."""
    both = fixed_weights(planes.shape[-1], side, blur)
    return both @ planes @ both.T


@cache
def fixed_weights(source: int, target: int, blur: float) -> Floats:
    return weights(WHOLE[0], source, target, blur)


def relief(planes: Floats) -> Floats:
    """Keep only the detail, at even contrast, so that neither brightness nor a glaring banner
    counts."""
    side = planes.shape[-1]
    detail = planes - shrunk(planes, side, blur=2.5)
    return detail / np.sqrt(shrunk(detail * detail, side, blur=2.5) + 16)
