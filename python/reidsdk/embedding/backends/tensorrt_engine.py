"""A loaded TensorRT engine, and the buffers and streams that carry batches through it."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk.chunks import slices
from reidsdk.embedding.backends.tensorrt_gpu import Gpu, call
from reidsdk.embedding.backends.tensorrt_kernels import KernelCache
from reidsdk.embedding.backends.tensorrt_library import Library, load_library
from reidsdk.errors import DeviceError, InputError, ModelError
from reidsdk.files import StrPath
from reidsdk.models.engine_file import EngineHeader, Port, ports_of, read_any_engine
from reidsdk.threads import native_call


def open_engine(path: StrPath, gpu: int | None) -> "Engine":
    """Loads any engine file on GPU number `gpu`."""
    if gpu is None:
        raise InputError(f"{path}: an engine runs only on a GPU; for the CPU, open its .onnx model")
    return Engine(path, *read_any_engine(path), gpu)


class Engine:
    """Owns all that is on the GPU, and frees it in order when the last reference goes.

    `run`, `get_inputs` and `get_outputs` are as in ONNX Runtime's sessions.
    """

    def __init__(
        self, path: StrPath, header: EngineHeader[Any], plan: memoryview, number: int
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
        self._idle: list[Lane] = []
        self._owned = ExitStack()
        retained = ExitStack()
        gpu.retain(retained)
        free = weakref.finalize(self, _free, gpu, self._owned, retained)
        free.atexit = False  # A daemon thread may still be running the engine then.
        try:
            with gpu.current():
                self._load(plan, misfit)
                self._idle.append(self._new_lane())
                if self._kernels:  # A process may end without closing its engine.
                    self._kernels.save()
        except BaseException:
            free()
            raise

    def run(self, outputs: list[str], inputs: dict[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """The named outputs, for a batch of any size."""
        source, *targets = ports_of(self._header.card)
        batch = inputs[source.name]
        if (batch.shape[1:], batch.dtype.name) != (source.shape[1:], source.dtype):
            raise InputError(f"the engine takes {source}, not {batch.dtype} {batch.shape}")
        with self.lane() as lane:
            results = lane.run(len(batch), lambda slot, rows: lane.upload(slot, batch[rows]))
        named = {port.name: result for port, result in zip(targets, results, strict=True)}
        return [named[name] for name in outputs]

    def get_inputs(self) -> tuple[Port, ...]:
        """The one input."""
        return ports_of(self._header.card)[:1]

    def get_outputs(self) -> tuple[Port, ...]:
        """Each output."""
        return ports_of(self._header.card)[1:]

    def _load(self, plan: memoryview, misfit: str) -> None:
        # Dropping the last reference destroys a TensorRT object, so only these lists hold one.
        self._runtime = _held(self._owned, self._library.start("Runtime"))
        self._engine = _held(self._owned, self._runtime[0].deserialize_cuda_engine(plan))
        if self._engine[0] is None:
            raise ModelError(misfit + self._library.reasons())
        self._kernels = None
        if self._library.name == "tensorrt_rtx":
            here = self._library.platform(self._gpu)
            self._kernels = KernelCache(self._engine[0], self._header.card, here)
            self._owned.callback(self._kernels.close)

    def _new_lane(self) -> "Lane":
        with self._lock, ExitStack() as owned:
            settings = [self._kernels.settings(self._engine[0])] if self._kernels else []
            owned.callback(settings.clear)  # They must outlive the context.
            context = _held(owned, self._engine[0].create_execution_context(*settings))
            if context[0] is None:
                raise DeviceError(f"TensorRT could not start this engine{self._library.reasons()}")
            lane = Lane(self._library, self._gpu, self._header, context, owned)
            self._owned.push(owned.pop_all())
        return lane

    @contextmanager
    def lane(self) -> Iterator["Lane"]:
        """Lends a lane. There are as many as calls have ever run at once, not one a thread."""
        with native_call(), self._gpu.current():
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


class Slot:
    """One batch's buffers on the host and on the GPU, the input's first, and their copy stream."""

    def __init__(self, gpu: Gpu, header: EngineHeader[Any], owner: ExitStack) -> None:
        buffers = [
            gpu.mirror(owner, (header.max_batch, *port.shape[1:]), port.dtype)
            for port in ports_of(header.card)
        ]
        self.host = [array for array, _ in buffers]
        self.device = [address for _, address in buffers]
        self.stream = gpu.stream(owner)


class Lane:
    """An execution context and two slots: one is copied to and from while the other is computed."""

    def __init__(
        self,
        library: Library,
        gpu: Gpu,
        header: EngineHeader[Any],
        context: list[Any],
        owner: ExitStack,
    ) -> None:
        self.gpu = gpu
        self.stream = gpu.stream(owner)
        self._library, self._context = library, context
        self._names = [port.name for port in ports_of(header.card)]
        self._event = gpu.event(owner)
        self._slots = [Slot(gpu, header, owner) for _ in range(2)]
        owner.callback(context.clear)  # It goes before the streams and buffers that it has used.

    def run(self, count: int, fill: Callable[[Slot, slice], None]) -> list[NDArray[Any]]:
        """Gives `count` rows of each output; `fill` queues some rows' input, ahead of `stream`."""
        buffers = self._slots[0].host[1:]
        batch = len(buffers[0])
        results = [np.empty((count, *each.shape[1:]), each.dtype) for each in buffers]
        running: list[tuple[Slot, list[NDArray[Any]]]] = []
        try:
            for number, rows in enumerate(slices(count, batch)):
                slot = self._slots[number % 2]
                if len(running) == 2:
                    self._collect(*running.pop(0))
                fill(slot, rows)
                self._launch(slot, rows.stop - rows.start)
                running.append((slot, [result[rows] for result in results]))
            for slot, parts in running:
                self._collect(slot, parts)
        except BaseException:  # Nothing may still use the buffers when the next call takes them.
            for stream in (self.stream, *(each.stream for each in self._slots)):
                self.gpu.cuda.cuStreamSynchronize(stream)
            raise
        return results

    def upload(self, slot: Slot, rows: NDArray[Any]) -> None:
        """Queues `rows` of input into `slot`."""
        slot.host[0][: len(rows)] = rows
        copy = self.gpu.cuda.cuMemcpyHtoDAsync
        call(copy, slot.device[0], slot.host[0].ctypes.data, rows.nbytes, slot.stream)
        self._order(slot.stream, self.stream)

    def _launch(self, slot: Slot, count: int) -> None:
        if not (
            self._context[0].set_input_shape(self._names[0], (count, *slot.host[0].shape[1:]))
            and all(map(self._context[0].set_tensor_address, self._names, slot.device))
            and self._context[0].execute_async_v3(int(self.stream))
        ):
            reasons = self._library.reasons()
            raise DeviceError(f"TensorRT could not run a batch of {count}{reasons}")
        self._order(self.stream, slot.stream)
        copy = self.gpu.cuda.cuMemcpyDtoHAsync
        for host, device in zip(slot.host[1:], slot.device[1:], strict=True):
            call(copy, host.ctypes.data, device, host[:count].nbytes, slot.stream)

    def _collect(self, slot: Slot, parts: list[NDArray[Any]]) -> None:
        call(self.gpu.cuda.cuStreamSynchronize, slot.stream)
        for part, host in zip(parts, slot.host[1:], strict=True):
            part[:] = host[: len(part)]

    def _order(self, first: Any, then: Any) -> None:
        call(self.gpu.cuda.cuEventRecord, self._event, first)
        call(self.gpu.cuda.cuStreamWaitEvent, then, self._event, 0)
