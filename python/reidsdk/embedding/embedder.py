"""The Embedder: it checks input once, and hands batches of crops to a back end."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from numbers import Integral
from operator import length_hint
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from reidsdk import _core
from reidsdk.chunks import chunks, slices
from reidsdk.closeable import Closeable
from reidsdk.devices import gpu_number
from reidsdk.driver import on_gpu
from reidsdk.embedding.backends.protocol import Backend, FrameBackend
from reidsdk.embedding.batches import Run, embed_batches
from reidsdk.embedding.boxes import BoxFormat, as_edges
from reidsdk.embedding.images import Color, Picture, check_color, rgb_view
from reidsdk.errors import DeviceError, ImageError, InputError, ModelError
from reidsdk.files import StrPath
from reidsdk.models.card import ModelCard
from reidsdk.models.engine_file import is_engine
from reidsdk.models.named import STARTER_INT8, is_default, locate
from reidsdk.progress import Progress
from reidsdk.threads import native_call

BackendName: TypeAlias = Literal["onnxruntime", "tensorrt"]

# A frame's crops go to the CPU's threads all at once, so that none waits between batches.
_MAX_BOXES = 1024


@dataclass(frozen=True, eq=False)
class BoxVectors:
    """One row a box. An invalid box has a row of zeros."""

    vectors: NDArray[np.float32]
    valid: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class FileVectors:
    """Row i of `vectors` is from `paths[i]`. `unreadable` says what is wrong with other files."""

    paths: list[Path]
    vectors: NDArray[np.float32]
    unreadable: dict[Path, str]


class Embedder(Closeable):
    """Turns pictures of people into unit vectors. Any number of threads may share one.

    Args:
        model: An `.onnx` model, an `.engine` file, or a name: "starter" (the default, which a CPU
            runs in INT8), "starter-fp32", "market", or "intel-0277", which is downloaded on first
            use. `path` is its file; for the starter, that is always the FP32 one.
        device: "cpu", "cuda" or "cuda:N". By default the CPU, or for an engine the first GPU.
        backend: By default, the one that runs the file.
        threads: By default, one for each usable core. `cores` is the number in use.

    Raises:
        ModelError: The model is missing or damaged.
        DeviceError: The GPU, or its runtime, cannot be used.
    """

    card: ModelCard

    def __init__(
        self,
        model: StrPath | None = None,
        device: str | None = None,
        backend: BackendName | None = None,
        threads: int | None = None,
    ) -> None:
        if threads is not None and not (isinstance(threads, Integral) and 0 < threads <= 1024):
            raise InputError(f"threads is {threads!r}; give 1 to 1024, or None for every core")
        if not isinstance(model, str | os.PathLike | None):
            raise InputError(f"model is {type(model).__name__}; give a name or a file's path")
        self.path = locate(model)
        self.backend, gpu = _choose(self.path, device, backend)
        self.device = "cpu" if gpu is None else f"cuda:{gpu}"
        self.threads = None if threads is None else int(threads)
        self.cores = self.threads or _usable_cores()
        running = STARTER_INT8 if gpu is None and is_default(model) else self.path
        self._backend: Backend | None = _open(running, self.backend, gpu, self.cores)
        self.card = self._backend.card
        self._absolute = running.absolute()

    def embed(
        self,
        images: Picture | Iterable[Picture],
        color: Color | None = None,
        progress: Progress | None = None,
    ) -> NDArray[np.float32]:
        """The (N, D) unit vectors of pictures, each a crop of one person.

        Args:
            images: One picture, which gives (1, D), or any iterable of them. A picture is a path,
                a file's bytes, an open binary file, a PIL image, or an (H, W[, C]) uint8 array.
            color: The channel order of colour arrays, which need it: "bgr" (OpenCV) or "rgb".
            progress: Called with the pictures done and their total.

        Raises:
            ImageError: At the first picture that cannot be used; `embed_files` goes on instead.
            InputError: A colour array came without `color`.
        """
        if color is not None:
            check_color(color)
        backend, pictures = self._running(), _pictures(images)
        total, done = length_hint(pictures), 0
        vectors = np.empty((total, self.card.dimension), np.float32)
        batches = embed_batches(backend, self._run, pictures, total, color, self.cores)
        with closing(batches):
            for batch in batches:
                if batch.errors:
                    raise batch.errors[min(batch.errors)]
                start, done = done, done + len(batch.vectors)
                if done > len(vectors):
                    vectors.resize((done + done // 4, self.card.dimension), refcheck=False)
                vectors[start:done] = batch.vectors
                if progress:
                    progress(done, max(done, total))
        vectors.resize((done, self.card.dimension), refcheck=False)
        return vectors

    def embed_files(
        self, paths: Iterable[StrPath], progress: Progress | None = None
    ) -> Iterator[FileVectors]:
        """Yields the (n, D) vectors of any number of `paths`, a batch at a time, in bounded memory.

        A file that cannot be read goes into its batch's `unreadable`, and the run goes on.
        `progress` is called with the files done and their total.
        """
        backend, pictures = self._running(), _pictures(paths)
        total, done = length_hint(pictures), 0
        batches = embed_batches(backend, self._run, map(_path, pictures), total, None, self.cores)
        with closing(batches):
            for batch in batches:
                named = {number: Path(os.fsdecode(file)) for number, file in batch.files.items()}
                unreadable = {named.pop(n): str(error) for n, error in batch.errors.items()}
                done += len(batch.files)
                if progress:
                    progress(done, max(done, total))
                yield FileVectors(list(named.values()), batch.vectors, unreadable)

    def embed_crops(
        self,
        crops: NDArray[np.uint8],
        progress: Progress | None = None,
        *,
        color: Color | None = None,
    ) -> NDArray[np.float32]:
        """The (N, D) vectors of (N, height, width, 3) uint8 `crops` that have the card's size.

        `progress` is as for `embed`. `color` is "rgb" or "bgr". Raises `InputError` without it,
        or for another shape or type.
        """
        backend, crops = self._running(), np.asarray(crops)
        if crops.dtype != np.uint8 or crops.shape[1:] != (self.card.height, self.card.width, 3):
            raise ImageError(
                f"crops is {crops.dtype} {crops.shape}, not uint8 (N, {self.card.height}, "
                f"{self.card.width}, 3); `embed` takes pictures of any size"
            )
        check_color(color)
        crops = crops[..., ::-1] if color == "bgr" else crops
        vectors = np.empty((len(crops), self.card.dimension), np.float32)
        for rows in slices(len(crops), backend.batch_size):
            vectors[rows] = self._run(backend.run, np.ascontiguousarray(crops[rows]))
            if progress:
                progress(rows.stop, len(crops))
        return vectors

    def embed_boxes(
        self,
        frame: Any,
        boxes: ArrayLike,
        color: Color | None = None,
        box_format: BoxFormat = "xyxy",
    ) -> BoxVectors:
        """The vectors of the people in `boxes` of one frame, which is read in place.

        Args:
            frame: An (H, W[, C]) uint8 array or a PIL image. On a GPU, also a DLPack CUDA array.
            boxes: (N, 4), in pixels. They are clipped to the frame.
            color: The channel order of a colour array, which needs it: "bgr" (OpenCV) or "rgb".
            box_format: "xyxy" for left, top, right, bottom; "xywh" for left, top, width, height.

        Returns:
            (N, D) `vectors` and (N,) `valid`. A box that is empty, reversed, not finite or wholly
            outside keeps its row, as zeros.

        Raises:
            InputError: The frame or the boxes have another form, or `color` is missing.
            DeviceError: The frame is on a GPU, and this Embedder is not.
        """
        backend, edges = self._running(), as_edges(boxes, box_format)
        if not on_gpu(frame):
            frame, color = rgb_view(frame, color, "the frame"), "rgb"
        elif not isinstance(backend, FrameBackend):
            raise DeviceError(
                "the frame is on a GPU and this Embedder is on the CPU; open it with "
                "device='cuda', or copy the frame to the host"
            )
        check_color(color)
        if not len(edges):
            return BoxVectors(np.empty((0, self.card.dimension), np.float32), np.empty(0, bool))
        if isinstance(backend, FrameBackend):
            with native_call():
                vectors, valid = backend.run_boxes(frame, edges, color == "bgr")
            vectors[~valid] = 0
            self._check(vectors, len(edges), valid)
            return BoxVectors(vectors, valid)
        vectors = np.zeros((len(edges), self.card.dimension), np.float32)
        valid = _core.valid_boxes(edges, *frame.shape[:2])
        for part in chunks(valid.nonzero()[0], _MAX_BOXES):
            with native_call():
                crops, _ = _core.crop_boxes(
                    frame, edges[part], self.card.height, self.card.width, self.cores
                )
            vectors[part] = self._run(backend.run, crops)
        return BoxVectors(vectors, valid)

    def close(self) -> None:
        """Frees the model now, rather than when the Embedder is collected."""
        backend, self._backend = self._backend, None
        if backend is not None:
            backend.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the same file."""
        arguments = self._absolute, self.device, self.backend, self.threads
        return type(self), arguments, self.card.fingerprint

    def __setstate__(self, fingerprint: str) -> None:
        if fingerprint != self.card.fingerprint:
            raise ModelError(
                f"{self.path}: it holds the weights {self.card.fingerprint}, but this Embedder was "
                f"pickled with {fingerprint}; give every process the same file"
            )

    def __repr__(self) -> str:
        return f"Embedder({str(self.path)!r}, device={self.device!r}, backend={self.backend!r})"

    def _running(self) -> Backend:
        if (backend := self._backend) is None:
            raise InputError(f"the Embedder of {self.path} is closed; open another")
        return backend

    def _run(self, run: Run, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        if not len(crops):
            return np.empty((0, self.card.dimension), np.float32)
        vectors = run(crops)
        self._check(vectors, len(crops))
        return vectors

    def _check(
        self, vectors: NDArray[np.float32], count: int, valid: NDArray[np.bool_] | bool = True
    ) -> None:
        shape = (count, self.card.dimension)
        if vectors.shape != shape or vectors.dtype != np.float32:
            raise ModelError(
                f"{self.path}: it gave {vectors.dtype} {vectors.shape} where its card says "
                f"float32 {shape}; export it again"
            )
        squares = np.einsum("ij,ij->i", vectors, vectors)
        unit = np.abs(squares - valid) < 0.02
        if not unit.all():
            raise ModelError(
                f"{self.path}: it gave a vector of length {np.sqrt(squares[~unit][0]):.3g}, not 1; "
                "its weights are damaged or overflow at this precision, so export it again"
            )


def _choose(
    path: Path, device: str | None, backend: BackendName | None
) -> tuple[BackendName, int | None]:
    """The back end, and the GPU's number or None for the CPU."""
    engine = is_engine(path)
    backend = backend or ("tensorrt" if engine else "onnxruntime")
    if backend not in ("onnxruntime", "tensorrt"):
        raise InputError(f"backend is {backend!r}; give 'onnxruntime', 'tensorrt' or None")
    if backend == "onnxruntime" and engine:
        raise InputError(f"{path}: only TensorRT runs an engine; leave `backend` out")
    if backend == "tensorrt" and not engine:
        raise InputError(
            f"{path}: TensorRT runs engines, and loading never builds one; run "
            f"`reidsdk build-engine {path}` and open the engine"
        )
    if device is None:
        return backend, 0 if backend == "tensorrt" else None
    gpu = gpu_number(device)
    if backend == "tensorrt" and gpu is None:
        raise InputError(f"{path}: an engine runs only on a GPU; for the CPU, open its .onnx model")
    return backend, gpu


def _open(path: Path, backend: BackendName, gpu: int | None, threads: int) -> Backend:
    if backend == "tensorrt":
        from reidsdk.embedding.backends.tensorrt import TensorRTBackend

        return TensorRTBackend(path, gpu or 0)
    if gpu is not None:
        from reidsdk.embedding.backends.onnx_runtime_cuda import OnnxRuntimeCudaBackend

        return OnnxRuntimeCudaBackend(path, gpu, threads)
    from reidsdk.embedding.backends.onnx_runtime import OnnxRuntimeBackend

    return OnnxRuntimeBackend(path, threads)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _pictures(images: Any) -> Iterable[Picture]:
    """`images`, or a list of it if it is one picture."""
    single = (
        isinstance(images, str | bytes | bytearray | memoryview | os.PathLike | Image.Image)
        or hasattr(images, "read")
        or getattr(images, "ndim", None) in (0, 2, 3)
        or not isinstance(images, Iterable)
    )
    return [images] if single else images


def _path(path: object) -> StrPath:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"embed_files takes paths, not {type(path).__name__}; use `embed`")
    return path
