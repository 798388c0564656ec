"""The TensorRT back end: runs what `reidsdk build-engine` wrote."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk import _core
from reidsdk.embedding.backends.tensorrt_gpu import Gpu, call
from reidsdk.embedding.backends.tensorrt_library import Library, load_library
from reidsdk.errors import DeviceError, ModelError
from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME
from reidsdk.models.engine_file import EngineHeader, read_engine

# Resizing a byte on the host takes about as long as sending this many to the GPU.
_RESIZE_COST = 4


class TensorRTBackend:
    """An engine on GPU number `gpu`. Each call under way has an execution context to itself."""

    def __init__(self, path: str | os.PathLike[str], gpu: int = 0) -> None:
        header, plan = read_engine(path)
        self.card = header.card
        self.batch_size = 4 * header.max_batch  # several batches a call, so that they overlap
        self._engine: _Engine | None = _Engine(path, header, plan, gpu)

    def run(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The vectors of any number of crops."""
        with self._lane() as lane:
            return lane.run(len(crops), lambda slot, rows: lane.upload(slot, crops[rows]))

    def run_boxes(
        self, frame: Any, boxes: NDArray[np.float64], bgr: bool
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Crops on the GPU, unless the frame is on the host and its crops are much less to send."""
        size = (self.card.height, self.card.width)
        with self._lane() as lane:
            if isinstance(frame, np.ndarray) and (
                not _core.cuda_built() or _RESIZE_COST * len(boxes) * prod(size) * 3 < frame.size
            ):
                valid = _core.valid_boxes(boxes, *frame.shape[:2])

                def fill(slot: _Slot, rows: slice) -> None:
                    lane.upload(slot, _core.crop_boxes(frame, boxes[rows], *size)[0])

            else:
                pixels = _core.CudaFrame(frame, lane.gpu.number, int(lane.stream))
                valid = _core.valid_boxes(boxes, pixels.height, pixels.width)

                def fill(slot: _Slot, rows: slice) -> None:
                    pixels.crop(boxes[rows], *size, bgr, slot.device_crops)

            return lane.run(len(boxes), fill), valid

    def close(self) -> None:
        """Frees the engine, once the calls that are under way have finished."""
        self._engine = None

    def _lane(self) -> "AbstractContextManager[_Lane]":
        engine = self._engine
        if engine is None:
            raise DeviceError("this engine is closed; open a new Embedder")
        return engine.lane()


class _Engine:
    """Owns all that is on the GPU, and frees it in order when the last reference goes."""

    def __init__(
        self, path: str | os.PathLike[str], header: EngineHeader, plan: memoryview, number: int
    ) -> None:
        self._header = header
        self._library = library = load_library(header.built_for.library)
        self._gpu = gpu = Gpu(number)
        here = library.platform(gpu)
        misfit = (
            f"{path}: this engine was built for {header.built_for}, and cannot be loaded on "
            f"{here}; rebuild it on this machine with: {header.rebuild_command(path)}"
        )
        if not header.built_for.runs_on(here):
            raise ModelError(misfit)

        self._lock = threading.Lock()
        self._idle: list[_Lane] = []
        self._owned = ExitStack()
        retained = ExitStack()
        gpu.retain(retained)
        free = weakref.finalize(self, _free, gpu, self._owned, retained)
        free.atexit = False  # A daemon thread may still be running the engine then.
        try:
            with gpu.current():
                self._load(plan, misfit)
                self._idle.append(self._new_lane())
        except BaseException:
            free()
            raise

    def _load(self, plan: memoryview, misfit: str) -> None:
        # Dropping the last reference destroys a TensorRT object, so only these lists hold one.
        self._runtime = _held(self._owned, self._library.trt.Runtime(self._library.logger))
        self._engine = _held(self._owned, self._runtime[0].deserialize_cuda_engine(plan))
        if self._engine[0] is None:
            raise ModelError(misfit + self._library.reasons())

    def _new_lane(self) -> "_Lane":
        with self._lock, ExitStack() as owned:
            lane = _Lane(self._library, self._gpu, self._header, self._engine, owned)
            self._owned.push(owned.pop_all())
        return lane

    @contextmanager
    def lane(self) -> Iterator["_Lane"]:
        """Lends a lane. There are as many as calls have ever run at once, not one a thread."""
        with self._gpu.current():
            try:
                lane = self._idle.pop()
            except IndexError:
                lane = self._new_lane()
            try:
                yield lane
            finally:
                self._idle.append(lane)


def _held(owner: ExitStack, value: Any) -> list[Any]:
    holder = [value]
    owner.callback(holder.clear)
    return holder


def _free(gpu: Gpu, owned: ExitStack, retained: ExitStack) -> None:
    with retained, gpu.current():
        owned.close()


class _Slot:
    """One batch's buffers, and the stream that copies them."""

    def __init__(self, gpu: Gpu, header: EngineHeader, owner: ExitStack) -> None:
        card, batch = header.card, header.max_batch
        crops = (batch, card.height, card.width, 3)
        self.crops, self.device_crops = gpu.mirror(owner, crops, np.uint8)
        self.vectors, self.device_vectors = gpu.mirror(owner, (batch, card.dimension), np.float32)
        self.stream = gpu.stream(owner)


class _Lane:
    """An execution context and two slots: one is copied to and from while the other is computed."""

    def __init__(
        self, library: Library, gpu: Gpu, header: EngineHeader, engine: list[Any], owner: ExitStack
    ) -> None:
        self.gpu = gpu
        self.stream = gpu.stream(owner)
        self._library = library
        self._event = gpu.event(owner)
        self._slots = [_Slot(gpu, header, owner) for _ in range(2)]
        self._context = _held(owner, engine[0].create_execution_context())
        if self._context[0] is None:
            raise DeviceError(f"TensorRT could not start this engine{library.reasons()}")

    def run(self, count: int, fill: Callable[[_Slot, slice], None]) -> NDArray[np.float32]:
        """Gives `count` vectors; `fill` queues some rows' crops into a slot, ahead of `stream`."""
        batch, dimension = self._slots[0].vectors.shape
        vectors = np.empty((count, dimension), np.float32)
        running: list[tuple[_Slot, NDArray[np.float32]]] = []
        try:
            for number, start in enumerate(range(0, count, batch)):
                slot, rows = self._slots[number % 2], slice(start, start + batch)
                if len(running) == 2:
                    self._collect(*running.pop(0))
                fill(slot, rows)
                self._launch(slot, len(vectors[rows]))
                running.append((slot, vectors[rows]))
            for slot, part in running:
                self._collect(slot, part)
        except BaseException:  # Nothing may still use the buffers when the next call takes them.
            for stream in (self.stream, *(each.stream for each in self._slots)):
                self.gpu.cuda.cuStreamSynchronize(stream)
            raise
        return vectors

    def upload(self, slot: _Slot, crops: NDArray[np.uint8]) -> None:
        """Queues `crops` into `slot`."""
        slot.crops[: len(crops)] = crops
        copy = self.gpu.cuda.cuMemcpyHtoDAsync
        call(copy, slot.device_crops, slot.crops.ctypes.data, crops.nbytes, slot.stream)
        self._order(slot.stream, self.stream)

    def _launch(self, slot: _Slot, count: int) -> None:
        if not (
            self._context[0].set_input_shape(INPUT_NAME, (count, *slot.crops.shape[1:]))
            and self._context[0].set_tensor_address(INPUT_NAME, slot.device_crops)
            and self._context[0].set_tensor_address(OUTPUT_NAME, slot.device_vectors)
            and self._context[0].execute_async_v3(int(self.stream))
        ):
            raise DeviceError(f"TensorRT could not run {count} crops{self._library.reasons()}")
        self._order(self.stream, slot.stream)
        copy, vectors = self.gpu.cuda.cuMemcpyDtoHAsync, slot.vectors[:count]
        call(copy, vectors.ctypes.data, slot.device_vectors, vectors.nbytes, slot.stream)

    def _collect(self, slot: _Slot, vectors: NDArray[np.float32]) -> None:
        call(self.gpu.cuda.cuStreamSynchronize, slot.stream)
        vectors[:] = slot.vectors[: len(vectors)]

    def _order(self, first: Any, then: Any) -> None:
        call(self.gpu.cuda.cuEventRecord, self._event, first)
        call(self.gpu.cuda.cuStreamWaitEvent, then, self._event, 0)
