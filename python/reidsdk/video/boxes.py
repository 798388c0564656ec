"""Geometry of boxes, each a row of left, top, right and bottom."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]


def areas(boxes: Floats) -> Floats:
    """The area of each box."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def shared_areas(first: Floats, second: Floats) -> Floats:
    """The (N, M) areas of the boxes' intersections."""
    low = np.maximum(first[:, None, :2], second[:, :2])
    sides = (np.minimum(first[:, None, 2:4], second[:, 2:4]) - low).clip(0)
    return np.asarray(sides[..., 0] * sides[..., 1])


def overlaps(first: Floats, second: Floats) -> Floats:
    """The (N, M) intersections over unions."""
    shared = shared_areas(first, second)
    return shared / (areas(first)[:, None] + areas(second) - shared)


def suppress(found: Floats, overlap: float) -> Floats:
    """Rows of a box and a score, best first, less those that overlap a better one by more."""
    found = found[np.argsort(-found[:, 4], kind="stable")]
    kept = []
    while len(found):
        kept.append(found[0])
        found = found[1:][overlaps(found[:1], found[1:])[0] <= overlap]
    return np.array(kept).reshape(-1, 5)


def within(found: Floats, height: int, width: int) -> Floats:
    """The rows with their boxes clipped to a frame, less those that then hold no pixel."""
    found = found[np.isfinite(found).all(axis=1)]
    found[:, :4] = found[:, :4].clip(0, (width, height, width, height))
    return found[(found[:, 2:4] - found[:, :2] >= 1).all(axis=1)]
