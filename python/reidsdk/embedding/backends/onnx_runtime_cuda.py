"""The ONNX Runtime back end, on a CUDA device."""

import logging
import weakref
from collections.abc import Callable
from importlib.metadata import packages_distributions
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from reidsdk import _core, driver
from reidsdk.chunks import chunks
from reidsdk.embedding.backends.onnx_runtime import (
    SessionBackend,
    one_line,
    onnxruntime,
    open_session,
)
from reidsdk.errors import DeviceError, ModelError, NotInstalledError, ReidError
from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME
from reidsdk.threads import native_call

_Result = TypeVar("_Result")

_CUDA = "CUDAExecutionProvider"
# A convolution plans again whenever its shape differs from the last call's. So batches are padded
# to one of these sizes, and each size has a session to itself.
_BATCHES = (4, 16, 64)
_HEAVY = ("Conv", "Gemm", "MatMul")
_INSTALL = "`pip install 'onnxruntime-gpu[cuda,cudnn]>=1.24'`"
_log = logging.getLogger("reidsdk.onnxruntime")
_log.addHandler(logging.NullHandler())


class CudaSession:
    """A graph on one GPU. The runtime leaves its own GPU current, so each use is bracketed."""

    def __init__(self, session: Any, gpu: int) -> None:
        self._held, self._gpu = [session], gpu
        weakref.finalize(self, _free, self._held, gpu).atexit = False

    def use(self, work: Callable[[Any], _Result]) -> _Result:
        """Calls `work` with the runtime's session, while the GPU is current."""
        try:
            with native_call(), driver.current(self._gpu):
                return work(self._held[0])
        except ReidError:
            raise
        except Exception as error:  # the runtime's errors share no other base
            raise _failure(self._gpu, error) from error

    def run(self, outputs: list[str] | None, inputs: dict[str, NDArray[Any]]) -> list[Any]:
        """As `InferenceSession.run`."""
        return self.use(lambda session: list(session.run(outputs, inputs)))

    def get_inputs(self) -> Any:
        """As `InferenceSession.get_inputs`."""
        return self._held[0].get_inputs()

    def get_outputs(self) -> Any:
        """As `InferenceSession.get_outputs`."""
        return self._held[0].get_outputs()


def _free(held: list[Any], gpu: int) -> None:
    try:
        with driver.current(gpu):
            held.clear()
    except DeviceError:  # The GPU has failed, or this is a forked process.
        held.clear()


