"""`verify` passes a sound machine, and names the stage in which a fault was planted."""

import json

import numpy as np
import pytest

import stand_in_tensorrt
from reidsdk import Index, _core
from reidsdk.cli import main
from reidsdk.deploy import verify as module
from reidsdk.deploy.engine import build_engine
from reidsdk.deploy.verify import verify
from reidsdk.errors import ModelError
from tiny_model import tiny_model


@pytest.fixture
def model(tmp_path):
    return tiny_model(tmp_path / "site.onnx", mahalanobis=np.eye(24, 3, dtype=np.float32))


@pytest.fixture
def state(monkeypatch):
    """A machine with TensorRT and a CUDA core, both played by the CPU, and faults to switch on."""
    state = stand_in_tensorrt.install(monkeypatch)
    state.fault = None

    class CudaFrame:
        def __init__(self, frame, gpu, stream):
            self.frame, self.stream, (self.height, self.width, _) = frame, stream, frame.shape

        def crop_to_host(self, boxes, height, width, bgr):
            crops = _core.crop_boxes(self.frame, boxes, height, width)[0]
            crops[-1, -1, -1, -1] ^= state.fault == "resize"
            return crops

        def crop(self, boxes, height, width, bgr, out):
            crops = _core.crop_boxes(
                self.frame, boxes + 3 * (state.fault == "boxes"), height, width
            )
            state.driver.get("memory", out)[: crops[0].size] = crops[0].ravel()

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
    monkeypatch.setattr(_core, "CudaFrame", CudaFrame)
    monkeypatch.setattr(module, "Index", AnyIndex)
    return state


def having(status, checks):
    ours = [each for each in checks if each.on != "onnxruntime cuda"]
    return [f"{each.stage} on {each.on}" for each in ours if each.status == status]


def test_this_machine_passes(model, capsys):
    with pytest.raises(SystemExit) as ended:
        main(["verify", str(model), "--json"])
    result = json.loads(capsys.readouterr().out)
    assert ended.value.code == 0 and result["ok"]
    assert [each["status"] for each in result["checks"] if "cpu" in each["on"]] == ["ok"] * 3


def test_a_model_is_also_checked_as_an_engine(state, model):
    assert having("ok", verify(model)) == [
        "resize on cpu core",
        "resize on cuda core",
        "network on onnxruntime cpu",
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


def test_an_engine_that_cannot_run_fails_the_command(state, model, tmp_path, capsys):
    build_engine(model, tmp_path / "a.engine")
    state.driver.gpus = []
    with pytest.raises(SystemExit, match=r"wrong: network on tensorrt$"):
        main(["verify", str(tmp_path / "a.engine")])
    assert "no NVIDIA GPU" in capsys.readouterr().out
    assert having("skipped", verify(model)) == ["network on tensorrt"]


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
    assert len(having("ok", verify(model, tmp_path))) == 7
