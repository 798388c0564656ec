"""Checks this machine's back ends and cores against the CPU, a stage at a time.

Each stage is given the reference's input rather than the last stage's output, so a stage that
differs is itself at fault.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reidsdk import _core, driver
from reidsdk.deploy.agreement import compare
from reidsdk.deploy.crops import OnUnreadable, choose_pictures
from reidsdk.deploy.engine import build_engine
from reidsdk.embedding import Embedder
from reidsdk.embedding.images import load_crops
from reidsdk.errors import DeviceError, InputError, ModelError, NotInstalledError, ReidError
from reidsdk.files import StrPath
from reidsdk.models.card import ModelCard
from reidsdk.models.engine_file import is_engine, read_engine
from reidsdk.models.named import MODELS, locate
from reidsdk.models.onnx_file import read_card
from reidsdk.ranking import END, Index, Mahalanobis, Rerank

Stage: TypeAlias = Literal["resize", "network", "boxes", "ranking"]
Outcome: TypeAlias = tuple[bool, str]
NotRun: TypeAlias = tuple[Literal["failed", "skipped"], str]

_MOST_CROPS = 96
_BOXES_A_ROW = 12
_SCORE_TOLERANCE = 1e-5
_NO_CUDA_CORE: NotRun = "skipped", "this build of reidsdk has no CUDA core; build it with nvcc"
_FOR_THE_CPU: NotRun = "skipped", "this INT8 model was quantised for the CPU"


@dataclass(frozen=True)
class Check:
    """One stage on one back end or core. `detail` says what was measured, or why nothing was."""

    stage: Stage
    on: str
    status: Literal["ok", "differs", "failed", "skipped"]
    detail: str

    @property
    def wrong(self) -> bool:
        """Whether this check found a fault."""
        return self.status in ("differs", "failed")


def verify(
    path: StrPath | None = None,
    folder: StrPath | None = None,
    *,
    model: StrPath | None = None,
    gpu: int | None = None,
    on_unreadable: OnUnreadable = None,
) -> Iterator[Check]:
    """Yields a `Check` for each stage on each back end and core. None should be `wrong`.

    The GPU's checks are skipped on a machine that has no GPU. Where there is one, whatever does not
    work on it has failed. A back end that is not installed is skipped only if another is.

    Args:
        path: A model, its name or an engine; by default the starter. A model is also built into a
            temporary engine.
        folder: The crops to check on, by default the package's samples.
        model: The model that an engine is compared with, by default the one it was built from.
        gpu: A GPU that must be there, as the first must for an engine. By default, the first if
            there is one.
        on_unreadable: Takes an unreadable crop's path and the reason, which otherwise raise.

    Raises:
        ModelError: The model or engine cannot be read, or the engine's model is not found.
    """
    path = locate(path)
    engine = path if is_engine(path) else None
    if model is not None and engine is None:
        raise InputError(f"--model names an engine's model, and {path} is no engine; leave it out")
    source = _model_of(engine, model) if engine else path
    pictures = choose_pictures(folder, _MOST_CROPS, 1, on_unreadable)
    number = gpu or 0
    no_gpu = _without_gpu(number, required=gpu is not None or engine is not None)
    no_core = no_gpu or (None if _core.cuda_built() else _NO_CUDA_CORE)
    with ExitStack() as opened:
        cpu = opened.enter_context(Embedder(source))
        card = cpu.card
        crops = load_crops(pictures, card.height, card.width)
        frame, boxes = _mosaic(crops)
        cut, _ = _core.crop_boxes(frame, boxes, card.height, card.width)

        yield _check("resize", "cpu core", partial(_resize_on_cpu, frame, boxes, cut))
        yield _check(
            "resize", "cuda core", partial(_resize_on_gpu, frame, boxes, cut, number), no_core
        )

        vectors = cpu.embed_crops(crops, color="rgb")
        yield _check("network", "onnxruntime cpu", partial(_network, cpu, crops[:8], vectors[:8]))
        no_network = no_gpu or (_FOR_THE_CPU if card.target == "cpu" else None)
        for on, started in _on_gpu(source, engine, number, no_network, opened).items():
            if isinstance(started, Embedder):
                yield _check("network", on, partial(_network, started, crops, vectors))
                yield _check("boxes", on, partial(_boxes, started, frame, boxes, cut))
            else:
                yield Check("network", on, *started)

        yield _check("ranking", "cpu core", partial(_ranking_on_cpu, vectors))
        on_gpu = partial(_ranking_on_gpu, vectors, card, f"cuda:{number}")
        yield _check("ranking", "cuda core", on_gpu, no_core)


def _check(
    stage: Stage,
    on: str,
    measure: Callable[[], Outcome],
    not_run: NotRun | None = None,
) -> Check:
    if not_run:
        return Check(stage, on, *not_run)
    try:
        agrees, detail = measure()
    except ReidError as error:
        return Check(stage, on, "failed", str(error))
    return Check(stage, on, "ok" if agrees else "differs", detail)


def _without_gpu(gpu: int, required: bool) -> NotRun | None:
    """Asks the driver itself, since a runtime cannot tell an absent GPU from a broken one."""
    try:
        if not required and (reason := driver.why_no_gpu()):
            return "skipped", reason
        driver.require_gpu(gpu)
    except DeviceError as error:
        return "failed", str(error)
    return None


def _on_gpu(
    source: Path, engine: Path | None, gpu: int, not_run: NotRun | None, opened: ExitStack
) -> dict[str, Embedder | NotRun]:
    """Each GPU back end, started, or else why it is not."""

    def tensorrt() -> Embedder:
        built = engine or Path(opened.enter_context(tempfile.TemporaryDirectory()), "a.engine")
        if engine is None:
            build_engine(source, built, gpu=gpu)
        return Embedder(built, device=f"cuda:{gpu}")

    starts = {"onnxruntime cuda": lambda: Embedder(source, f"cuda:{gpu}"), "tensorrt": tensorrt}
    found: dict[str, Embedder | NotRun] = {}
    absent = {}
    for on, start in starts.items():
        try:
            found[on] = not_run or opened.enter_context(start())
        except ReidError as error:
            found[on] = "failed", str(error)
            if isinstance(error, NotInstalledError) and not (engine and on == "tensorrt"):
                absent[on] = str(error)
    if len(absent) < len(starts):
        for on, reason in absent.items():
            found[on] = "skipped", reason
    return found


def _model_of(engine: Path, given: StrPath | None) -> Path:
    """The model file that holds the engine's weights: at its precision, or FP32 for FP16."""
    header, _ = read_engine(engine)
    precisions = {header.card.precision, header.card.precision.replace("fp16", "fp32")}
    wanted = [(header.card.fingerprint, each, header.card.target) for each in precisions]
    recorded = Path(header.model)
    named = [each.path for each in MODELS.values() if each.card]
    usual = [each for each in (recorded, engine.with_name(recorded.name), *named) if each.is_file()]
    for path in usual if given is None else [locate(given)]:
        card = read_card(path)
        if (card.fingerprint, card.precision, card.target) in wanted:
            return path
    raise ModelError(
        f"{engine} is checked against the model that it was built from, "
        f"{header.card.name} in {header.card.precision} with fingerprint "
        f"{header.card.fingerprint}, and {given or recorded} is not that model; name its file with "
        "--model"
    )


