"""The TensorRT back end on a real GPU; skipped elsewhere.

Each test runs on a real engine, with whichever TensorRT is installed. It also runs on the driver
alone: real streams, buffers and cropping, around an "engine" that has the CPU do the arithmetic.
"""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from reidsdk import Embedder
from reidsdk.deploy.agreement import compare
from reidsdk.deploy.engine import build_engine
from reidsdk.embedding.backends import tensorrt_engine
from reidsdk.embedding.backends.tensorrt_gpu import Gpu, call
from reidsdk.embedding.backends.tensorrt_library import load_library
from reidsdk.errors import DeviceError
from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME
from reidsdk.models.engine_file import EngineHeader, Platform, write_engine
from tiny_model import tiny_model

CROPS = np.random.default_rng(0).integers(0, 256, (200, 32, 16, 3), np.uint8)


@pytest.fixture(scope="module")
def cuda():
    try:
        return Gpu(0).cuda
    except DeviceError as error:
        pytest.skip(f"no GPU: {error}")


@pytest.fixture(scope="module")
def cpu(cuda, tmp_path_factory):
    return Embedder(tiny_model(tmp_path_factory.mktemp("gpu") / "site.onnx"), threads=1)


class ContextOnTheCpu:
    def __init__(self, cuda, cpu):
        self.cuda, self.cpu, self.addresses = cuda, cpu, {}

    def set_input_shape(self, name, shape):
        self.crops = np.empty(shape, np.uint8)
        return True

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def execute_async_v3(self, handle):
        cuda, crops, stream = self.cuda, self.crops, self.cuda.CUstream(handle)
        source, target = self.addresses[INPUT_NAME], self.addresses[OUTPUT_NAME]
        call(cuda.cuMemcpyDtoHAsync, crops.ctypes.data, source, crops.nbytes, stream)
        call(cuda.cuStreamSynchronize, stream)
        self.vectors = vectors = self.cpu.embed_crops(crops, color="rgb")
        call(cuda.cuMemcpyHtoDAsync, target, vectors.ctypes.data, vectors.nbytes, stream)
        return True


@pytest.fixture(scope="module", params=["driver alone", "real engine"])
def engine(request, cuda, cpu):
    path = cpu.path.with_suffix(".engine")
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "real engine":
            try:
                load_library()
            except DeviceError as error:
                pytest.skip(str(error))
            build_engine(cpu.path, path, max_batch=8)
        else:
            anywhere = Platform("tensorrt", "", "", None, None)
            write_engine(path, EngineHeader(cpu.card, anywhere, 8, str(cpu.path)), b"")
            loaded = SimpleNamespace(create_execution_context=lambda: ContextOnTheCpu(cuda, cpu))
            runtime = SimpleNamespace(deserialize_cuda_engine=lambda plan: loaded)
            library = SimpleNamespace(name="tensorrt", start=lambda kind: runtime)
            library.platform = lambda gpu: anywhere
            patch.setattr(tensorrt_engine, "load_library", lambda name: library)
        with Embedder(path) as embedder:
            yield embedder


def test_any_number_of_crops(cpu, engine):
    for count in (200, 1, 8, 9, 17, 33):
        crops = CROPS[-count:]
        assert compare(
            cpu.embed_crops(crops, color="rgb"), engine.embed_crops(crops, color="rgb")
        ).within("fp32")


def test_four_threads(cpu, engine):
    with ThreadPoolExecutor(4) as threads:
        parts = np.array_split(CROPS, 7) * 20
        found = list(threads.map(lambda part: engine.embed_crops(part, color="rgb"), parts))
    expected = np.tile(cpu.embed_crops(CROPS, color="rgb"), (20, 1))
    assert compare(expected, np.concatenate(found)).within("fp32")


@pytest.mark.parametrize(("where", "count"), [("host", 2), ("host", 100), ("gpu", 100)])
def test_boxes(gpu, cpu, engine, where, count):
    random = np.random.default_rng(1)
    frame = random.integers(0, 256, (180, 320, 3), np.uint8)
    corners = random.uniform(-10, 150, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(20, 90, (count, 2))])
    boxes[1] = np.nan
    given = pytest.importorskip("torch").from_numpy(frame).cuda() if where == "gpu" else frame
    found, expected = engine.embed_boxes(given, boxes, "bgr"), cpu.embed_boxes(frame, boxes, "bgr")
    assert found.valid.tolist() == expected.valid.tolist()
    assert compare(expected.vectors[found.valid], found.vectors[found.valid]).within("fp32")


def test_a_thread_with_no_context_is_left_with_none(cuda, engine):
    def context_afterwards():
        engine.embed_crops(CROPS, color="rgb")
        engine.embed_boxes(CROPS.reshape(320, 320, 3), [[0, 0, 50, 100]] * 100, color="rgb")
        return int(call(cuda.cuCtxGetCurrent))

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(context_afterwards).result() == 0


def test_closing_one_leaves_another_running(engine):
    before = engine.embed_crops(CROPS, color="rgb")
    for _ in range(3):
        with Embedder(engine.path) as other:
            assert compare(before, other.embed_crops(CROPS, color="rgb")).within("fp32")
    assert compare(before, engine.embed_crops(CROPS, color="rgb")).within("fp32")
