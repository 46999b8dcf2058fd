"""How much of two pictures' detail is the same, once one is laid over the other.

Flat areas count for nothing. So two products on white, or two pages of one site, are judged by
what is on them. A pair of pictures is one array here: [2, colours, side, side].
"""

import numpy as np
from numpy.typing import NDArray

from capfilt.copies.alignment import aligned
from capfilt.copies.resampling import Boxes, Floats, relief, resampled, shrunk

Cells = NDArray[np.bool_]

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# Each round of alignment: the side at which it works, and its most steps.
ROUNDS = ((16, 8), (32, 8), (64, 4))
LEAST_CORRELATION = 0.5
# The share of each picture that the other must cover.
LEAST_OVERLAP = 0.4
# The overlap is compared without its rim, at this side, in a grid of so many cells each way.
INSIDE_RIM = np.array([0.04, 0.96], np.float32)
SIDE, CELLS = 80, 16
CELL_MEANS = np.eye(CELLS, dtype=np.float32).repeat(SIDE // CELLS, 1) * CELLS / SIDE
# Detail is trusted up to this share of a file's resolution. Finer detail may be JPEG artefacts.
TRUSTED_DETAIL = 0.6
# Levels of a cell's mean squared slope, with brightness from 0 to 255.
NOISE, LEAST_DETAIL = 5, 24
# A cell's slopes may change by these shares of its detail: that in the same direction, and that in
# both directions.
MOST_CHANGE, RINGING = 0.25, 0.01
MOST_TINT_CHANGE, MOST_SHADE_CHANGE, GREY = 22, 50, 4
MOST_GAIN, MOST_STRETCH = 2, 1.15
# A little text is a watermark on a photo, but all that tells one graphic from another. So
# differences weigh more as the share of perfectly flat pixels grows.
FLATNESS, WEIGHTS = (0.1, 0.3), (1, 4)
BANNER_ROWS = 4


def likeness(pair: Floats, box: Boxes, sizes: Floats) -> float:
    """Return a likeness from 0 to 1. The second picture lies roughly at `box` in the first. `sizes`
    has each one's width and height before it became a thumbnail."""
    greys = grey(pair)
    for side, steps in ROUNDS:
        reliefs = relief(shrunk(greys, side))
        (box,), (correlation,) = aligned(reliefs[:1], reliefs[1:], box[None], steps)
        if correlation < LEAST_CORRELATION:
            return 0.0
    in_first = box.clip(0, 1)
    overlap = np.stack([in_first, (in_first - box[:, :1]) / np.diff(box)])
    spans = np.diff(overlap)
    if not spans.prod(1).min() >= LEAST_OVERLAP:
        return 0.0
    # Compare both at the resolution of the coarser one.
    finest = (spans[..., 0] * np.minimum(TRUSTED_DETAIL * sizes, pair.shape[-1])).min(0)
    boxes = overlap[..., :1] + spans * INSIDE_RIM
    shared = resampled(pair, boxes[:, None], SIDE, 0.6 * np.maximum(1, SIDE / finest))
    aspects = np.divide(*(spans[..., 0] * sizes).T)
    return share_alike(shared, is_stretched=aspects.max() > MOST_STRETCH * aspects.min())


def share_alike(pair: Floats, is_stretched: bool) -> float:
    levelled = equally_bright(pair)
    slopes, levelled_slopes = slopes_of(pair), slopes_of(levelled)
    flatness = (np.abs(slopes).max(1) < 0.5).mean((1, 2)).min()
    is_photo = flatness < FLATNESS[1]
    if is_stretched and not is_photo:  # Photos get squashed for models, but an oval is no circle.
        return 0.0
    differs = detail_differs(slopes) & detail_differs(levelled_slopes)
    differs |= colour_differs(levelled, is_photo)
    counted = differs | (by_cell(levelled_slopes**2).sum((0, 1)) > LEAST_DETAIL)
    if is_photo:
        is_seen = ~washed_out(pair, levelled)
        differs, counted = differs & is_seen, counted & is_seen
    rows = outside_banners(differs) if is_photo else slice(None)
    different = differs[rows].sum() / counted[rows].sum() if counted[rows].any() else 1
    return float(max(0, 1 - different * np.interp(flatness, FLATNESS, WEIGHTS)))


def equally_bright(pair: Floats) -> Floats:
    """Brighten the darker picture, so that it loses the same highlights as the other has lost."""
    some = pair[..., ::3, ::3]
    first, second = some[:, (some.min(0) > 30) & (some.max(0) < 240)]
    gain = np.clip(np.median(second / first), 1 / MOST_GAIN, MOST_GAIN) if len(first) else 1
    gains = np.array([max(1, gain), max(1, 1 / gain)], np.float32)
    return (pair * gains[:, None, None, None]).clip(0, 255)


def washed_out(pair: Floats, levelled: Floats) -> Cells:
    """Find the cells that brightening has clipped, where the thumbnails' detail can't be
    compared."""
    is_lost = ((levelled >= 255) & (pair < 225)).any((0, 1))
    return by_cell(np.asarray(is_lost, np.float32)) > 0.25


def detail_differs(slopes: Floats) -> Cells:
    """Each direction is judged alone, since lines of any text are alike from top to bottom."""
    detail, change = by_cell(slopes**2).sum(0), by_cell((slopes[0] - slopes[1]) ** 2)
    return (change > MOST_CHANGE * detail + RINGING * detail.sum(0) + NOISE).any(0)


def colour_differs(pair: Floats, is_photo: bool) -> Cells:
    colours = by_cell(pair)
    shades = grey(colours)
    tints = colours - shades[:, None]
    differs = np.abs(shades[0] - shades[1]) > MOST_SHADE_CHANGE
    # A photo in black and white is still that photo, but a grey shirt is not the red one.
    if is_photo and np.abs(tints).max((1, 2, 3)).min() < GREY:
        return differs
    smear = np.hypot(*np.gradient(tints.mean(0), axis=(1, 2)))  # JPEG smears colour at edges.
    return differs | (np.abs(tints[0] - tints[1]) > MOST_TINT_CHANGE + smear).any(0)


def outside_banners(differs: Cells) -> slice:
    """Leave out the top and bottom rows of cells that mostly differ: banners that were not
    trimmed."""

    def height(rows: Cells) -> int:
        covered = np.flatnonzero(rows[:BANNER_ROWS].mean(1) >= 0.6)
        return int(covered[-1]) + 2 if len(covered) else 0

    return slice(height(differs), CELLS - height(differs[::-1]))


def grey(pair: Floats) -> Floats:
    return np.einsum("pcyx,c->pyx", pair, LUMA)


def slopes_of(pair: Floats) -> Floats:
    greys = grey(pair)
    return np.stack([np.gradient(greys, axis=axis) for axis in (1, 2)], 1)


def by_cell(planes: Floats) -> Floats:
    return CELL_MEANS @ planes @ CELL_MEANS.T
