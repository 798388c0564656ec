"""The ONNX Runtime back end, on the CPU or a CUDA device."""

import ctypes
import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from reidsdk import _core
from reidsdk.errors import DeviceError, ModelError, ReidError
from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME
from reidsdk.models.onnx_file import read_card

# Official builds report usage to their maker unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

__all__ = [
    "OnnxRuntimeBackend",
    "OnnxRuntimeCudaBackend",
    "one_line",
    "onnxruntime",
    "session_options",
]

_CUDA = "CUDAExecutionProvider"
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


class _Backend:
    """What the two devices share."""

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
            vectors: NDArray[np.float32] = session.run([OUTPUT_NAME], {INPUT_NAME: crops})[0]
        except Exception as error:  # the runtime's errors share no other base
            raise self._failure(error) from error
        return vectors

    def _options(self, threads: int) -> Any:
        options = session_options(threads)
        if self.card.target == "tensorrt":  # fused, its 8-bit products would saturate on AVX2
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        return options

    def _open(self, options: Any) -> Any:
        try:
            return onnxruntime.InferenceSession(
                self.path, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            raise ModelError(f"{self.path}: cannot be loaded: {one_line(error)}") from error

    def _failure(self, error: Exception) -> ReidError:
        return ModelError(f"{self.path}: ONNX Runtime cannot run it: {one_line(error)}")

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


class OnnxRuntimeBackend(_Backend):
    """Runs a model file on the CPU.

    Threads that share each layer wait for one another at its end. So when there are enough crops,
    each thread takes its own through the whole network, in a second session that has no pool.
    """

    def __init__(self, path: Path, threads: int) -> None:
        super().__init__(path, threads)
        self._threads = threads
        self._serial = self._session if threads == 1 else self._open(self._options(1))
        # Larger shares are no faster, as their feature maps outgrow the cache.
        self._share = 8 if self.card.height * self.card.width <= 256 * 128 else 4
        self.batch_size = self._share * (1 if threads == 1 else 2 * threads)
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
        parts = min(self._threads * math.ceil(each / self._share), len(crops))
        with ThreadPoolExecutor(self._threads, "reidsdk-embed") as pool:
            shares = pool.map(partial(self._run_on, self._serial), np.array_split(crops, parts))
            return np.concatenate(list(shares))


_OPEN: WeakSet[OnnxRuntimeBackend] = WeakSet()


def _after_fork() -> None:
    for backend in _OPEN:
        backend.leave_pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class OnnxRuntimeCudaBackend(_Backend):
    """Runs a model file on one GPU, or raises."""

    batch_size = 64

    def __init__(self, path: Path, gpu: int, threads: int) -> None:
        self.gpu = gpu
        self._threads = threads
        super().__init__(path, threads)

    def run_boxes(
        self, frame: Any, boxes: NDArray[np.float64], bgr: bool
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Crops where the frame is: a host frame's crops are far smaller to send than it is."""
        height, width = self.card.height, self.card.width
        parts = [boxes[at : at + self.batch_size] for at in range(0, len(boxes), self.batch_size)]
        if isinstance(frame, np.ndarray):
            cut = (_core.crop_boxes(frame, part, height, width, self._threads) for part in parts)
            vectors = [self.run(crops) for crops, _ in cut]
            return np.concatenate(vectors), _core.valid_boxes(boxes, *frame.shape[:2])
        pixels = _core.CudaFrame(frame, self.gpu, 0)
        vectors = [self._run_resident(pixels, part, bgr) for part in parts]
        return np.concatenate(vectors), _core.valid_boxes(boxes, pixels.height, pixels.width)

    def _run_resident(
        self, pixels: "_core.CudaFrame", boxes: NDArray[np.float64], bgr: bool
    ) -> NDArray[np.float32]:
        shape = (len(boxes), self.card.height, self.card.width, 3)
        try:
            crops = onnxruntime.OrtValue.ortvalue_from_shape_and_type(
                shape, np.uint8, "cuda", self.gpu
            )
            pixels.crop(boxes, shape[1], shape[2], bgr, crops.data_ptr())
            binding = self._session.io_binding()
            binding.bind_ortvalue_input(INPUT_NAME, crops)
            binding.bind_output(OUTPUT_NAME, "cpu")
            binding.synchronize_inputs()  # the runtime's stream does not wait for the crops
            self._session.run_with_iobinding(binding)
            vectors: NDArray[np.float32] = binding.copy_outputs_to_cpu()[0]
        except ReidError:
            raise
        except Exception as error:
            raise self._failure(error) from error
        return vectors

    def _open(self, options: Any) -> Any:
        if _CUDA not in onnxruntime.get_available_providers():
            installed = " and ".join(packages_distributions().get("onnxruntime", ["this build"]))
            raise DeviceError(
                f"device 'cuda' needs onnxruntime-gpu alone, and ONNX Runtime comes from "
                f"{installed}; run `pip uninstall onnxruntime onnxruntime-gpu`, then "
                "`pip install 'reidsdk[cuda]'`"
            )
        try:  # the runtime itself would print a page of warnings, and go on to use the CPU
            ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        except OSError as error:
            raise DeviceError(
                f"device 'cuda' needs an NVIDIA GPU and its driver ({error}); install the driver, "
                "or use device 'cpu'"
            ) from error
        if _core.cuda_built() and self.gpu >= len(gpus := _core.cuda_devices()):
            raise DeviceError(f"there is no cuda:{self.gpu}; this machine's GPUs are {gpus}")
        if hasattr(onnxruntime, "preload_dlls"):  # finds the CUDA libraries that pip installed
            onnxruntime.preload_dlls()
        settings = {
            "device_id": self.gpu,
            "use_tf32": 0,  # an FP32 model gives the CPU's vectors
            "cudnn_conv_algo_search": "HEURISTIC",  # no pause at each new number of boxes
        }
        try:
            session = onnxruntime.InferenceSession(
                self.path, options, [(_CUDA, settings)], enable_fallback=False
            )
        except Exception as error:
            super()._open(options)  # raises if the fault is the file's
            raise self._failure(error) from error
        session.disable_fallback()
        if session.get_providers()[0] != _CUDA:
            raise DeviceError(
                f"ONNX Runtime could not start on cuda:{self.gpu}; check the driver with "
                "`nvidia-smi`, and get the CUDA libraries with `pip install 'reidsdk[cuda]'`"
            )
        return session

    def _failure(self, error: Exception) -> ReidError:
        return DeviceError(f"ONNX Runtime failed on cuda:{self.gpu}: {one_line(error)}")
