"""The ONNX Runtime back end, on a CUDA device."""

import ctypes
import os
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk import _core
from reidsdk.embedding.backends.onnx_runtime import (
    SessionBackend,
    one_line,
    onnxruntime,
    open_session,
)
from reidsdk.errors import DeviceError, ReidError
from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME

_CUDA = "CUDAExecutionProvider"


class OnnxRuntimeCudaBackend(SessionBackend):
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
        return open_cuda_session(self.path, self.gpu, options)

    def _failure(self, error: Exception) -> ReidError:
        return cuda_failure(self.gpu, error)


def open_cuda_session(path: Path, gpu: int, options: Any) -> Any:
    """A session that runs the graph in `path` on one GPU, and never on the CPU instead."""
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
    if _core.cuda_built() and gpu >= len(gpus := _core.cuda_devices()):
        raise DeviceError(f"there is no cuda:{gpu}; this machine's GPUs are {gpus}")
    if hasattr(onnxruntime, "preload_dlls"):  # finds the CUDA libraries that pip installed
        onnxruntime.preload_dlls()
    settings = {
        "device_id": gpu,
        "use_tf32": 0,  # an FP32 model gives the CPU's vectors
        "cudnn_conv_algo_search": "HEURISTIC",  # no pause at each new number of boxes
    }
    try:
        session = onnxruntime.InferenceSession(
            path, options, [(_CUDA, settings)], enable_fallback=False
        )
    except Exception as error:
        open_session(path, options)  # raises if the fault is the file's
        raise cuda_failure(gpu, error) from error
    session.disable_fallback()
    if session.get_providers()[0] != _CUDA:
        raise DeviceError(
            f"ONNX Runtime could not start on cuda:{gpu}; check the driver with "
            "`nvidia-smi`, and get the CUDA libraries with `pip install 'reidsdk[cuda]'`"
        )
    return session


def cuda_failure(gpu: int, error: Exception) -> DeviceError:
    """The runtime's error, as ours."""
    return DeviceError(f"ONNX Runtime failed on cuda:{gpu}: {one_line(error)}")
