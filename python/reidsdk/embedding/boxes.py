"""Boxes as detectors give them, turned into the edges that the core takes."""

from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.errors import InputError

BoxFormat: TypeAlias = Literal["xyxy", "xywh"]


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
    if edges.size and 0 < edges[:, 2:].min() <= edges.max() <= 1 and (edges != edges.round()).any():
        raise InputError(
            f"boxes such as {edges[0].tolist()} are fractions of the frame; multiply them by its "
            "width and height to give pixels"
        )
    if box_format == "xywh":
        with np.errstate(all="ignore"):
            edges[:, 2:] += edges[:, :2]
    return edges
