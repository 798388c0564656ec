"""Engine builds: real ones with TensorRT-RTX, which needs no GPU, and the rest on the stand-in."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import stand_in_tensorrt
from reidsdk.datasets import SAMPLES
from reidsdk.deploy.engine import build_engine
from reidsdk.deploy.export import export
from reidsdk.deploy.precision import convert
from reidsdk.errors import DeviceError, InputError, ModelError
from reidsdk.models.card import ModelCard
from reidsdk.models.engine_file import read_engine
from reidsdk.models.named import STARTER
from reidsdk.models.onnx_file import read_card, write_card
from reidsdk.models.onnx_package import with_card
from tiny_model import tiny_model


@pytest.fixture
def rtx(monkeypatch):
    """The real TensorRT-RTX, on a machine that seems to have nothing else."""
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    return pytest.importorskip("tensorrt_rtx")


@pytest.fixture
def state(monkeypatch):
    return stand_in_tensorrt.install(monkeypatch)


@pytest.fixture
def model(tmp_path):
    return tiny_model(tmp_path / "site.onnx", mahalanobis=np.eye(24, 3, dtype=np.float32))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_the_starter_builds(rtx, tmp_path, precision):
    model, reports = STARTER, []
    if precision != "fp32":
        model = tmp_path / "starter.onnx"
        convert(STARTER, model, precision=precision, target="tensorrt", crops=SAMPLES)
    build_engine(model, tmp_path / "a.engine", progress=lambda *each: reports.append(each))
    header, plan = read_engine(tmp_path / "a.engine")
    assert header.card.to_json() == read_card(model).to_json()
    assert (header.built_for.version, header.built_for.gpu) == (rtx.__version__, None)
    assert len(plan) > 4_000_000  # it holds the weights
    assert reports[0][0] == 0 and reports[-1][0] == reports[-1][1] > 0


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_intels_model_builds(rtx, monkeypatch, tmp_path, precision):
    folder = Path(os.environ.get("REIDSDK_TEST_MODELS", "/nowhere"))
    if not (files := list(folder.glob("person-reidentification-retail-0277.*"))):
        pytest.skip("Intel's model is not in $REIDSDK_TEST_MODELS")
    monkeypatch.setenv("REIDSDK_HOME", str(tmp_path))
    for file in files:
        shutil.copy(file, tmp_path)
    model = "intel-0277"
    if precision == "int8":
        options = {"precision": "int8", "target": "tensorrt", "crops": SAMPLES, "max_loss": 1}
        [model] = export(model, tmp_path / "int8.onnx", **options).files
    build_engine(model, tmp_path / "a.engine", precision=precision)
    header, plan = read_engine(tmp_path / "a.engine")
    assert header.card.precision == precision and len(plan) > 2_000_000  # it holds the weights


def test_the_paper_preset_builds(rtx, tmp_path):
    pytest.importorskip("timm")
    from reidsdk.deploy.from_torch import _graph
    from reidsdk.training import PRESETS, DualPyramidNetwork

    network = DualPyramidNetwork(PRESETS["paper"].architecture).eval()
    card = ModelCard("paper", "f00d", 384, 128, network.dimension)
    onnx.save(with_card(_graph(network), card), tmp_path / "paper.onnx")
    build_engine(tmp_path / "paper.onnx", tmp_path / "paper.engine")
    assert len(read_engine(tmp_path / "paper.engine")[1]) > 4 * 43_000_000


def test_real_parser_errors_come_in_full(rtx, model, tmp_path):
    graph = onnx.load(model)
    for node in graph.graph.node:
        if node.op_type == "Relu":
            node.op_type, node.name = "Mystery", "odd_one"
    onnx.save(with_card(graph, read_card(model)), model)
    with pytest.raises(ModelError, match=r"(?s)cannot parse.*odd_one.*Mystery"):
        build_engine(model, tmp_path / "a.engine")
    assert list(tmp_path.iterdir()) == [model]


def test_the_tool_builds_with_a_timing_cache(rtx, model, tmp_path):
    tool = Path(__file__).parents[2] / "tools" / "build_engine.py"
    command = [sys.executable, tool, model, "--max-batch", "8", "--timing-cache", "times", "--json"]
    for options, name in (([], "site.engine"), (["--bare"], "site.plan")):
        done = subprocess.run(command + options, cwd=tmp_path, stdout=subprocess.PIPE, check=True)
        assert json.loads(done.stdout)["path"] == name
    header, plan = read_engine(tmp_path / "site.engine")
    assert header.max_batch == 8 and (tmp_path / "times").stat().st_size
    assert (tmp_path / "site.plan").read_bytes()[:4] == plan[:4]
    np.testing.assert_array_equal(header.card.mahalanobis, np.eye(24, 3))


@pytest.mark.parametrize("library", ["tensorrt", "tensorrt_rtx"])
def test_the_build_is_for_the_gpu_and_batches_asked_for(monkeypatch, model, tmp_path, library):
    state, reports = stand_in_tensorrt.install(monkeypatch, library), []
    options = {"max_batch": 16, "usual_batch": 5, "gpu": 1}
    header = build_engine(model, tmp_path / "a", **options, progress=lambda *r: reports.append(r))
    shapes = [(batch, 32, 16, 3) for batch in (1, 5, 16)]
    assert state.built == [(1, shapes, library == "tensorrt_rtx")]
    assert (header.built_for.gpu, header.built_for.capability) == ("Beta", "9.0")
    assert reports == [(0, 2), (1, 2), (2, 2), (2, 2)]
    assert state.driver.retained == [0, 0] and not state.driver.live


def test_the_timing_cache_is_carried_on_and_no_other_file_is_taken_for_one(state, model, tmp_path):
    cache = tmp_path / "times"
    for _ in range(2):
        build_engine(model, tmp_path / "a.engine", timing_cache=cache)
    assert cache.read_bytes() == b"++"
    cache.write_text("my notes")
    with pytest.raises(InputError, match="not a timing cache"):
        build_engine(model, tmp_path / "a.engine", timing_cache=cache)
    assert cache.read_text() == "my notes"


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        ("parse", ModelError, r"(?s)parser error 0\n.*parser error 29"),
        ("build", DeviceError, "build was refused"),
        ("plan", DeviceError, r"(?s)cannot load the engine that it built.*plan was refused"),
    ],
)
def test_a_failed_build_keeps_the_old_engine(state, model, tmp_path, step, error, message):
    (tmp_path / "a.engine").write_text("old")
    state.refuse.add(step)
    with pytest.raises(error, match=message):
        build_engine(model, tmp_path / "a.engine")
    assert (tmp_path / "a.engine").read_text() == "old"


def test_ctrl_c_stops_a_build(state, model, tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    state.refuse.add("finishing")
    with pytest.raises(KeyboardInterrupt):
        build_engine(model, tmp_path / "a.engine", progress=interrupt)
    assert not state.built and list(tmp_path.iterdir()) == [model]


def test_what_cannot_be_built_is_refused(state, model, tmp_path):
    engine = tmp_path / "a.engine"
    for output, options in [(model, {}), (tmp_path, {}), (engine, {"timing_cache": engine})]:
        with pytest.raises(InputError, match="a file of its own"):
            build_engine(model, output, **options)
    for options in [{"max_batch": 0}, {"max_batch": 10**6}, {"usual_batch": 65}]:
        with pytest.raises(InputError, match="usual <= largest"):
            build_engine(model, engine, **options)
    with pytest.raises(ModelError, match="--target tensorrt"):
        build_engine(tiny_model(tmp_path / "b.onnx", precision="int8", target="cpu"), engine)
    write_card(
        tiny_model(tmp_path / "c.onnx"), replace(read_card(model), dimension=8, mahalanobis=None)
    )
    with pytest.raises(ModelError, match="its card says"):
        build_engine(tmp_path / "c.onnx", engine)
    state.driver.gpus = []
    with pytest.raises(DeviceError, match="no NVIDIA GPU"):
        build_engine(model, engine)
