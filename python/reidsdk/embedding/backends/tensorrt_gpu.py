"""One GPU's streams and memory, through the CUDA driver."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk.errors import DeviceError, NotInstalledError, ResourceError


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """Calls a driver function and returns its value, raising where it returns an error."""
    status, *values = function(*arguments)
    if status:
        memory = status.name == "CUDA_ERROR_OUT_OF_MEMORY"
        advice = "; free GPU memory, or rebuild with a smaller --max-batch" if memory else ""
        message = f"CUDA failed in {function.__name__} with {status.name}{advice}"
        raise ResourceError(message) if memory else DeviceError(message)
    return values[0] if values else None


class Gpu:
    """A GPU by its number. Whatever is taken from it is given back when `owner` closes."""

    def __init__(self, number: int) -> None:
        try:
            self.cuda: Any = import_module("cuda.bindings.driver")
        except ImportError as error:
            raise NotInstalledError(
                f"TensorRT engines need NVIDIA's cuda-bindings ({error}); "
                "install reidsdk with its [tensorrt] extra"
            ) from error
        try:
            call(self.cuda.cuInit, 0)
        except (DeviceError, RuntimeError) as error:  # RuntimeError: no driver library
            raise DeviceError(f"no NVIDIA GPU can be used here: {error}") from error
        count = call(self.cuda.cuDeviceGetCount)
        if not 0 <= number < count:
            raise DeviceError(f"there is no GPU {number}: this machine has {count}, from cuda:0")
        self.number = number
        self._device = call(self.cuda.cuDeviceGet, number)
        self.name: str = call(self.cuda.cuDeviceGetName, 256, self._device).split(b"\0")[0].decode()
        self.capability = ".".join(
            str(call(self.cuda.cuDeviceGetAttribute, attribute, self._device))
            for attribute in (
                self.cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                self.cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )

    def retain(self, owner: ExitStack) -> None:
        """Holds the GPU's primary context, the one that PyTorch and the CUDA runtime use too."""
        self._context = call(self.cuda.cuDevicePrimaryCtxRetain, self._device)
        owner.callback(self.cuda.cuDevicePrimaryCtxRelease, self._device)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes the retained context the thread's own for a while, then restores the host's."""
        call(self.cuda.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            self.cuda.cuCtxPopCurrent()

    def stream(self, owner: ExitStack) -> Any:
        """A stream that does not wait for the host's default stream."""
        stream = call(self.cuda.cuStreamCreate, self.cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)
        owner.callback(self.cuda.cuStreamDestroy, stream)
        return stream

    def event(self, owner: ExitStack) -> Any:
        """An event for ordering streams."""
        event = call(self.cuda.cuEventCreate, self.cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        owner.callback(self.cuda.cuEventDestroy, event)
        return event

    def mirror(
        self, owner: ExitStack, shape: tuple[int, ...], dtype: str
    ) -> tuple[NDArray[Any], int]:
        """An array in pinned host memory, and the address of as many bytes on the GPU."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        host = call(self.cuda.cuMemAllocHost, size)
        owner.callback(self.cuda.cuMemFreeHost, host)
        device = call(self.cuda.cuMemAlloc, size)
        owner.callback(self.cuda.cuMemFree, device)
        memory = memoryview((ctypes.c_byte * size).from_address(int(host)))
        return np.frombuffer(memory, dtype).reshape(shape), int(device)
