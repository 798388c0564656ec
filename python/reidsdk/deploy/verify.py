"""Checks this machine's back ends and cores against the CPU, a stage at a time.

Each stage is given the reference's input rather than the last stage's output, so a stage that
differs is itself at fault.
"""

import os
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

from reidsdk import _core
from reidsdk.deploy.agreement import compare
from reidsdk.deploy.crops import OnUnreadable, choose_pictures
from reidsdk.deploy.engine import build_engine
from reidsdk.embedding import Embedder
from reidsdk.embedding.backends.tensorrt_gpu import Gpu
from reidsdk.embedding.backends.tensorrt_library import load_library
from reidsdk.embedding.images import load_crops
from reidsdk.errors import DeviceError, InputError, ModelError, ReidError
from reidsdk.models.card import ModelCard
from reidsdk.models.engine_file import is_engine, read_engine
from reidsdk.models.onnx_file import STARTER, read_card
from reidsdk.ranking import END, Index, Mahalanobis

Outcome: TypeAlias = tuple[bool, str]

_MOST_CROPS = 96
_BOXES_A_ROW = 12
_SCORE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Check:
    """One stage on one back end or core. `detail` says what was measured, or why nothing was."""

    stage: Literal["resize", "network", "boxes", "ranking"]
    on: str
    status: Literal["ok", "differs", "failed", "skipped"]
    detail: str

    @property
    def wrong(self) -> bool:
        """Whether this check found a fault."""
        return self.status in ("differs", "failed")


def verify(
    path: str | os.PathLike[str],
    folder: str | os.PathLike[str] | None = None,
    *,
    model: str | os.PathLike[str] | None = None,
    gpu: int = 0,
    on_unreadable: OnUnreadable = None,
) -> Iterator[Check]:
    """Checks a model or an engine on crops from `folder`, by default the package's samples.

    An engine is compared with `model`, by default the file that it was built from. A model is
    also built into a temporary engine, where there are TensorRT and a GPU. An unreadable crop
    raises, unless `on_unreadable` takes its path and the reason.
    """
    engine = Path(path) if is_engine(path) else None
    if model is not None and engine is None:
        raise InputError(f"--model names an engine's model, and {path} is no engine; leave it out")
    source = _model_of(engine, model) if engine else Path(path)
    pictures = choose_pictures(folder, _MOST_CROPS, 1, on_unreadable)
    with ExitStack() as opened:
        cpu = opened.enter_context(Embedder(source))
        card, cuda = cpu.card, f"cuda:{gpu}"
        crops = load_crops(pictures, card.height, card.width)
        frame, boxes = _mosaic(crops)
        cut, _ = _core.crop_boxes(frame, boxes, card.height, card.width)
        no_core = _missing(lambda: _require_core(gpu))

        yield _check("resize", "cpu core", partial(_resize_on_cpu, frame, boxes, cut))
        yield _check(
            "resize", "cuda core", partial(_resize_on_gpu, frame, boxes, cut, gpu), no_core
        )

        vectors = cpu.embed_crops(crops, color="rgb")
        yield _check("network", "onnxruntime cpu", partial(_network, cpu, crops[:8], vectors[:8]))

        def open_engine() -> Embedder:
            built = engine or Path(opened.enter_context(tempfile.TemporaryDirectory()), "a.engine")
            if engine is None:
                build_engine(source, built, gpu=gpu)
            return Embedder(built, device=cuda, backend="tensorrt")

        no_tensorrt = None if engine else _missing(lambda: (load_library(), Gpu(gpu)))
        if card.target == "cpu":
            no_tensorrt = "this INT8 model was quantised for the CPU"
        for on, start, missing in (
            ("onnxruntime cuda", partial(Embedder, source, device=cuda), None),
            ("tensorrt", open_engine, no_tensorrt),
        ):
            if missing:
                yield Check("network", on, "skipped", missing)
                continue
            try:
                embedder = opened.enter_context(start())
            except ReidError as error:
                absent = isinstance(error, DeviceError) and on != "tensorrt"
                yield Check("network", on, "skipped" if absent else "failed", str(error))
                continue
            yield _check("network", on, partial(_network, embedder, crops, vectors))
            yield _check("boxes", on, partial(_boxes, embedder, frame, boxes, cut))

        yield _check("ranking", "cpu core", partial(_ranking_on_cpu, vectors))
        yield _check("ranking", "cuda core", partial(_ranking_on_gpu, vectors, card, cuda), no_core)


def _check(
    stage: Literal["resize", "network", "boxes", "ranking"],
    on: str,
    measure: Callable[[], Outcome],
    missing: str | None = None,
) -> Check:
    if missing:
        return Check(stage, on, "skipped", missing)
    try:
        agrees, detail = measure()
    except ReidError as error:
        return Check(stage, on, "failed", str(error))
    return Check(stage, on, "ok" if agrees else "differs", detail)


def _missing(find: Callable[[], object]) -> str | None:
    """Why `find` does not find its device, if it does not."""
    try:
        find()
    except DeviceError as error:
        return str(error)
    return None


def _require_core(gpu: int) -> None:
    if gpu >= len(names := _core.cuda_devices()):
        raise DeviceError(f"there is no cuda:{gpu}; this machine's GPUs are {names}")


def _model_of(engine: Path, given: str | os.PathLike[str] | None) -> Path:
    """The model file that holds the engine's weights at the engine's precision."""
    header, _ = read_engine(engine)
    wanted = (header.card.fingerprint, header.card.precision, header.card.target)
    recorded = Path(header.model)
    usual = [
        each for each in (recorded, engine.with_name(recorded.name), STARTER) if each.is_file()
    ]
    for path in usual if given is None else [Path(given)]:
        card = read_card(path)
        if (card.fingerprint, card.precision, card.target) == wanted:
            return path
    raise ModelError(
        f"{engine} is checked against the {header.card.precision} model that it was built from, "
        f"{header.card.name} with fingerprint {header.card.fingerprint}, and "
        f"{given or recorded} is not that model; name its file with --model"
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
    ways: dict[str, END | Literal["auto"] | None] = {"cosine": None, "END": END(3, 8, 2)}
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
    rerank: END | Literal["auto"] | None,
    distances: NDArray[np.floating],
    reference: str,
) -> Outcome:
    """Whether a search finds the rows and scores that `distances` calls for, near ties aside."""
    matches = index.search(queries, k=10, rerank=rerank)
    best = np.sort(distances, axis=1)[:, : matches.indices.shape[1]]
    found = np.take_along_axis(distances, matches.indices, axis=1)
    apart = np.abs(np.stack([found, matches.distances]) - best).max()
    return bool(apart <= _SCORE_TOLERANCE), f"each top 10 is within {apart:.1e} of {reference}'s"
