"""`verify` passes a sound machine, and names the stage in which a fault was planted."""

import gc
import json
import sys
from functools import partial

import numpy as np
import pytest

import stand_in_driver
import stand_in_onnxruntime
import stand_in_tensorrt
from reidsdk import Index, _core
from reidsdk.cli import main
from reidsdk.deploy import verify as module
from reidsdk.deploy.engine import build_engine
from reidsdk.deploy.verify import verify
from reidsdk.errors import ModelError
from stand_in_driver import CUresult
from tiny_model import tiny_model

ON_GPU = [
    "resize on cuda core",
    "network on onnxruntime cuda",
    "network on tensorrt",
    "ranking on cuda core",
]


@pytest.fixture
def model(tmp_path):
    return tiny_model(tmp_path / "site.onnx", mahalanobis=np.eye(24, 3, dtype=np.float32))


@pytest.fixture
def state(monkeypatch):
    """A machine with a CUDA core and both back ends, played by the CPU, and faults to switch on."""
    state = stand_in_tensorrt.install(monkeypatch)
    state.fault, state.runtime = None, stand_in_onnxruntime.install(monkeypatch, state.driver)

    class CudaFrame(stand_in_driver.Frame):
        def crop_to_host(self, boxes, height, width, bgr):
            crops = super().crop_to_host(boxes, height, width, bgr)
            crops[-1, -1, -1, -1] ^= state.fault == "resize"
            return crops

        def crop(self, boxes, *others):
            super().crop(boxes + 3 * (state.fault == "boxes"), *others)

    class AnyIndex(Index):
        def __init__(self, vectors, device="cpu"):
            super().__init__(vectors)
            self.faulty = device != "cpu" and state.fault == "ranking"

        def search(self, queries, k, rerank):
            found = super().search(queries, k=k, rerank=rerank)
            if self.faulty and getattr(rerank, "mahalanobis", None):
                return found._replace(indices=np.roll(found.indices, 1, axis=1))
            return found

    monkeypatch.setattr(_core, "cuda_built", lambda: True)
    monkeypatch.setattr(_core, "cuda_devices", lambda: ["Alpha"])
    monkeypatch.setattr(_core, "CudaFrame", partial(CudaFrame, state.driver))
    monkeypatch.setattr(module, "Index", AnyIndex)
    yield state
    gc.collect()


def having(status, checks):
    return [f"{each.stage} on {each.on}" for each in checks if each.status == status]


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main(["verify", *map(str, arguments), "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["ok"] == (ended.value.code == 0)
    return result


def test_this_machine_passes(model, capsys):
    result = command(capsys, model)
    assert result["ok"]
    assert [each["status"] for each in result["checks"] if "cpu" in each["on"]] == ["ok"] * 3


def test_a_model_is_also_checked_as_an_engine(state, model):
    assert having("ok", verify(model)) == [
        "resize on cpu core",
        "resize on cuda core",
        "network on onnxruntime cpu",
        "network on onnxruntime cuda",
        "boxes on onnxruntime cuda",
        "network on tensorrt",
        "boxes on tensorrt",
        "ranking on cpu core",
        "ranking on cuda core",
    ]


@pytest.mark.parametrize(
    "wrong",
    ["resize on cuda core", "network on tensorrt", "boxes on tensorrt", "ranking on cuda core"],
)
def test_only_the_faulty_stage_is_named(state, model, wrong):
    state.fault = wrong.split()[0]
    if state.fault == "network":
        state.spoil = lambda vectors: vectors[:, ::-1]
    assert having("differs", verify(model)) == [wrong]


@pytest.mark.parametrize(
    "machine", [{"missing": True}, {"gpus": []}, {"fault": CUresult.CUDA_ERROR_STUB_LIBRARY}]
)
def test_no_gpu_is_skipped_unless_one_was_asked_for(state, model, tmp_path, machine):
    build_engine(model, tmp_path / "a.engine")
    vars(state.driver).update(machine)
    assert having("skipped", verify(model)) == ON_GPU
    assert having("failed", verify(model, gpu=0)) == ON_GPU
    assert having("failed", verify(tmp_path / "a.engine")) == ON_GPU


def test_a_gpu_that_is_hidden_on_purpose_is_skipped(state, model, monkeypatch):
    state.driver.gpus, state.driver.device_files = [], ["nvidia0"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert having("skipped", verify(model)) == ON_GPU


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        ({"fault": CUresult.CUDA_ERROR_SYSTEM_DRIVER_MISMATCH}, "MISMATCH: the reason for 803"),
        ({"gpus": [], "device_files": ["nvidia0"]}, "NO_DEVICE"),
        ({"missing": True, "device_files": ["nvidia0"]}, "libcuda.so.1"),
        ({"version": 12040}, "580"),
    ],
)
def test_a_broken_gpu_fails_the_command_with_the_reason(state, model, capsys, machine, reason):
    vars(state.driver).update(machine)
    result = command(capsys, model)
    assert not result["ok"] and "skipped" not in [each["status"] for each in result["checks"]]
    failed = {each["on"]: each["detail"] for each in result["checks"] if each["status"] == "failed"}
    assert reason in failed["onnxruntime cuda"] and reason in failed["tensorrt"]


def test_a_back_end_that_does_not_start_fails(state, model):
    state.runtime.provider = stand_in_onnxruntime.CPU
    assert having("failed", verify(model)) == ["network on onnxruntime cuda"]
    assert having("failed", verify(model, gpu=2)) == ON_GPU


def test_one_back_end_may_be_left_uninstalled_but_not_both(state, model, tmp_path, monkeypatch):
    build_engine(model, tmp_path / "a.engine")
    runtime = stand_in_onnxruntime.onnxruntime
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tensorrt", None)
        assert having("skipped", verify(model)) == ["network on tensorrt"]
        assert having("failed", verify(tmp_path / "a.engine")) == ["network on tensorrt"]
    monkeypatch.setattr(runtime, "get_available_providers", lambda: [stand_in_onnxruntime.CPU])
    assert having("skipped", verify(model)) == ["network on onnxruntime cuda"]
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert having("failed", verify(model)) == ON_GPU[1:3]


def test_an_engine_lowered_at_its_build_is_checked_against_fp32(state, model, tmp_path):
    build_engine(model, tmp_path / "a.engine", precision="fp16")
    assert len(having("ok", verify(tmp_path / "a.engine"))) == 9


def test_an_engine_is_checked_against_its_own_model_alone(state, model, tmp_path):
    engine = tmp_path / "elsewhere" / "a.engine"
    build_engine(model, engine)
    assert "network on tensorrt" in having("ok", verify(engine))
    beside = model.rename(engine.with_name(model.name))
    tiny_model(model, seed=1)
    assert "network on tensorrt" in having("ok", verify(engine))
    moved = beside.rename(tmp_path / "moved.onnx")
    with pytest.raises(ModelError, match="--model"):
        list(verify(engine))
    assert "network on tensorrt" in having("ok", verify(engine, model=moved))


def test_one_picture_is_enough(state, model, tmp_path):
    picture = module.choose_pictures(None, 1, 1)[0]
    (tmp_path / picture.name).write_bytes(picture.read_bytes())
    assert len(having("ok", verify(model, tmp_path))) == 9
