"""The TensorRT back end: runs what `reidsdk build-engine` wrote."""

from contextlib import AbstractContextManager
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk import _core
from reidsdk.devices import core_device
from reidsdk.driver import on_its_gpu
from reidsdk.embedding.backends.tensorrt_engine import Engine, Lane, Slot
from reidsdk.errors import DeviceError
from reidsdk.files import StrPath
from reidsdk.models.engine_file import read_engine

# Resizing a byte on the host takes about as long as sending this many to the GPU.
_RESIZE_COST = 4


class TensorRTBackend:
    """An engine on GPU number `gpu`. Each call under way has an execution context to itself."""

    def __init__(self, path: StrPath, gpu: int = 0) -> None:
        header, plan = read_engine(path)
        self.card = header.card
        self.batch_size = 4 * header.max_batch  # several batches a call, so that they overlap
        self._engine: Engine | None = Engine(path, header, plan, gpu)
        self._crops_on_gpu = core_device(f"cuda:{gpu}") != "cpu"

    def run(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The vectors of any number of crops."""
        with self._lane() as lane:
            return lane.run(len(crops), lambda slot, rows: lane.upload(slot, crops[rows]))[0]

    def run_boxes(
        self, frame: Any, boxes: NDArray[np.float64], bgr: bool
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Crops on the GPU, unless the frame is on the host and its crops are much less to send."""
        size = (self.card.height, self.card.width)
        with self._lane() as lane:
            if isinstance(frame, np.ndarray) and (
                not self._crops_on_gpu or _RESIZE_COST * len(boxes) * prod(size) * 3 < frame.size
            ):
                valid = _core.valid_boxes(boxes, *frame.shape[:2])

                def fill(slot: Slot, rows: slice) -> None:
                    lane.upload(slot, _core.crop_boxes(frame, boxes[rows], *size)[0])

            else:
                source = frame if isinstance(frame, np.ndarray) else on_its_gpu(frame)
                pixels = _core.CudaFrame(source, lane.gpu.number, int(lane.stream))
                valid = _core.valid_boxes(boxes, pixels.height, pixels.width)

                def fill(slot: Slot, rows: slice) -> None:
                    pixels.crop(boxes[rows], *size, bgr, slot.device[0])

            return lane.run(len(boxes), fill)[0], valid

    def close(self) -> None:
        """Frees the engine, once the calls that are under way have finished."""
        self._engine = None

    def _lane(self) -> AbstractContextManager[Lane]:
        engine = self._engine
        if engine is None:
            raise DeviceError("this engine is closed; open a new Embedder")
        return engine.lane()
