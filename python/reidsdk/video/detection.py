"""Finding the people in a frame."""

import math
from collections.abc import Callable
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk import _core
from reidsdk.devices import gpu_number
from reidsdk.embedding.boxes import as_edges
from reidsdk.embedding.images import rgb_view
from reidsdk.errors import InputError, ModelError
from reidsdk.files import StrPath
from reidsdk.models.engine_file import is_engine
from reidsdk.models.named import locate
from reidsdk.threads import native_call
from reidsdk.video.boxes import Floats, suppress, within

Detect: TypeAlias = Callable[[NDArray[np.uint8]], ArrayLike]
"""From an (H, W, 3) RGB frame to rows of left, top, right, bottom in pixels, and maybe a score."""

DEFAULT = "intel-0013"
FAINT = 0.3
"""A box with a lower score is dropped. One above it may carry a track on."""
SURE = 0.6
"""The score that a box needs to stand for a person on its own."""

_SAME_BOX = 0.45  # The overlap at which Intel's own model keeps only the better of two boxes.
_MAX_STRETCH = 1.3  # Enough for 4:3 to fill the 16:9 input. Other shapes are padded or tiled.
_TILE_OVERLAP = 0.25
_MAX_TILES = 6  # along a side
_PADDING = 114


class Detector:
    """Intel's person detector, as a callable. Any number of threads may share one.

    `model` is "intel-0013", which is downloaded on first use, an ONNX file with the same input and
    outputs, or an engine built from one. `device` is "cpu", "cuda" or "cuda:N". It sees people who
    fill at least a tenth of the frame's height. `zoom=2` also looks at tiles of half the size, and
    so sees people half as tall, at about five times the cost.
    """

    def __init__(self, model: StrPath = DEFAULT, device: str | None = None, zoom: int = 1) -> None:
        from reidsdk.embedding.backends.onnx_runtime import open_session, session_options
        from reidsdk.embedding.backends.onnx_runtime_cuda import open_cuda_session
        from reidsdk.embedding.backends.tensorrt_engine import open_engine

        if zoom not in (1, 2, 3, 4):
            raise InputError(f"zoom is {zoom!r}; give 1, 2, 3 or 4")
        self.zoom, self._gpu = zoom, gpu_number(device or "cpu")
        self.path = locate(model)
        options = session_options(1)  # Whole frames on separate threads beat a shared layer.
        if is_engine(self.path):
            self._gpu = gpu_number(device or "cuda")
            self._session: Any = open_engine(self.path, self._gpu)
        elif self._gpu is None:
            self._session = open_session(self.path, options)
        else:
            self._session = open_cuda_session(self.path, self._gpu, options)
        source = self._session.get_inputs()[0]
        if {each.name for each in self._session.get_outputs()} != {"boxes", "scores"}:
            raise ModelError(
                f"{self.path}: not a detector with the outputs boxes and scores; pass any other "
                "detector as a callable"
            )
        self._input, (self._height, self._width) = source.name, source.shape[2:]

    def __call__(self, frame: ArrayLike, pixel_aspect: float = 1.0) -> Floats:
        """The people in an (H, W, 3) uint8 RGB frame, best first.

        Gives (N, 5): left, top, right and bottom in pixels, and a score from 0.3 to 1.
        `pixel_aspect` is a pixel's width over its height, for frames that are stored squeezed.
        """
        pixels = rgb_view(frame, "rgb", "the frame")
        height, width = pixels.shape[:2]
        widest = height * self._width / self._height * _MAX_STRETCH / pixel_aspect
        found = []
        for zoom in sorted({1, self.zoom}):
            for rows, columns in product(_tiles(height, height, zoom), _tiles(width, widest, zoom)):
                boxes = self._look(pixels[rows, columns], pixel_aspect)
                corners = np.array([columns.start, rows.start, columns.stop, rows.stop])
                boxes[:, :4] += np.tile(corners[:2], 2)
                # A person at an inner edge is cut by it, and whole in another view.
                inner = corners != (0, 0, width, height)
                clearance = (boxes[:, :4] - corners) * (1, 1, -1, -1)
                margin = 0.01 * (rows.stop - rows.start)
                found.append(boxes[~(inner & (clearance < margin)).any(axis=1)])
        return suppress(within(np.concatenate(found), height, width), _SAME_BOX)

    def from_afar(self, frame: NDArray[np.uint8]) -> Floats:
        """As a call, with `frame` at half the size: for people who fill it from top to bottom."""
        return suppress(within(self._look(frame, 1.0, 0.5), *frame.shape[:2]), _SAME_BOX)

    def _look(self, pixels: NDArray[np.uint8], pixel_aspect: float, size: float = 1.0) -> Floats:
        """The boxes of one view, before any is suppressed."""
        height, width = pixels.shape[:2]
        aspect = width * pixel_aspect / height
        rows = math.ceil(size * min(self._height, self._width / aspect * _MAX_STRETCH))
        columns = math.ceil(size * min(self._width, self._height * aspect * _MAX_STRETCH))
        small = np.empty((rows, columns, 3), np.uint8)
        _core.resize_into(pixels, small)
        planes = np.full((1, 3, self._height, self._width), _PADDING, np.float32)
        planes[0, ::-1, :rows, :columns] = small.transpose(2, 0, 1)
        boxes, scores = self._run(planes)
        people = scores[0, :, 1] >= FAINT
        scale = (width * self._width / columns, height * self._height / rows)
        return np.column_stack([boxes[0, people] * np.tile(scale, 2), scores[0, people, 1]])

    def _run(self, planes: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        """From (N, 3, H, W) BGR to (N, priors, 4) fractional boxes and (N, priors, 2) scores."""
        from reidsdk.embedding.backends.onnx_runtime import one_line

        try:
            with native_call():
                return list(self._session.run(["boxes", "scores"], {self._input: planes}))
        except Exception as error:  # the runtime's errors share no other base
            if self._gpu is not None:  # The GPU back ends raise our own errors.
                raise
            raise ModelError(f"{self.path}: it cannot be run: {one_line(error)}") from error


def detect(detector: Detect, pixels: NDArray[np.uint8], pixel_aspect: float = 1.0) -> Floats:
    """Calls any detector, and gives its checked answer as (N, 5), inside the frame."""
    if isinstance(detector, Detector):
        return detector(pixels, pixel_aspect)
    answer = detector(pixels.copy())  # It may draw on its frame, or need it contiguous.
    try:
        found = np.array([] if answer is None else answer, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the detector must give numbers in host memory: {error}") from error
    if not found.size:
        return np.empty((0, 5))
    if found.ndim != 2 or found.shape[1] not in (4, 5):
        raise InputError(
            f"the detector gave the shape {found.shape}, not (N, 4) or (N, 5); give left, top, "
            "right, bottom and a score, for people only"
        )
    boxes = as_edges(found[:, :4], "xyxy")
    if (backwards := (boxes[:, 2:] < boxes[:, :2]).any(axis=1)).any():
        raise InputError(
            f"the detector gave the box {boxes[backwards][0].tolist()}; give its right and bottom "
            "edges, not its width and height"
        )
    scores = found[:, 4] if found.shape[1] == 5 else np.ones(len(found))
    if scores.min() < 0 or scores.max() > 1:
        raise InputError(
            f"the detector gave scores from {scores.min():g} to {scores.max():g}; give them "
            "from 0 to 1, or leave them out"
        )
    return within(np.column_stack([boxes, scores])[scores >= FAINT], *pixels.shape[:2])


def _tiles(length: int, longest: float, zoom: int) -> list[slice]:
    """Overlapping spans that cover `length`: `zoom` of them for each `longest` or part of it."""
    step = 1 - _TILE_OVERLAP
    count = min(zoom * math.ceil(max(length / longest - _TILE_OVERLAP, step) / step), _MAX_TILES)
    size = math.ceil(length / (count * step + _TILE_OVERLAP))
    starts = np.linspace(0, length - size, count).round().astype(int).tolist()
    return [slice(start, start + size) for start in starts]
