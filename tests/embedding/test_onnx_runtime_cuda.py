"""ONNX Runtime on a GPU: for real where there is one, and its ways of failing everywhere."""

import ctypes

import numpy as np
import pytest

from reidsdk import Embedder, _core
from reidsdk.embedding.backends.onnx_runtime import onnxruntime
from reidsdk.errors import DeviceError
from tiny_model import tiny_model

FRAME = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
BOXES = [[left, 9, left + 30, 99] for left in range(0, 180, 2)]
CUDA = "CUDAExecutionProvider"


@pytest.fixture
def model(tmp_path):
    return tiny_model(tmp_path / "tiny.onnx")


@pytest.fixture
def session(monkeypatch):
    """A machine with a driver, whose CUDA sessions compute on the CPU and report `provider`."""

    class Session(onnxruntime.InferenceSession):
        provider = CUDA
        failure = None

        def __init__(self, path, options, providers, enable_fallback):
            assert not enable_fallback
            if self.failure and providers[0][0] == CUDA:
                raise self.failure
            super().__init__(path, options, ["CPUExecutionProvider"])

        def get_providers(self):
            return [self.provider]

    monkeypatch.setattr(ctypes, "CDLL", lambda name: None)
    monkeypatch.setattr(_core, "cuda_built", lambda: False)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None, raising=False)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA])
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    return Session


def assert_same_as_the_cpu(embedder, frame):
    found = embedder.embed_boxes(frame, BOXES, color="bgr")
    expected = Embedder(embedder.path).embed_boxes(FRAME, BOXES, color="bgr")
    assert found.valid.tolist() == expected.valid.tolist() == [True] * 80 + [False] * 10
    np.testing.assert_allclose(found.vectors, expected.vectors, atol=1e-5)


@pytest.mark.parametrize("resident", [False, True])
def test_on_a_real_gpu(model, resident):
    try:
        embedder = Embedder(model, "cuda")
    except DeviceError as error:
        pytest.skip(str(error))
    frame = pytest.importorskip("torch").tensor(FRAME, device="cuda") if resident else FRAME
    assert_same_as_the_cpu(embedder, frame)


def test_an_absent_gpu_is_an_error(model):
    with pytest.raises(DeviceError):
        Embedder(model, "cuda:999")


def test_host_frames_in_several_batches(model, session):
    assert_same_as_the_cpu(Embedder(model, "cuda"), FRAME)


def test_a_session_that_fell_back_to_the_cpu_is_an_error(model, session):
    session.provider = "CPUExecutionProvider"
    with pytest.raises(DeviceError, match="could not start on cuda:1"):
        Embedder(model, "cuda:1")


def test_a_failing_device_is_not_blamed_on_the_model(model, session):
    session.failure = RuntimeError("CUDA failure 2:\n out of memory")
    with pytest.raises(DeviceError, match="cuda:0: CUDA failure 2: out of memory"):
        Embedder(model, "cuda")


def test_the_cpu_build_of_the_runtime_is_named(model, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(DeviceError, match="pip uninstall onnxruntime"):
        Embedder(model, "cuda")
