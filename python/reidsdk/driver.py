"""The few calls to NVIDIA's driver that must work with no other GPU package installed."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from reidsdk.errors import DeviceError

DLPACK_CUDA = 2
_STUB_LIBRARY, _NO_DEVICE = 34, 100  # values of CUresult
_DEVICE_FILES = Path("/dev")


@cache
def _library() -> Any:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


def _reason(status: int) -> str:
    name, text = ctypes.c_char_p(), ctypes.c_char_p()
    _library().cuGetErrorName(status, ctypes.pointer(name))
    _library().cuGetErrorString(status, ctypes.pointer(text))
    return f"{(name.value or b'error %d' % status).decode()}: {(text.value or b'unknown').decode()}"


def _call(function: str, *arguments: object) -> None:
    try:
        status = getattr(_library(), function)(*arguments)
    except OSError as error:
        raise DeviceError(f"NVIDIA's driver cannot be loaded ({error})") from error
    if status:
        raise DeviceError(f"NVIDIA's driver failed in {function} with {_reason(status)}")


def _integer(function: str, *arguments: object) -> int:
    value = ctypes.c_int()
    _call(function, ctypes.pointer(value), *arguments)
    return value.value


def why_no_gpu() -> str | None:
    """Why this process has no NVIDIA GPU, or None if it has one.

    Raises `DeviceError`, with the driver's reason, if a GPU is there and does not start.
    """
    try:
        status = _library().cuInit(0)
    except OSError as error:
        status, reason = _STUB_LIBRARY, str(error)
    else:
        if not status:
            return None
        reason = _reason(status)
    hidden = status == _NO_DEVICE and "CUDA_VISIBLE_DEVICES" in os.environ
    attached = any(_DEVICE_FILES.glob("nvidia[0-9]*"))
    if hidden or (status in (_STUB_LIBRARY, _NO_DEVICE) and not attached):
        return f"there is no NVIDIA GPU, or no driver for it ({reason})"
    raise DeviceError(
        f"this machine has an NVIDIA GPU, and its driver does not start ({reason}); check it with "
        "`nvidia-smi`"
    )


def require_gpu(gpu: int) -> None:
    """Raises `DeviceError` unless GPU number `gpu` is there and can be started."""
    if reason := why_no_gpu():
        raise DeviceError(f"cuda:{gpu} cannot be used: {reason}; install one, or use the CPU")
    if gpu >= (count := _integer("cuDeviceGetCount")):
        raise DeviceError(f"there is no cuda:{gpu}: this machine has {count}, from cuda:0")


def newest_cuda() -> int:
    """The newest major version of CUDA that the driver runs."""
    return _integer("cuDriverGetVersion") // 1000


@contextmanager
def current(gpu: int) -> Iterator[None]:
    """Makes a GPU the calling thread's own for a while, then puts back whatever the host had."""
    device, context = _integer("cuDeviceGet", gpu), ctypes.c_void_p()
    with ExitStack() as undo:
        _call("cuDevicePrimaryCtxRetain", ctypes.pointer(context), device)
        undo.callback(_library().cuDevicePrimaryCtxRelease_v2, device)
        _call("cuCtxPushCurrent_v2", context)
        undo.callback(_library().cuCtxPopCurrent_v2, ctypes.pointer(context))
        yield


def on_its_gpu(array: Any) -> Any:
    """`array`, to be read through DLPack whichever GPU is current. Others are returned as is."""
    return _Exporter(array) if on_gpu(array) else array


class _Exporter:
    """PyTorch refuses to export from a GPU that is not current, and CuPy waits on the wrong one."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getattr__(self, name: str) -> Any:
        return getattr(self._array, name)

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, index: object) -> "_Exporter":
        return _Exporter(self._array[index])

    def __dlpack__(self, **options: object) -> object:
        gpu, torch = self._array.__dlpack_device__()[1], sys.modules.get("torch")
        # PyTorch keeps its own note of the current GPU, which overrides the driver's.
        tensor = torch is not None and isinstance(self._array, torch.Tensor)
        with current(gpu), torch.cuda.device(gpu) if torch and tensor else nullcontext():
            return self._array.__dlpack__(**options)


def on_gpu(array: Any) -> bool:
    """Whether `array` says, through DLPack, that it is in a CUDA device's memory."""
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == DLPACK_CUDA
