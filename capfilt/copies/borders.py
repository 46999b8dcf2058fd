"""Finds a picture inside its padding and banners."""

import numpy as np
from numpy.typing import NDArray

Box = tuple[int, int, int, int]

# Pixels this close have one colour, which allows for JPEG's noise.
TOLERANCE = 12
# A row is flat, or nearly so, if this share of its pixels has one colour.
FLAT, NEARLY_FLAT = 0.99, 0.8
# Borders can nest: a letterbox, around a frame, around a product's white background.
MOST_BORDERS = 3
LEAST_SIDE = 8
TALLEST_BANNER, SPARSE = 0.25, 0.7


def content_box(pixels: NDArray[np.uint8]) -> Box | None:
    """Return the left, top, right and bottom inside the flat borders, or None for a blank
    picture."""
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.int16)
    if is_blank(planes):
        return None
    left, top, (bottom, right) = 0, 0, planes.shape[1:]
    for _ in range(MOST_BORDERS):
        inside = planes[:, top:bottom, left:right]
        across = inside.transpose(0, 2, 1)
        tallest = 0 if is_sparse(inside) else int(TALLEST_BANNER * (bottom - top))
        cuts = [border_rows(across), border_rows(inside, tallest)]
        cuts += [border_rows(across[:, ::-1]), border_rows(inside[:, ::-1], tallest)]
        x0, y0, x1, y1 = left + cuts[0], top + cuts[1], right - cuts[2], bottom - cuts[3]
        # A flag is nothing but flat stripes, and stays whole.
        if not any(cuts) or min(x1 - x0, y1 - y0) < LEAST_SIDE or is_blank(planes[:, y0:y1, x0:x1]):
            break
        left, top, right, bottom = x0, y0, x1, y1
    return left, top, right, bottom


def border_rows(planes: NDArray[np.int16], tallest_banner: int = 0) -> int:
    """Count the first rows that have one colour, or are a banner of that colour. The next row is a
    blend, so it counts too."""
    colour = np.sort(planes[:, 0])[:, planes.shape[2] // 2, None, None]

    def shares(rows: NDArray[np.int16]) -> NDArray[np.float64]:
        return (np.abs(rows - colour).max(0) <= TOLERANCE).mean(1)

    if shares(planes[:, :1])[0] < NEARLY_FLAT:
        return 0
    coloured = shares(planes)
    # A banner ends in a straight edge, beyond which there is little of its colour.
    ends = (coloured[:-2] >= NEARLY_FLAT) & (coloured[2:] < 1 - NEARLY_FLAT)
    for end in np.flatnonzero(ends[:tallest_banner])[::-1] + 2:
        if np.median(coloured[:end]) > 0.5 > coloured[end : end + tallest_banner // 2 + 1].max():
            return int(end)
    is_flat = coloured >= FLAT
    return int(is_flat.argmin()) + 1 if is_flat[0] else 0


def is_sparse(planes: NDArray[np.int16]) -> bool:
    """Whether a picture is mostly background, like a slide, whose title must not be cut as a
    banner."""
    some = planes[:, ::4, ::4].reshape(3, -1)
    distances = np.abs(some - np.median(some, 1, keepdims=True)).max(0)
    return bool((distances <= TOLERANCE).mean() > SPARSE)


def is_blank(planes: NDArray[np.int16]) -> bool:
    return bool(np.ptp(planes, axis=(1, 2)).max() <= TOLERANCE)
