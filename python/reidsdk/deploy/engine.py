"""Builds a TensorRT engine from an embedder's or a detector's model file.

The network is strongly typed, so the precision is the graph's own, and the same calls serve
TensorRT 10, TensorRT 11 and TensorRT-RTX.
"""

import queue
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reidsdk.calibration.cards import inheriting
from reidsdk.deploy.detector import detector_card, halve_detector
from reidsdk.deploy.precision import convert
from reidsdk.embedding import Embedder
from reidsdk.embedding.backends.tensorrt_gpu import Gpu
from reidsdk.embedding.backends.tensorrt_library import Library, load_library
from reidsdk.errors import DeviceError, InputError, ModelError
from reidsdk.files import StrPath, write_whole
from reidsdk.models.card import ModelCard
from reidsdk.models.engine_file import DetectorCard, EngineHeader, Port, ports_of, write_engine
from reidsdk.models.named import locate
from reidsdk.models.onnx_file import read_card
from reidsdk.progress import Progress
from reidsdk.threads import Job

DEFAULT_MAX_BATCH = 64
MAX_BATCH = 4096


def build_engine(
    model: StrPath,
    output: StrPath,
    *,
    precision: str | None = None,
    max_batch: int | None = None,
    usual_batch: int | None = None,
    gpu: int | None = None,
    timing_cache: StrPath | None = None,
    bare: bool = False,
    progress: Progress | None = None,
) -> EngineHeader[Any]:
    """Builds and writes an engine, and returns its header, which has `card` and `built_for`.

    Args:
        model: An embedder's or a detector's `.onnx` file, or its name.
        output: The engine's file. If it holds the same weights already, its thresholds are kept.
        precision: By default the model's own. "fp16" lowers an FP32 model first.
        max_batch: The most crops run at once, 64 by default. A detector takes one frame at a time.
        usual_batch: The batch to tune for, by default the largest.
        gpu: The GPU to build for, by default the first. On a machine with none, TensorRT-RTX
            builds for every GPU that it supports.
        timing_cache: A file of kernel timings, which is read if it exists and written back.
        bare: Writes TensorRT's own plan, for a program that calls TensorRT itself.
        progress: Called with the steps done and their total, in each phase of the build.

    Raises:
        InputError: The options do not fit together.
        ModelError: The model cannot be read, lowered or parsed.
        DeviceError: TensorRT or the GPU is missing, or the build fails.
    """
    source = locate(model)
    files = [Path(each).resolve() for each in (source, output, timing_cache) if each is not None]
    if len(set(files)) < len(files) or files[1].suffix.lower() == ".onnx" or files[1].is_dir():
        raise InputError(
            f"{output}: the engine needs a file of its own, apart from the model and the timing "
            f"cache, such as {files[0].stem}.engine"
        )
    described = _describe(source, precision)
    limit = 1 if isinstance(described, DetectorCard) else MAX_BATCH
    max_batch = min(DEFAULT_MAX_BATCH, limit) if max_batch is None else max_batch
    usual_batch = max_batch if usual_batch is None else usual_batch
    if not 1 <= usual_batch <= max_batch <= limit:
        raise InputError(
            f"the usual batch is {usual_batch} and the largest {max_batch}; "
            f"choose 1 <= usual <= largest <= {limit}"
        )
    library = load_library()
    device = None
    try:
        device = Gpu(gpu or 0)
    except DeviceError:
        if gpu is not None or library.name != "tensorrt_rtx":
            raise
    card, graph = _at_precision(source, described, precision)

    def build(monitor: object) -> bytes:
        with ExitStack() as held:
            if device:
                device.retain(held)
                held.enter_context(device.current())
            builder = library.start("Builder")
            config = _configure(builder, ports_of(card)[0], usual_batch, max_batch)
            config.progress_monitor = monitor
            if card.precision == "fp32":  # TF32, which is on by default, keeps only 10 bits
                config.clear_flag(library.trt.BuilderFlag.TF32)
            if device and library.name == "tensorrt_rtx":
                config.num_compute_capabilities = 1
                config.set_compute_capability(library.trt.ComputeCapability.CURRENT, 0)
            network, _parser = _parse(library, builder, graph, source)  # It owns the weights.
            if isinstance(card, ModelCard):
                _check_card(source)
            plan = _build_plan(library, builder, network, config, source, timing_cache)
            if device and not _loads(library, plan):
                rtx = library.name == "tensorrt_rtx"
                raise DeviceError(
                    f"{library.platform(device)} cannot load the engine that it built"
                    + ("; for this GPU, install reidsdk's [tensorrt] extra" if rtx else "")
                    + library.reasons()
                )
            return plan

    plan = _watch(library.trt, build, progress)
    kept = inheriting(card, output) if isinstance(card, ModelCard) else card
    header = EngineHeader(kept, library.platform(device), max_batch, str(files[0]))
    if bare:
        write_whole(output, plan, personal=False)
    else:
        write_engine(output, header, plan)
    return header


