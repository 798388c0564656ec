"""Whichever of TensorRT 10, TensorRT 11 and TensorRT-RTX is installed."""

import logging
import platform
from collections import deque
from functools import cache
from importlib import import_module
from typing import Any

from reidsdk.embedding.backends.tensorrt_gpu import Gpu
from reidsdk.errors import DeviceError, NotInstalledError
from reidsdk.models.engine_file import LIBRARIES, Platform

_log = logging.getLogger("reidsdk.tensorrt")
_log.addHandler(logging.NullHandler())
_KEPT_ERRORS = 20


class Library:
    """A TensorRT module, `trt`, and the logger that must outlive all that is made from it.

    TensorRT reports failure by returning False or None, and gives the reason to its logger.
    """

    def __init__(self, trt: Any) -> None:
        self.trt = trt
        self.name: str = trt.__name__
        self._errors: deque[str] = deque(maxlen=_KEPT_ERRORS)
        errors, levels = self._errors, trt.ILogger.Severity

        class Logger(trt.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if severity in (levels.INTERNAL_ERROR, levels.ERROR):
                    errors.append(message)
                    _log.error("%s", message)
                else:
                    level = logging.WARNING if severity == levels.WARNING else logging.DEBUG
                    _log.log(level, "%s", message)

        self.logger = Logger()

    def start(self, kind: str) -> Any:
        """A new "Builder" or "Runtime". The bindings raise TypeError where CUDA does not start."""
        try:
            return getattr(self.trt, kind)(self.logger)
        except TypeError as error:
            package = self.name.replace("_", "-")
            raise DeviceError(
                f"{LIBRARIES[self.name]} {self.trt.__version__} could not start. Its default build "
                "is for CUDA 13, which needs NVIDIA's driver 580 or later; with an older driver, "
                f"install {package}-cu12 and 'cuda-bindings<13' in its place{self.reasons()}"
            ) from error

    def reasons(self) -> str:
        """The errors logged since the last call, a line each, to end a message with."""
        errors = self._errors.copy()
        self._errors.clear()
        return "".join(f"\n  {error.strip()}" for error in errors)

    def platform(self, gpu: Gpu | None) -> Platform:
        """This library and this machine."""
        system = f"{platform.system()} {platform.machine()}"
        hardware = (gpu.name, gpu.capability) if gpu else (None, None)
        return Platform(self.name, self.trt.__version__, system, *hardware)


# TensorRT keeps the first logger that it is given for as long as the process lives.
_library_of = cache(Library)


def load_library(preferred: str = "tensorrt") -> Library:
    """The `preferred` module of LIBRARIES if it is installed, or else the other."""
    failures, broken = [], False
    for name in dict.fromkeys([preferred, *LIBRARIES]):
        try:
            trt = import_module(name)
        except (ImportError, OSError) as error:
            failures.append(str(error))
            broken |= getattr(error, "name", None) != name
            continue
        if name == "tensorrt" and int(trt.__version__.split(".")[0]) < 10:
            failures.append(f"TensorRT {trt.__version__} is older than 10")
            continue
        return _library_of(trt)
    raise (DeviceError if broken else NotInstalledError)(
        f"TensorRT cannot be loaded ({'; '.join(failures)}); install reidsdk with its "
        "[tensorrt] or [tensorrt-rtx] extra"
    )
