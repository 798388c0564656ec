"""ONNX Runtime on a GPU: for real where there is one, and its ways of failing everywhere."""

import gc
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

import stand_in_driver
import stand_in_onnxruntime
from reidsdk import Embedder
from reidsdk.embedding.backends.onnx_runtime import onnxruntime
from reidsdk.errors import DeviceError, ModelError, NotInstalledError
from stand_in_driver import Resident
from tiny_model import tiny_model

FRAME = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
BOXES = [[left, 9, left + 30, 99] for left in range(0, 180, 2)]
CROPS = np.random.default_rng(1).integers(0, 256, (70, 32, 16, 3), np.uint8)


@pytest.fixture
def model(tmp_path):
    return tiny_model(tmp_path / "tiny.onnx")


@pytest.fixture
def driver(monkeypatch):
    return stand_in_driver.install(monkeypatch)


@pytest.fixture
def session(monkeypatch, driver):
    yield stand_in_onnxruntime.install(monkeypatch, driver)
    gc.collect()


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


def test_a_gpu_that_fails_later_is_a_device_error(model, session):
    embedder = Embedder(model, "cuda")
    session.failure = RuntimeError("CUDA failure 719")
    with pytest.raises(DeviceError, match="cuda:0: CUDA failure 719"):
        embedder.embed_crops(CROPS, color="rgb")


@pytest.mark.parametrize("held_by", [0, 1])
def test_a_frame_on_either_gpu_is_cropped_before_it_is_embedded(model, session, driver, held_by):
    embedder = Embedder(model, "cuda:1")
    driver.select(0)
    assert_same_as_the_cpu(embedder, Resident(driver, FRAME, held_by))


@pytest.mark.parametrize("hosts", [[], [0]])
def test_the_hosts_gpu_stays_current(model, session, driver, hosts):
    driver.contexts[:] = hosts
    with Embedder(model, "cuda:1") as embedder:
        embedder.embed_crops(CROPS, color="rgb")
        embedder.embed_boxes(Resident(driver, FRAME, 1), BOXES, color="rgb")
        assert driver.contexts == hosts
    gc.collect()
    assert (driver.contexts, driver.retained) == (hosts, [0, 0])


def test_any_run_of_batch_sizes_is_planned_three_times(model, session, driver):
    embedder, expected = Embedder(model, "cuda"), Embedder(model).embed_crops(CROPS, color="rgb")
    for count in np.random.default_rng(0).permutation(70) + 1:
        found = embedder.embed_crops(CROPS[:count], color="rgb")
        np.testing.assert_allclose(found, expected[:count], atol=1e-5)
        embedder.embed_boxes(Resident(driver, FRAME, 0), BOXES[:count], color="rgb")
    assert session.plans == 3


@pytest.mark.parametrize(("precision", "tensor_cores"), [("fp32", False), ("fp16", True)])
def test_only_fp32_does_without_tensor_cores(tmp_path, session, precision, tensor_cores):
    Embedder(tiny_model(tmp_path / "a.onnx", precision=precision), "cuda")
    assert session.tensor_cores is tensor_cores


def test_work_left_on_the_cpu_is_refused_or_logged(model, session, caplog, tmp_path):
    Embedder(model, "cuda")
    assert not caplog.text
    session.on_cpu = ["Gather"]
    Embedder(model, "cuda")
    assert "runs its Gather on the CPU" in caplog.text
    session.on_cpu = ["Gather", "FusedConv"]
    with pytest.raises(DeviceError, match="its FusedConv on the CPU"):
        Embedder(model, "cuda")
    with pytest.raises(ModelError, match="quantised for the CPU"):
        Embedder(tiny_model(tmp_path / "b.onnx", precision="int8", target="cpu"), "cuda")


def test_the_real_runtime_says_where_its_nodes_run(model):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    real = onnxruntime.InferenceSession(model, options, [stand_in_onnxruntime.CPU])
    parts = real.get_provider_graph_assignment_info()
    assert {part.ep_name for part in parts} == {stand_in_onnxruntime.CPU}
    assert any("Conv" in node.op_type for part in parts for node in part.get_nodes())


def test_a_missing_library_is_in_the_error_and_is_not_printed(model, session, capsys):
    session.libraries = False
    onnxruntime.preload_dlls()
    if not capsys.readouterr().out:
        pytest.skip("the runtime loads no CUDA libraries on this system")
    with pytest.raises(NotInstalledError, match=r"libcublas.*cannot open.*pip install"):
        Embedder(model, "cuda")
    assert capsys.readouterr().out == ""


def test_an_old_driver_is_named_with_the_way_to_cuda_12(model, session, driver):
    driver.version = 12040
    with pytest.raises(DeviceError, match=r"needs CUDA 13.*up to CUDA 12.*580.*<1\.27"):
        Embedder(model, "cuda")


def test_the_cpu_build_of_the_runtime_is_named(model, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(DeviceError, match="pip uninstall onnxruntime"):
        Embedder(model, "cuda")


@pytest.mark.parametrize(
    "system", ["linux x86_64", "linux aarch64", "win32 AMD64", "win32 ARM64", "darwin arm64"]
)
def test_no_extra_installs_both_builds_of_the_runtime(system):
    text = (Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8")
    project = tomllib.loads(text)["project"]
    machine = dict(zip(["sys_platform", "platform_machine"], system.split(), strict=True))
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    wanted = [Requirement(line) for group in groups for line in group]
    names = {each.name for each in wanted if not each.marker or each.marker.evaluate(machine)}
    assert len(names & {"onnxruntime", "onnxruntime-gpu"}) == 1