def _describe(model: Path, precision: str | None) -> ModelCard | DetectorCard:
    """The model's card, if an engine of `precision` can be made from it."""
    card: ModelCard | DetectorCard
    try:
        card = read_card(model)
    except ModelError:
        if (detector := detector_card(model)) is None:
            raise
        card = detector
    if isinstance(card, ModelCard) and card.precision == "int8" and card.target != "tensorrt":
        raise ModelError(
            f"{model}: this INT8 model was quantised for the target {card.target!r}; export the "
            "FP32 model again with --precision int8 --target tensorrt"
        )
    if precision not in (None, card.precision) and (card.precision, precision) != ("fp32", "fp16"):
        raise InputError(
            f"precision is {precision!r}, and {model} is {card.precision}; a build lowers only "
            "fp32 to fp16. An embedder's INT8 needs crops: see `reidsdk export --precision int8`"
        )
    return card


def _at_precision(
    model: Path, card: ModelCard | DetectorCard, precision: str | None
) -> tuple[ModelCard | DetectorCard, bytes]:
    if precision in (None, card.precision):
        return card, model.read_bytes()
    if isinstance(card, DetectorCard):
        return replace(card, precision="fp16"), halve_detector(model, card)
    with tempfile.TemporaryDirectory() as scratch:
        convert(model, half := Path(scratch, "half.onnx"), precision="fp16")
        return read_card(half), half.read_bytes()


def _configure(builder: Any, source: Port, usual: int, largest: int) -> Any:
    profile = builder.create_optimization_profile()
    profile.set_shape(source.name, *[(batch, *source.shape[1:]) for batch in (1, usual, largest)])
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    return config


def _parse(library: Library, builder: Any, graph: bytes, model: Path) -> tuple[Any, Any]:
    trt = library.trt
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, library.logger)
    if not parser.parse(graph):
        library.reasons()  # The parser's own list says the same, without a limit.
        errors = "".join(f"\n  {parser.get_error(each)}" for each in range(parser.num_errors))
        raise ModelError(f"{model}: TensorRT cannot parse this model:{errors}")
    return network, parser


def _check_card(model: Path) -> None:
    """GPU buffers are sized by the card, so the graph must keep to it."""
    with Embedder(model) as cpu:
        cpu.embed([np.random.default_rng(0).integers(0, 256, (64, 32, 3), np.uint8)], color="rgb")


def _build_plan(
    library: Library,
    builder: Any,
    network: Any,
    config: Any,
    model: Path,
    timing_cache: StrPath | None,
) -> bytes:
    if timing_cache is not None:
        saved = Path(timing_cache).read_bytes() if Path(timing_cache).exists() else b""
        cache = config.create_timing_cache(saved)
        if cache is None or not config.set_timing_cache(cache, False):
            raise InputError(
                f"{timing_cache}: not a timing cache of this TensorRT and GPU; delete it, or name "
                f"another file{library.reasons()}"
            )
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise DeviceError(f"{model}: TensorRT could not build an engine{library.reasons()}")
    if timing_cache is not None:
        write_whole(timing_cache, cache.serialize(), personal=False)
    return bytes(plan)


def _loads(library: Library, plan: bytes) -> bool:
    """TensorRT-RTX builds without complaint for a GPU that it cannot run on, such as the H100."""
    runtime = library.start("Runtime")
    return runtime.deserialize_cuda_engine(plan) is not None


def _watch(trt: Any, build: Callable[[object], bytes], progress: Progress | None) -> bytes:
    """Runs `build` on another thread, since TensorRT swallows what its callbacks raise.

    Ctrl-C, or an error in `progress`, then arrives here and stops the build at its next step.
    """
    reports: queue.SimpleQueue[tuple[int, int] | None] = queue.SimpleQueue()
    stopped = threading.Event()
    outer_phases: dict[str, int] = {}

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            if not parent:
                outer_phases[phase] = steps
                reports.put((0, steps))

        def step_complete(self, phase: str, step: int) -> bool:
            if phase in outer_phases:
                reports.put((step + 1, outer_phases[phase]))
            return not stopped.is_set()

        def phase_finish(self, phase: str) -> None:
            if steps := outer_phases.pop(phase, 0):
                reports.put((steps, steps))

    def build_and_say_so(monitor: Monitor) -> bytes:
        try:
            return build(monitor)
        finally:
            reports.put(None)

    building = Job(build_and_say_so, Monitor())
    try:
        building.start()
        while report := reports.get():
            if progress:
                progress(*report)
    finally:
        stopped.set()
        building.wait()
    return building.result()
