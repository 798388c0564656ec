"""What `Embedder` asks of a runtime. Input is already checked; any thread may call at any time."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from reidsdk.models.card import ModelCard


class Backend(Protocol):
    """Runs one model on one device."""

    card: ModelCard
    batch_size: int
    """The most crops that `run` is given at once. A `SharingBackend` takes any number."""

    def run(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """From contiguous (N, height, width, 3) RGB crops, N >= 1, to a new (N, dimension)."""

    def close(self) -> None:
        """Frees the model. Calls that are under way still finish."""


@runtime_checkable
class SharingBackend(Protocol):
    """A back end that is fastest when each of the caller's threads runs crops of its own."""

    share: int
    """How many crops suit one thread."""

    def run_alone(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """As `run`, on the calling thread only."""


@runtime_checkable
class FrameBackend(Protocol):
    """A back end that also crops on its own device, so that a frame goes up once or not at all."""

    def run_boxes(
        self, frame: Any, boxes: NDArray[np.float64], bgr: bool
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Gives (N, dimension) vectors and which boxes are valid; invalid rows may hold anything.

        `frame` is an (H, W, 3) uint8 NumPy view in RGB order with any strides (`bgr` is then
        false), or an unchecked CUDA array with `__dlpack__`. `boxes` is contiguous (N, 4) xyxy,
        for any N >= 1.
        """
