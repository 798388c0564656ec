"""Boxes as detectors give them, turned into the edges that the core takes."""

from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.errors import InputError

BoxFormat: TypeAlias = Literal["xyxy", "xywh"]

# Fractions overshoot 1 where a person leaves the frame. Nobody fits in this many pixels.
_MAX_FRACTION = 4


def as_edges(boxes: ArrayLike, box_format: BoxFormat) -> NDArray[np.float64]:
    """A new (N, 4) array of left, top, right and bottom. Four numbers alone are one box."""
    if box_format not in ("xyxy", "xywh"):
        raise InputError(
            f"box_format is {box_format!r}; give 'xyxy' (left, top, right, bottom) or 'xywh' "
            "(left, top, width, height)"
        )
    try:
        edges = np.asarray(boxes).astype(np.float64, order="C")
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"boxes must be (N, 4) numbers in host memory: {error}") from error
    if edges.shape == (4,) or edges.shape[:1] == (0,):
        edges = edges.reshape(-1, 4)
    if edges.ndim != 2 or edges.shape[1] != 4:
        raise InputError(
            f"boxes has shape {edges.shape}, not (N, 4); if more columns follow the four edges, "
            "give boxes[:, :4]"
        )
    with np.errstate(all="ignore"):
        _check_units(edges[np.isfinite(edges).all(axis=1)], box_format)
        if box_format == "xywh":
            edges[:, 2:] += edges[:, :2]
    return edges


def _check_units(boxes: NDArray[np.float64], box_format: BoxFormat) -> None:
    """Refuses the two mistakes that would leave nearly every box empty."""
    if not len(boxes):
        return
    sizes = boxes[:, 2:] - boxes[:, :2] if box_format == "xyxy" else boxes[:, 2:]
    if np.abs(boxes).max() <= _MAX_FRACTION and ((boxes % 1).any() or (sizes > 0).all(1).any()):
        raise InputError(
            f"boxes such as {boxes[0].tolist()} are fractions of the frame; multiply them by its "
            "width and height to give pixels"
        )
    if len(boxes) > 1 and 2 * np.count_nonzero((sizes < 0).any(axis=1)) > len(boxes):
        widths, heights = boxes[:, 2:].T
        if widths.min() > 0 and np.mean(heights > widths) > 0.75:  # People stand upright.
            raise InputError(
                f"most boxes end before they begin, as {boxes[sizes.min(1).argmin()].tolist()} "
                "does; for left, top, width and height, give box_format='xywh'"
            )
