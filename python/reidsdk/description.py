"""What an installation, a model, a gallery file or a data set is."""

import platform
from importlib import metadata
from pathlib import Path
from typing import Any

from reidsdk import _core
from reidsdk.datasets import read_dataset
from reidsdk.errors import DeviceError, GalleryError, InputError
from reidsdk.files import StrPath
from reidsdk.gallery import Gallery
from reidsdk.models.engine_file import is_engine, read_engine
from reidsdk.models.named import is_name, locate
from reidsdk.models.onnx_file import read_card, refuse_checkpoint

_PACKAGES = (
    *("reidsdk", "numpy", "pillow", "onnxruntime", "onnxruntime-gpu", "onnx", "torch"),
    *("tensorrt", "tensorrt-rtx", "ray", "pymilvus"),
)


def describe(
    path: StrPath | None = None, *, layout: str | None = None
) -> dict[str, dict[str, Any]]:
    """Facts under titles, as `reidsdk info` prints them.

    `path` is a model's name or file, an engine, a gallery file, or a data set's folder or CSV file,
    which `layout` is for as in `read_dataset`. With none, it describes this installation and its
    starter model. Raises `InputError` for any other file.
    """
    return _installation() if path is None else _describe(Path(path), layout)


def _installation() -> dict[str, dict[str, Any]]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        if found := next(iter(metadata.distributions(name=package)), None):
            versions[package] = found.version
    machine: dict[str, Any] = {
        "system": f"{platform.system()} {platform.machine()}",
        "vector_instructions": _core.simd_level(),
        "built_with_cuda": _core.cuda_built(),
        "gpus": [],
    }
    try:
        machine["gpus"] = _core.cuda_devices()
    except DeviceError as error:
        machine["why_no_gpu"] = str(error)
    return {"versions": versions, "machine": machine} | _describe(locate(None))


def _describe(path: Path, layout: str | None = None) -> dict[str, dict[str, Any]]:
    if not (path.is_file() or path.is_dir()):
        if is_name(path):
            return _describe(locate(path))
        raise InputError(f"{path}: no such file or folder")
    refuse_checkpoint(path)
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in (".csv", ".tsv", ".txt"):
        data = read_dataset(path, layout=layout)
        return {"dataset": {"name": data.name, **data.sizes()}}
    if suffix == ".onnx":
        return {"model": {"path": path} | read_card(path).summary()}
    # Tried before the file is peeked at: closing it would drop this process's SQLite locks on it.
    try:
        return {"gallery": _gallery(path)}
    except GalleryError as error:
        if not is_engine(path):
            raise InputError(
                f"{path}: not an .onnx model, an engine, a data set or a sound gallery ({error})"
            ) from error
    header, _ = read_engine(path)
    engine = {"built_for": str(header.built_for), "max_batch": header.max_batch}
    return {"model": header.card.summary(), "engine": engine}


def _gallery(path: Path) -> dict[str, Any]:
    with Gallery(path) as gallery:
        facts = {"pictures": len(gallery), "cameras": list(gallery.cameras())}
        made_by = {"model": gallery.model_name, "fingerprint": gallery.fingerprint}
        return facts | made_by | {"dimension": gallery.dimension}
