"""The ONNX Runtime back end, on the CPU."""

import ctypes
import math
import os
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from reidsdk.errors import ModelError
from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME
from reidsdk.models.onnx_file import read_card
from reidsdk.threads import map_ahead, native_call

# Official builds report usage to their maker unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

__all__ = ["onnxruntime"]

_FATAL_ONLY = 4  # failures arrive as exceptions, so the runtime need not print them too


def session_options(threads: int | None) -> Any:
    """Settings that suit a guest in another program."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads or 0
    # Idle workers would otherwise spin on the cores that the host's detector needs.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "1000")
    return options


def one_line(error: Exception) -> str:
    """The runtime's message, which may span lines, on one."""
    return " ".join(str(error).split())


def cpu_session(graph: Path | bytes, options: Any = None) -> Any:
    """A session that runs a graph on the CPU. It raises the runtime's own errors."""
    with native_call():
        return onnxruntime.InferenceSession(
            graph, options or session_options(None), ["CPUExecutionProvider"], enable_fallback=False
        )


def open_session(path: Path, options: Any = None) -> Any:
    """As `cpu_session`, for a user's file: it raises `ModelError`."""
    try:
        return cpu_session(path, options)
    except Exception as error:
        raise ModelError(f"{path}: cannot be loaded: {one_line(error)}") from error


class SessionBackend:
    """What the CPU and the CUDA back ends share."""

    def __init__(self, path: Path, threads: int) -> None:
        self.path = path
        self.card = read_card(path)
        self._session = self._open(self._options(threads))
        self._check_graph()

    def run(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The vectors of one batch."""
        return self._run_on(self._session, crops)

    def close(self) -> None:
        """Nothing to do: the sessions go with this object, after any call under way."""

    def _run_on(self, session: Any, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        try:
            with native_call():
                vectors: NDArray[np.float32] = session.run([OUTPUT_NAME], {INPUT_NAME: crops})[0]
        except Exception as error:  # the runtime's errors share no other base
            raise ModelError(
                f"{self.path}: ONNX Runtime cannot run it: {one_line(error)}"
            ) from error
        return vectors

    def _options(self, threads: int) -> Any:
        options = session_options(threads)
        if self.card.target == "tensorrt":  # fused, its 8-bit products would saturate on AVX2
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        return options

    def _open(self, options: Any) -> Any:
        return open_session(self.path, options)

    def _check_graph(self) -> None:
        card = self.card
        inputs = [(each.name, each.type, each.shape[1:]) for each in self._session.get_inputs()]
        expected = [(INPUT_NAME, "tensor(uint8)", [card.height, card.width, 3])]
        if inputs != expected:
            raise ModelError(
                f"{self.path}: its graph takes {inputs}, its card {expected}; export it again"
            )
        if card.resize != "bilinear":
            raise ModelError(
                f"{self.path}: it asks for the {card.resize!r} resize filter, and this reidsdk has "
                "only 'bilinear'; upgrade reidsdk"
            )


class OnnxRuntimeBackend(SessionBackend):
    """Runs a model file on the CPU.

    Threads that share each layer wait for one another at its end. So when there are enough crops,
    each thread takes its own through the whole network, in a second session that has no pool.
    """

    def __init__(self, path: Path, threads: int) -> None:
        super().__init__(path, threads)
        self._threads = threads
        self._serial = self._session if threads == 1 else self._open(self._options(1))
        # Larger shares are no faster, as their feature maps outgrow the cache.
        self.share = 8 if self.card.height * self.card.width <= 256 * 128 else 4
        self.batch_size = self.share * (1 if threads == 1 else 2 * threads)
        _OPEN.add(self)

    def leave_pool(self) -> None:
        """A forked process lacks the pool's threads, so freeing its session would wait for ever."""
        if self._session is not self._serial:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
            self._session = self._serial

    def run(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The vectors of one batch."""
        each = math.ceil(len(crops) / self._threads)
        if self._threads == 1 or len(crops) < 0.85 * each * self._threads:  # some would stand idle
            return super().run(crops)
        parts = min(self._threads * math.ceil(each / self.share), len(crops))
        shares = map_ahead(self.run_alone, np.array_split(crops, parts), self._threads)
        return np.concatenate(list(shares))

    def run_alone(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The vectors of one share, computed on the calling thread."""
        return self._run_on(self._serial, crops)


_OPEN: WeakSet[OnnxRuntimeBackend] = WeakSet()


def _after_fork() -> None:
    for backend in _OPEN:
        backend.leave_pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