def _mosaic(crops: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    """One frame of all the crops, and boxes of many sizes in it that need resizing."""
    count, height, width, _ = crops.shape
    rows, columns = np.divmod(np.arange(count), _BOXES_A_ROW)
    frame = np.zeros(((rows[-1] + 2) * height, (_BOXES_A_ROW + 1) * width, 3), np.uint8)
    corners = np.stack([columns * width, rows * height], axis=1)
    for (x, y), crop in zip(corners, crops, strict=True):
        frame[y : y + height, x : x + width] = crop
    sizes = np.ceil(np.linspace(0.6, 1.9, count)[:, None] * (width, height))
    return frame, np.hstack([corners, corners + sizes])


def _levels_apart(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> int:
    return int((np.maximum(first, second) - np.minimum(first, second)).max())


def _resize_on_cpu(
    frame: NDArray[np.uint8], boxes: NDArray[np.float64], cut: NDArray[np.uint8]
) -> Outcome:
    size, picture = (cut.shape[2], cut.shape[1]), Image.fromarray(frame)
    pillow = [picture.crop(tuple(box)).resize(size, Image.Resampling.BILINEAR) for box in boxes]
    apart = _levels_apart(cut, np.array(pillow))
    return apart <= 1, f"{len(boxes)} boxes are within {apart} grey levels of Pillow's"


def _resize_on_gpu(
    frame: NDArray[np.uint8], boxes: NDArray[np.float64], cut: NDArray[np.uint8], gpu: int
) -> Outcome:
    found = _core.CudaFrame(frame, gpu, 0).crop_to_host(boxes, cut.shape[1], cut.shape[2], False)
    apart = _levels_apart(cut, found)
    return apart == 0, f"{len(boxes)} boxes are within {apart} grey levels of the CPU's"


def _network(embedder: Embedder, crops: NDArray[np.uint8], vectors: NDArray[np.float32]) -> Outcome:
    """Runtimes choose kernels by the batch's size, so batches of 1, 2 and the rest are all run."""
    found = np.concatenate(
        [embedder.embed_crops(part, color="rgb") for part in np.split(crops, [1, 3])]
    )
    agreement = compare(vectors, found)
    return agreement.within(embedder.card.precision), str(agreement)


def _boxes(
    embedder: Embedder, frame: NDArray[np.uint8], boxes: NDArray[np.float64], cut: NDArray[np.uint8]
) -> Outcome:
    agreement = compare(
        embedder.embed_crops(cut, color="rgb"),
        embedder.embed_boxes(frame, boxes, color="rgb").vectors,
    )
    return agreement.within(embedder.card.precision), str(agreement)


def _ranking_on_cpu(vectors: NDArray[np.float32]) -> Outcome:
    unit = vectors / np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
    return _ranked_alike(Index(vectors), vectors, None, 1 - unit @ unit.T, "NumPy")


def _ranking_on_gpu(vectors: NDArray[np.float32], card: ModelCard, device: str) -> Outcome:
    cpu, gpu = Index(vectors), Index(vectors, device=device)
    ways: dict[str, Rerank] = {"cosine": None, "END": END(3, 8, 2)}
    if card.mahalanobis is not None:
        ways["END with the metric"] = END(3, 8, 2, mahalanobis=Mahalanobis(card.mahalanobis))
    ways["auto"] = "auto"
    for name, rerank in ways.items():
        distances = cpu.distances(vectors, rerank=rerank)
        agrees, detail = _ranked_alike(gpu, vectors, rerank, distances, "the CPU")
        if not agrees:
            return False, f"{name}: {detail}"
    return True, f"{', '.join(ways)}: each top 10 is the CPU's"


def _ranked_alike(
    index: Index,
    queries: NDArray[np.float32],
    rerank: Rerank,
    distances: NDArray[np.floating],
    reference: str,
) -> Outcome:
    """Whether a search finds the rows and scores that `distances` calls for, near ties aside."""
    matches = index.search(queries, k=10, rerank=rerank)
    best = np.sort(distances, axis=1)[:, : matches.indices.shape[1]]
    found = np.take_along_axis(distances, matches.indices, axis=1)
    apart = np.abs(np.stack([found, matches.distances]) - best).max()
    return bool(apart <= _SCORE_TOLERANCE), f"each top 10 is within {apart:.1e} of {reference}'s"
