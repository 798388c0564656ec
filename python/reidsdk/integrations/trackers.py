"""Appearance vectors for multi-object trackers."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.embedding import Embedder
from reidsdk.embedding.boxes import as_edges


class TrackerModel:
    """An `embedder` as BoxMOT's `reid_model=`. Any number of trackers may share one."""

    def __init__(self, embedder: Embedder | None = None) -> None:
        self.embedder = Embedder() if embedder is None else embedder

    def get_features(self, xyxy_boxes: ArrayLike, bgr_frame: Any) -> NDArray[np.float32]:
        """(N, D) unit vectors of (N, 4) `xyxy_boxes` in an (H, W, 3) uint8 `bgr_frame`.

        Trackers divide by a vector's length, and BoxMOT stops at a zero one. So a box that holds
        no pixel gets a random direction, which resembles nobody, and is left to match by motion.
        """
        edges = as_edges(xyxy_boxes, "xyxy")
        found = self.embedder.embed_boxes(bgr_frame, edges, color="bgr")
        for row in np.flatnonzero(~found.valid):
            random = np.random.default_rng(zlib.crc32(edges[row].tobytes()))
            direction = random.normal(size=self.embedder.card.dimension)
            found.vectors[row] = direction / np.linalg.norm(direction)
        return found.vectors
