"""The detector as an engine: really built by TensorRT-RTX, and run on the stand-in."""

import gc
import sys
from functools import partial

import numpy as np
import pytest

import stand_in_onnxruntime
import stand_in_tensorrt
from reidsdk import Embedder
from reidsdk.deploy import detector as lowering
from reidsdk.deploy.engine import build_engine
from reidsdk.errors import InputError, ModelError
from reidsdk.models.engine_file import read_any_engine
from reidsdk.models.onnx_package import onnx
from reidsdk.video import Detector, pipeline
from tiny_model import tiny_model

FRAME = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)


@pytest.fixture
def model(tmp_path):
    """A detector with one fixed box for each of 2 x 3 cells, which a convolution nudges."""
    text = """
        <ir_version: 8, opset_import: ["": 17]>
        tiny (float[batch, 3, 64, 96] data) => (float[batch, 6, 4] boxes, float[batch, 6, 2] scores)
        <int64[3] shape = {0, 6, 6}, int64[2] parts = {4, 2}, float step = {0.02}> {
            map = Conv<strides = [32, 32]>(data, kernel)
            rows = Reshape(map, shape)
            moves, odds = Split<axis = 2>(rows, parts)
            small = Mul(moves, step)
            boxes = Add(small, priors)
            scores = Softmax<axis = 2>(odds)
        }"""
    graph = onnx.parser.parse_model(text)
    corners = np.array([(x / 3, y / 2) for y in range(2) for x in range(3)])
    kernel = np.random.default_rng(1).normal(size=(6, 3, 32, 32)) / 10_000
    for name, value in {"kernel": kernel, "priors": np.hstack([corners, corners + 0.3])}.items():
        graph.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(value), name))
    onnx.save(graph, tmp_path / "finder.onnx")
    return tmp_path / "finder.onnx"


@pytest.fixture
def state(monkeypatch):
    state = stand_in_tensorrt.install(monkeypatch)
    yield state
    gc.collect()
    assert not state.driver.live


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 0.1)])
def test_an_engine_finds_what_its_model_finds(state, model, tmp_path, precision, tolerance):
    header = build_engine(model, tmp_path / "a.engine", precision=precision, gpu=1)
    assert read_any_engine(tmp_path / "a.engine")[0] == header
    assert (header.card.precision, header.max_batch) == (precision, 1)
    expected = Detector(model)(FRAME)
    assert len(expected) > 1
    found = Detector(tmp_path / "a.engine", "cuda:1")(FRAME)
    np.testing.assert_allclose(found, expected, atol=tolerance)


def test_the_model_runs_on_onnx_runtimes_gpu_too(state, model, monkeypatch):
    stand_in_onnxruntime.install(monkeypatch, state.driver)
    np.testing.assert_allclose(Detector(model, "cuda:1")(FRAME), Detector(model)(FRAME), atol=1e-5)
    assert not state.driver.contexts


def test_with_tensorrt_alone_the_default_detector_runs_on_the_cpu(
    state, model, tmp_path, monkeypatch, caplog
):
    runtime = stand_in_onnxruntime.onnxruntime
    monkeypatch.setattr(runtime, "get_available_providers", lambda: [stand_in_onnxruntime.CPU])
    monkeypatch.setattr(pipeline, "Detector", partial(Detector, model))
    build_engine(tiny_model(tmp_path / "site.onnx"), tmp_path / "a.engine")
    with Embedder(tmp_path / "a.engine") as embedder:
        chosen = pipeline.choose_finder(embedder, None, None)
    np.testing.assert_array_equal(chosen(FRAME), Detector(model)(FRAME))
    assert "detector runs on the CPU" in caplog.text


def test_what_does_not_fit_a_detector_is_refused(state, model, tmp_path, monkeypatch):
    engine = tmp_path / "a.engine"
    build_engine(tiny_model(tmp_path / "site.onnx"), engine)
    with pytest.raises(ModelError, match="not a detector"):
        Detector(engine)
    build_engine(model, engine)
    with pytest.raises(ModelError, match="a detector's engine"):
        Embedder(engine)
    with pytest.raises(InputError, match="only on a GPU"):
        Detector(engine, "cpu")
    with pytest.raises(InputError, match="largest <= 1"):
        build_engine(model, engine, max_batch=8)
    with pytest.raises(InputError, match="only fp32 to fp16"):
        build_engine(model, engine, precision="int8")
    monkeypatch.setattr(lowering, "_SCORE_TOLERANCE", 1e-9)
    with pytest.raises(ModelError, match="FP16 moves its scores"):
        build_engine(model, engine, precision="fp16")


@pytest.mark.usefixtures("detector_files")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_intels_detector_builds(monkeypatch, tmp_path, precision):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    build_engine("intel-0013", tmp_path / "a.engine", precision=precision)
    header, plan = read_any_engine(tmp_path / "a.engine")
    assert [port.shape[1:] for port in header.card.ports] == [(3, 320, 544), (8160, 4), (8160, 2)]
    assert len(plan) > 1_000_000  # it holds the weights
