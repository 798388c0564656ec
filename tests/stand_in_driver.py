"""A stand-in for `cuda.bindings.driver` that keeps state and is strict about its rules.

Queued work runs only when something waits for it, so a missing wait reads stale bytes. With
`eager`, every stream runs as far as it can, newest first, so a missing order overwrites them.
"""

import enum
import itertools
import threading
from collections import deque
from types import SimpleNamespace

import numpy as np


class CUresult(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NO_DEVICE = 100
    CUDA_ERROR_LAUNCH_FAILED = 719


OK = CUresult.CUDA_SUCCESS


class Driver:
    CUdevice_attribute = SimpleNamespace(
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR=0,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR=1,
    )
    CUstream_flags = SimpleNamespace(CU_STREAM_NON_BLOCKING=1)
    CUevent_flags = SimpleNamespace(CU_EVENT_DISABLE_TIMING=2)

    def __init__(self):
        self.gpus = [("Alpha", (8, 6)), ("Beta", (9, 0))]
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
        return (OK if self.gpus else CUresult.CUDA_ERROR_NO_DEVICE,)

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
