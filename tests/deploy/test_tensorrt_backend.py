"""The TensorRT back end against the stand-ins, with the CPU back end as the reference."""

import gc
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

import stand_in_tensorrt
from reidsdk import Embedder, _core
from reidsdk.deploy.engine import build_engine
from reidsdk.errors import DeviceError, ModelError, ResourceError
from reidsdk.models.engine_file import read_engine
from stand_in_driver import Resident
from tiny_model import tiny_model

CROPS = np.random.default_rng(0).integers(0, 256, (37, 32, 16, 3), np.uint8)


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("REIDSDK_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def state(monkeypatch):
    state = stand_in_tensorrt.install(monkeypatch)
    yield state
    gc.collect()
    assert not state.driver.live
    assert state.driver.retained == [0, 0]
    assert not state.driver.contexts


@pytest.fixture
def cpu(tmp_path):
    return Embedder(tiny_model(tmp_path / "site.onnx"), threads=1)


@pytest.fixture
def engine(state, cpu, tmp_path):
    build_engine(cpu.path, tmp_path / "site.engine", max_batch=4)
    return tmp_path / "site.engine"


def assert_same_as(cpu, embedder):
    found, expected = (each.embed_crops(CROPS, color="rgb") for each in (embedder, cpu))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def rebuild(engine):
    return f"reidsdk build-engine {engine.with_suffix('.onnx')} -o {engine} --max-batch 4"


@pytest.mark.parametrize("eager", [False, True])
def test_any_number_of_crops_gives_the_cpus_vectors(state, cpu, engine, eager):
    state.driver.eager = eager
    with Embedder(engine) as embedder:
        assert (embedder.device, embedder.card.fingerprint) == ("cuda:0", cpu.card.fingerprint)
        counts = (37, 0, 1, 4, 5, 8, 9, 16, 17)
        found = [embedder.embed_crops(CROPS[37 - count :], color="rgb") for count in counts]
    for count, vectors in zip(counts, found, strict=True):
        np.testing.assert_allclose(
            vectors, cpu.embed_crops(CROPS[37 - count :], color="rgb"), atol=1e-6
        )


def test_the_next_batch_is_queued_before_the_last_is_awaited(state, engine):
    Embedder(engine).embed_crops(CROPS[:12], color="rgb")
    steps = [step for step in state.driver.history if step[0] not in ("record", "wait")]
    batch = ["up", "compute", "down"]
    assert [name for name, _ in steps] == [*batch, *batch, "synchronise", *batch] + [
        "synchronise"
    ] * 2
    assert len({steps[0][1], steps[1][1], steps[3][1]}) == 3  # copies have streams of their own


def test_the_hosts_gpu_stays_current(state, cpu, tmp_path):
    state.driver.contexts.append(0)
    build_engine(cpu.path, tmp_path / "second.engine", gpu=1)
    with Embedder(tmp_path / "second.engine", device="cuda:1") as embedder:
        embedder.embed_crops(CROPS, color="rgb")
        assert state.driver.contexts == [0]
        assert {gpu for _, gpu, _ in state.driver.live.values()} == {1}
    assert state.driver.contexts.pop() == 0


def test_threads_that_run_at_once_have_a_context_each(state, cpu, engine, monkeypatch):
    embedder, together = Embedder(engine), threading.Barrier(4, timeout=30)
    wait = state.driver.cuStreamSynchronize
    monkeypatch.setattr(
        state.driver, "cuStreamSynchronize", lambda s: (together.wait(), wait(s))[1]
    )
    parts = np.split(CROPS[:36], 4)
    for _ in range(3):
        with ThreadPoolExecutor(4) as threads:
            found = np.concatenate(
                list(threads.map(lambda part: embedder.embed_crops(part, color="rgb"), parts))
            )
        np.testing.assert_allclose(found, cpu.embed_crops(CROPS[:36], color="rgb"), atol=1e-6)
    assert state.started == 4  # later threads take over the contexts of those that ended


def test_a_call_under_way_outlives_close(state, cpu, engine):
    embedder = Embedder(engine)
    state.spoil = lambda vectors: embedder.close() or vectors
    found = embedder.embed_crops(CROPS[:12], color="rgb")
    np.testing.assert_allclose(found, cpu.embed_crops(CROPS[:12], color="rgb"), atol=1e-6)
    assert not state.driver.live


def test_a_failed_call_gives_the_reason_and_leaves_the_engine_usable(state, cpu, engine):
    embedder = Embedder(engine)
    state.refuse.add("batch of 3")
    with pytest.raises(DeviceError, match="batch of 3 was refused"):
        embedder.embed_crops(CROPS[:11], color="rgb")
    assert state.driver.pending() == 0
    np.testing.assert_allclose(
        embedder.embed_crops(CROPS, color="rgb"), cpu.embed_crops(CROPS, color="rgb"), atol=1e-6
    )


@pytest.mark.parametrize("allocations", range(4))
def test_a_full_gpu_is_reported_and_nothing_is_kept(state, engine, allocations):
    state.driver.allocations_left = allocations
    with pytest.raises(ResourceError, match="--max-batch"):
        Embedder(engine)


@pytest.mark.parametrize(("step", "error"), [("plan", ModelError), ("context", DeviceError)])
def test_tensorrts_own_reason_is_passed_on(state, engine, step, error):
    state.refuse.add(step)
    with pytest.raises(error, match=f"{step} was refused"):
        Embedder(engine)


@pytest.mark.parametrize(
    ("where", "count", "core", "uploads"),
    [("host", 1, True, 0), ("host", 9, True, 1), ("host", 9, False, 0), ("gpu", 1, True, 1)],
)
def test_boxes_are_cropped_where_least_is_sent(
    state, cpu, engine, monkeypatch, where, count, core, uploads
):
    pixels = np.random.default_rng(1).integers(0, 256, (90, 120, 3), np.uint8)
    boxes = np.array([[10 * n, n, 10 * n + 50, 60 + 5 * n] for n in range(count)], float)
    boxes[5:6] = np.nan
    monkeypatch.setattr(_core, "cuda_devices", Mock(side_effect=None if core else DeviceError))
    resident = Resident(state.driver, pixels, 1)  # not the engine's GPU
    found = Embedder(engine).embed_boxes(resident if where == "gpu" else pixels, boxes, "bgr")
    expected = cpu.embed_boxes(pixels, boxes, "bgr")
    np.testing.assert_allclose(found.vectors, expected.vectors, atol=1e-6)
    assert found.valid.tolist() == [n != 5 for n in range(count)]
    assert state.driver.history.count(("frame", 0)) == uploads


@pytest.mark.parametrize(
    ("library", "device", "here"),
    [
        (("tensorrt", "11.4.0.106"), "cuda", "TensorRT 11.4.0.106, .* Alpha"),
        (("tensorrt_rtx", "1.7.1"), "cuda", "TensorRT-RTX 1.7.1, .* Alpha"),
        (("tensorrt", "10.16.1.11"), "cuda:1", r"TensorRT .* Beta \(compute capability 9.0\)"),
    ],
)
def test_a_misfit_names_both_sides_and_the_command(engine, monkeypatch, library, device, here):
    stand_in_tensorrt.install(monkeypatch, *library)
    there = r"TensorRT 10.16.1.11, .* Alpha \(compute capability 8.6\)"
    with pytest.raises(ModelError, match=f"{there}.*{here}.*{re.escape(rebuild(engine))}$"):
        Embedder(engine, device=device)


def test_another_system_is_a_misfit(engine, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Plan9")
    with pytest.raises(ModelError, match=r"cannot be loaded on .* Plan9"):
        Embedder(engine)


def test_an_engine_for_every_rtx_gpu_loads_on_any(cpu, tmp_path, monkeypatch):
    driver = stand_in_tensorrt.install(monkeypatch, "tensorrt_rtx", "1.7.1").driver
    gpus, driver.gpus = driver.gpus, []
    build_engine(cpu.path, tmp_path / "any.engine")
    driver.gpus = gpus
    with Embedder(tmp_path / "any.engine", device="cuda:1") as embedder:
        np.testing.assert_allclose(
            embedder.embed_crops(CROPS, color="rgb"), cpu.embed_crops(CROPS, color="rgb"), atol=1e-6
        )


def test_an_old_driver_is_named_with_tensorrts_reason(state, cpu, engine):
    state.driver.version = 12040
    for start in (lambda: Embedder(engine), lambda: build_engine(cpu.path, engine)):
        with pytest.raises(DeviceError, match=r"(?s)driver 580.*tensorrt-cu12.*error: 35"):
            start()


def test_only_an_fp32_engine_does_without_tf32(state, cpu, engine):
    assert_same_as(cpu, Embedder(engine))
    build_engine(tiny_model(cpu.path.with_name("half.onnx"), precision="fp16"), engine)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_same_as(cpu, Embedder(engine))


def test_tensorrt_rtx_compiles_its_kernels_once(cpu, tmp_path, monkeypatch, home, caplog):
    state = stand_in_tensorrt.install(monkeypatch, "tensorrt_rtx", "1.7.1")
    build_engine(cpu.path, tmp_path / "a.engine", max_batch=4)

    def compiled():
        state.compiled = 0
        with Embedder(tmp_path / "a.engine") as embedder:
            assert_same_as(cpu, embedder)
        assert not state.driver.live
        return state.compiled

    assert [compiled(), compiled()] == [3, 0]  # at the start, and for batches of 4 and 1
    [kept] = (home / "kernels").iterdir()
    assert not kept.stat().st_mode & 0o077
    kept.write_bytes(b"damaged")
    assert [compiled(), compiled()] == [3, 0]
    monkeypatch.setenv("REIDSDK_HOME", str(kept))  # no folder can be made there
    assert compiled() == 3 and "cannot be kept" in caplog.text


def test_what_is_missing_is_named(state, engine, monkeypatch):
    with pytest.raises(DeviceError, match="no GPU 2: this machine has 2"):
        Embedder(engine, device="cuda:2")
    state.driver.gpus = []
    with pytest.raises(DeviceError, match=r"no NVIDIA GPU.*NO_DEVICE"):
        Embedder(engine)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(DeviceError, match="cuda-bindings"):
        Embedder(engine)
    state.trt.__version__ = "8.6.1"
    with pytest.raises(DeviceError, match=r"8.6.1 is older than 10.*\[tensorrt\]"):
        Embedder(engine)


def test_a_truncated_engine_gives_both_sizes_and_the_command(engine):
    whole = engine.read_bytes()
    for size in (0, 5, 27, 28, 100, len(whole) - 1):
        engine.write_bytes(whole[:size])
        with pytest.raises(ModelError, match=f"truncated .it has {size:,} .*build-engine") as error:
            Embedder(engine)
    assert f"{len(whole):,}" in str(error.value)
    assert rebuild(engine) in str(error.value)


def test_no_changed_byte_reaches_tensorrt(engine):
    whole = engine.read_bytes()
    for place in [*range(28), *range(28, len(whole), 23)]:
        changed = bytearray(whole)
        changed[place] ^= 1
        engine.write_bytes(changed)
        with pytest.raises(ModelError):
            read_engine(engine)


def test_an_engine_of_format_1_runs(cpu, engine):
    engine.write_bytes(engine.read_bytes().replace(b"REIDSDK\0\2", b"REIDSDK\0\1"))
    assert_same_as(cpu, Embedder(engine))


def test_other_files_are_named_for_what_they_are(state, cpu, engine, tmp_path):
    build_engine(cpu.path, tmp_path / "bare.engine", bare=True)
    with pytest.raises(ModelError, match="bare TensorRT plan"):
        Embedder(tmp_path / "bare.engine")
    with pytest.raises(ModelError, match="No such file"):
        Embedder(tmp_path / "absent.engine")
    engine.write_bytes(engine.read_bytes().replace(b"REIDSDK\0\2", b"REIDSDK\0\3"))
    with pytest.raises(ModelError, match=r"format version is 3.*upgrade"):
        Embedder(engine)
