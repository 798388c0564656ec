"""A stand-in for NVIDIA's driver that keeps state and is strict about its rules.

`Driver` plays `cuda.bindings.driver`, and `CLibrary` the same driver as ctypes sees it.

Queued work runs only when something waits for it, so a missing wait reads stale bytes. With
`eager`, every stream runs as far as it can, newest first, so a missing order overwrites them.
"""

import enum
import itertools
import sys
import threading
from collections import deque
from types import SimpleNamespace

import numpy as np

import reidsdk.driver
from reidsdk import _core


class CUresult(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_STUB_LIBRARY = 34
    CUDA_ERROR_NO_DEVICE = 100
    CUDA_ERROR_LAUNCH_FAILED = 719
    CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803


OK = CUresult.CUDA_SUCCESS
_TEXTS = {each: (each.name.encode(), f"the reason for {each:d}".encode()) for each in CUresult}


def install(monkeypatch):
    """Makes a new stand-in the machine's driver and the CUDA core's frames, and returns it."""
    driver = Driver()
    library = CLibrary(driver)

    def load():
        if driver.missing:
            raise OSError("libcuda.so.1: cannot open shared object file")
        return library

    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", driver)
    monkeypatch.setattr(reidsdk.driver, "_library", load)
    files = SimpleNamespace(glob=lambda pattern: driver.device_files)
    monkeypatch.setattr(reidsdk.driver, "_DEVICE_FILES", files)
    monkeypatch.setattr(_core, "CudaFrame", lambda *arguments: Frame(driver, *arguments))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return driver


class Resident:
    """A NumPy array, as if on a GPU. Like PyTorch's, it exports only while that GPU is current."""

    def __init__(self, driver, array, gpu):
        self._driver, self._array, self._gpu, self.shape = driver, array, gpu, array.shape

    def __dlpack_device__(self):
        return 2, self._gpu

    def __dlpack__(self, stream=None, max_version=None):
        if self._driver.selected() != self._gpu:
            raise BufferError("Can't export tensors on a different CUDA device index")
        return self._array.__dlpack__()


class Frame:
    """The core's CudaFrame. Its crops are cut only when their stream is waited for."""

    def __init__(self, driver, frame, gpu, stream):
        if not isinstance(frame, np.ndarray):
            capsule = frame.__dlpack__(stream=stream or 1)
            host = {"__dlpack__": lambda *_, **__: capsule, "__dlpack_device__": lambda _: (1, 0)}
            frame = np.from_dlpack(type("OnHost", (), host)())
        self._driver, self._frame, self._gpu, self._stream = driver, frame, gpu, stream
        self.height, self.width, _ = frame.shape
        driver.history.append(("frame", gpu))

    def crop_to_host(self, boxes, height, width, bgr):
        frame = self._frame[..., ::-1] if bgr else self._frame
        return _core.crop_boxes(frame, boxes, height, width)[0]

    def crop(self, boxes, height, width, bgr, out):
        crops = Frame.crop_to_host(self, boxes, height, width, bgr).ravel()
        memory = self._driver.live[out][2][: crops.size]
        if self._stream:
            self._driver.queue(self._stream, "crop", lambda: np.copyto(memory, crops))
        else:
            self._driver.default_streams[self._gpu].append(lambda: np.copyto(memory, crops))


class CLibrary:
    """libcuda. A function returns its status, and gives its value through a pointer."""

    def __init__(self, driver):
        self._driver = driver

    def __getattr__(self, name):
        function = getattr(self._driver, name.removesuffix("_v2"))

        def call(*arguments):
            pointers = [each for each in arguments if hasattr(each, "contents")]
            plain = [each for each in arguments if not hasattr(each, "contents")]
            status, *values = function(*(getattr(each, "value", each) or 0 for each in plain))
            for pointer, value in zip(pointers, values, strict=True):
                pointer[0] = value
            return int(status)

        return call


class Driver:
    CUdevice_attribute = SimpleNamespace(
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR=0,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR=1,
    )
    CUstream_flags = SimpleNamespace(CU_STREAM_NON_BLOCKING=1)
    CUevent_flags = SimpleNamespace(CU_EVENT_DISABLE_TIMING=2)

    def __init__(self):
        self.gpus = [("Alpha", (8, 6)), ("Beta", (9, 0))]
        self.missing, self.fault, self.version, self.device_files = False, None, 13000, []
        self.default_streams = [[], []]
        self.eager = False
        self.allocations_left = np.inf
        self.live = {}  # handle or address -> (kind, GPU, object)
        self.retained = [0, 0]
        self.history = []
        self._lock = threading.RLock()
        self._handles = itertools.count(1 << 40, 1 << 32)
        self._thread = threading.local()

    @property
    def contexts(self):
        """The calling thread's stack of GPUs."""
        return self._thread.__dict__.setdefault("stack", [])

    def selected(self):
        """As cudaGetDevice."""
        return self.contexts[-1] if self.contexts else 0

    def select(self, gpu):
        """As cudaSetDevice, which takes the place of the thread's current context."""
        self.contexts[-1:] = [gpu]

    def make(self, kind, value, handle=None):
        assert self.contexts, f"a {kind} was made with no current context"
        handle = handle or next(self._handles)
        self.live[handle] = (kind, self.contexts[-1], value)
        return handle

    def get(self, kind, handle):
        assert self.live[handle][:2] == (kind, self.contexts[-1]), "another GPU is current"
        return self.live[handle][2]

    def free(self, kind, handle):
        self.get(kind, handle)
        del self.live[handle]
        return (OK,)

    def pending(self):
        return sum(len(work) for kind, _, work in list(self.live.values()) if kind == "stream")

    def queue(self, stream, name, work):
        with self._lock:
            self.history.append((name, stream))
            self.get("stream", stream).append(work)
        return (OK,)

    def _finish(self, work, last=None):
        while work and (last is None or last in work):
            work.popleft()()

    def cuInit(self, flags):
        return (self.fault or (OK if self.gpus else CUresult.CUDA_ERROR_NO_DEVICE),)

    def cuDriverGetVersion(self):
        return OK, self.version

    def cuGetErrorName(self, status):
        return OK, _TEXTS[status][0]

    def cuGetErrorString(self, status):
        return OK, _TEXTS[status][1]

    def cuDeviceGetCount(self):
        return OK, len(self.gpus)

    def cuDeviceGet(self, ordinal):
        return OK, ordinal

    def cuDeviceGetName(self, length, device):
        return OK, (self.gpus[device][0].encode() + b"\0").ljust(length)

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, self.gpus[device][1][attribute]

    def cuDevicePrimaryCtxRetain(self, device):
        self.retained[device] += 1
        return OK, device

    def cuDevicePrimaryCtxRelease(self, device):
        self.retained[device] -= 1
        return (OK,)

    def cuCtxPushCurrent(self, context):
        assert self.retained[context]
        self.contexts.append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.pop()

    def cuMemAlloc(self, size):
        self.allocations_left -= 1
        if self.allocations_left < 0:
            return CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
        return OK, self.make("memory", np.full(size, 0xFF, np.uint8))

    def cuMemFree(self, address):
        return self.free("memory", address)

    def cuMemAllocHost(self, size):
        memory = np.full(size, 0xFF, np.uint8)
        return OK, self.make("pinned", memory, memory.ctypes.data)

    def cuMemFreeHost(self, address):
        return self.free("pinned", address)

    def cuStreamCreate(self, flags):
        return OK, self.make("stream", deque())

    def cuStreamDestroy(self, stream):
        return self.free("stream", stream)

    def cuEventCreate(self, flags):
        return OK, self.make("event", [])

    def cuEventDestroy(self, event):
        return self.free("event", event)

    def cuEventRecord(self, event, stream):
        def mark():
            pass

        self.get("event", event)[:] = [self.get("stream", stream), mark]
        return self.queue(stream, "record", mark)

    def cuStreamWaitEvent(self, stream, event, flags):
        work, mark = self.get("event", event)
        return self.queue(stream, "wait", lambda: self._finish(work, mark))

    def cuStreamSynchronize(self, stream):
        with self._lock:
            self.history.append(("synchronise", stream))
            if self.eager:
                for kind, _, work in reversed(list(self.live.values())):
                    if kind == "stream":
                        self._finish(work)
            self._finish(self.get("stream", stream))
        return (OK,)

    def _copy(self, name, target, source, size, stream):
        assert 0 < size <= min(len(target), len(source))
        return self.queue(stream, name, lambda: np.copyto(target[:size], source[:size]))

    def cuMemcpyHtoDAsync(self, device, host, size, stream):
        return self._copy("up", self.get("memory", device), self.get("pinned", host), size, stream)

    def cuMemcpyDtoHAsync(self, host, device, size, stream):
        return self._copy(
            "down", self.get("pinned", host), self.get("memory", device), size, stream
        )