class OnnxRuntimeCudaBackend(SessionBackend):
    """Runs a model file on one GPU, or raises."""

    batch_size = _BATCHES[-1]

    def __init__(self, path: Path, gpu: int, threads: int) -> None:
        self.gpu = gpu
        self._threads = threads
        super().__init__(path, threads)
        others = [self._open(self._options(threads)) for _ in _BATCHES[1:]]
        self._sessions = dict(zip(_BATCHES, [self._session, *others], strict=True))

    def run(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The vectors of one batch."""
        count, size = len(crops), _padded(len(crops))
        if size > count:
            crops = np.concatenate([crops, np.zeros((size - count, *crops.shape[1:]), np.uint8)])
        [vectors] = self._sessions[size].run([OUTPUT_NAME], {INPUT_NAME: crops})
        return np.asarray(vectors[:count])

    def run_boxes(
        self, frame: Any, boxes: NDArray[np.float64], bgr: bool
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Crops where the frame is: a host frame's crops are far smaller to send than it is."""
        height, width = self.card.height, self.card.width
        parts = chunks(boxes, self.batch_size)
        if isinstance(frame, np.ndarray):
            cut = (_core.crop_boxes(frame, part, height, width, self._threads) for part in parts)
            vectors = [self.run(crops) for crops, _ in cut]
            return np.concatenate(vectors), _core.valid_boxes(boxes, *frame.shape[:2])
        pixels = _core.CudaFrame(driver.on_its_gpu(frame), self.gpu, 0)
        vectors = [self._run_resident(pixels, part, bgr) for part in parts]
        return np.concatenate(vectors), _core.valid_boxes(boxes, pixels.height, pixels.width)

    def _run_resident(
        self, pixels: "_core.CudaFrame", boxes: NDArray[np.float64], bgr: bool
    ) -> NDArray[np.float32]:
        shape = (_padded(len(boxes)), self.card.height, self.card.width, 3)

        def work(session: Any) -> NDArray[np.float32]:
            make = onnxruntime.OrtValue.ortvalue_from_shape_and_type
            crops = make(shape, np.uint8, "cuda", self.gpu)
            pixels.crop(boxes, shape[1], shape[2], bgr, crops.data_ptr())
            binding = session.io_binding()
            binding.bind_ortvalue_input(INPUT_NAME, crops)
            binding.bind_output(OUTPUT_NAME, "cpu")
            binding.synchronize_inputs()  # waits for the current GPU, and so for the crops
            session.run_with_iobinding(binding)
            return np.asarray(binding.copy_outputs_to_cpu()[0][: len(boxes)])

        session: CudaSession = self._sessions[shape[0]]
        return session.use(work)

    def _open(self, options: Any) -> CudaSession:
        if self.card.target == "cpu":
            raise ModelError(
                f"{self.path}: this INT8 model was quantised for the CPU; on a GPU, use its FP32 "
                "model, or export that with --precision fp16"
            )
        return open_cuda_session(self.path, self.gpu, options, self.card.precision)


def _padded(count: int) -> int:
    return min(size for size in _BATCHES if size >= count)


def open_cuda_session(path: Path, gpu: int, options: Any, precision: str = "fp32") -> CudaSession:
    """A session on one GPU, for a graph of that `precision`.

    Raises `DeviceError` if it cannot start there, or would run a convolution or a matrix product on
    the CPU. Other operators that stay on the CPU are logged.
    """
    _prepare(gpu)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    settings = {
        "device_id": gpu,
        # With TF32 off, an FP32 model gives the CPU's vectors. But that bars every tensor-core
        # convolution, FP16's too.
        "use_tf32": int(precision != "fp32"),
        "cudnn_conv_algo_search": "HEURISTIC",
    }
    with native_call(), driver.current(gpu):
        try:
            session = onnxruntime.InferenceSession(
                path, options, [(_CUDA, settings)], enable_fallback=False
            )
        except Exception as error:
            open_session(path, options)  # raises if the fault is the file's
            raise _failure(gpu, error) from error
    opened = CudaSession(session, gpu)
    if session.get_providers()[0] != _CUDA:
        raise DeviceError(
            f"ONNX Runtime could not start on cuda:{gpu}; check the driver with `nvidia-smi`, and "
            f"get the CUDA libraries with {_INSTALL}"
        )
    parts = session.get_provider_graph_assignment_info()
    left = {node.op_type for part in parts if part.ep_name != _CUDA for node in part.get_nodes()}
    if heavy := sorted(name for name in left if any(kind in name for kind in _HEAVY)):
        raise DeviceError(
            f"{path}: ONNX Runtime would run its {', '.join(heavy)} on the CPU, not on cuda:{gpu}; "
            "upgrade onnxruntime-gpu, or make an engine with `reidsdk build-engine`"
        )
    if left:
        _log.warning("%s: ONNX Runtime runs its %s on the CPU", path, ", ".join(sorted(left)))
    return opened


def _prepare(gpu: int) -> None:
    """Finds what is missing. The runtime would print a page of warnings, and use the CPU."""
    if _CUDA not in onnxruntime.get_available_providers():
        builds = packages_distributions().get("onnxruntime", [])
        raise NotInstalledError(
            f"device 'cuda' needs onnxruntime-gpu alone, and ONNX Runtime comes from "
            f"{' and '.join(builds) or 'a build without CUDA'}; run "
            f"`pip uninstall onnxruntime onnxruntime-gpu`, then {_INSTALL}"
        )
    driver.require_gpu(gpu)
    if not hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info"):
        raise NotInstalledError(
            f"ONNX Runtime {onnxruntime.__version__} is too old; run {_INSTALL}"
        )
    if missing := _load_libraries():
        raise NotInstalledError(
            f"ONNX Runtime lacks its CUDA libraries ({missing}); run {_INSTALL}"
        )
    needed, newest = int(onnxruntime.cuda_version.split(".")[0]), driver.newest_cuda()
    if needed > newest:
        raise DeviceError(
            f"this ONNX Runtime needs CUDA {needed}, and the driver runs up to CUDA {newest}; "
            "upgrade the driver (CUDA 13 needs version 580), or for CUDA 12 run "
            "`pip install 'onnxruntime-gpu[cuda,cudnn]>=1.24,<1.27'`"
        )


def _load_libraries() -> str:
    """Loads the CUDA libraries that pip installed, and says which could not be found.

    The runtime's function prints them. A copy of it is given another `print`, since redirecting
    standard output would swallow what the host's other threads write.
    """
    lines: list[str] = []
    load = onnxruntime.preload_dlls
    names = load.__globals__ | {"print": lines.append}
    FunctionType(load.__code__, names, None, load.__defaults__)()
    return "; ".join(line for line in lines if line.startswith("Failed to load"))


def _failure(gpu: int, error: Exception) -> DeviceError:
    """The runtime's error, as ours."""
    return DeviceError(f"ONNX Runtime failed on cuda:{gpu}: {one_line(error)}")
