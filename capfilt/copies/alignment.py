"""Lays one picture over another, by the method of Lucas and Kanade, for many pairs at once."""

import numpy as np

from capfilt.copies.resampling import Boxes, Floats, centres, resampled, spread

# In pixels. The method holds only for small steps.
LONGEST_STEP, SETTLED = 1.5, 0.04


def aligned(first: Floats, second: Floats, boxes: Boxes, steps: int) -> tuple[Boxes, Floats]:
    """Refine `boxes`, which say where each `second` lies in its `first`. Return them, and the
    pictures' correlations there. Both pictures must have been through `relief`."""
    count, side = second.shape[:2]
    dy, dx = np.gradient(second, axis=(1, 2))
    x, y = centres(side), centres(side)[:, None]
    # How the picture changes as each of its box's four sides moves.
    slopes = np.stack([dx * (1 - x), dx * x, dy * (1 - y), dy * y], 1).reshape(count, 4, -1)
    for _ in range(steps):
        seen, wanted, shared = overlaid(first, second, boxes)
        errors = wanted - seen
        # Rows that are far off, such as a banner's, have less say.
        by_row = np.square(errors).reshape(count, side, side).mean(2)
        trust = 1 / (1 + (by_row / (by_row.mean(1, keepdims=True) + 1e-3)) ** 2)
        weighted = slopes * (shared * trust.repeat(side, 1))[:, None]
        curvature = weighted @ slopes.swapaxes(1, 2) + np.eye(4, dtype=np.float32) / 10
        moves = np.linalg.solve(curvature, weighted @ errors[..., None]).reshape(count, 2, 2)
        moves[np.abs(moves).max((1, 2)) < SETTLED] = 0
        if not moves.any():
            break
        boxes = boxes + moves.clip(-LONGEST_STEP, LONGEST_STEP) / side * np.diff(boxes)
    seen, wanted, _ = overlaid(first, second, boxes)
    return boxes, dot(seen, wanted) / np.sqrt(dot(seen, seen) * dot(wanted, wanted) + 1e-3)


def overlaid(first: Floats, second: Floats, boxes: Boxes) -> tuple[Floats, Floats, Floats]:
    """Return both pictures on the second's pixel grid, at equal contrast, and the mask of their
    overlap. Each picture is flattened to one row."""
    count, side = second.shape[:2]
    is_inside = (np.abs(spread(boxes, side) - 0.5) < 0.5).astype(np.float32)
    shared = (is_inside[:, 0, None, :] * is_inside[:, 1, :, None]).reshape(count, -1)
    seen = resampled(first, boxes, side, 0.5).reshape(count, -1) * shared
    wanted = second.reshape(count, -1) * shared
    return seen * np.sqrt(dot(wanted, wanted) / (dot(seen, seen) + 1e-3))[:, None], wanted, shared


def dot(rows: Floats, others: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows, others)
