"""`reidsdk info`."""

import platform
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer

from reidsdk.cli.console import JsonFlag, print_json, print_table
from reidsdk.errors import DeviceError, InputError
from reidsdk.models.named import is_name, locate

_PACKAGES = (
    *("reidsdk", "numpy", "pillow", "onnxruntime", "onnxruntime-gpu", "onnx", "torch"),
    *("tensorrt", "tensorrt-rtx", "ray", "pymilvus"),
)


def command(
    path: Annotated[
        Path | None,
        typer.Argument(help="A model, an engine, a gallery file, or a data set's folder or CSV."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Describe a model, a gallery or a data set; by default, this installation."""
    facts = _installation() if path is None else _describe(path)
    if as_json:
        print_json(facts)
        return
    for number, (title, values) in enumerate(facts.items()):
        print("\n" * bool(number) + title.capitalize())
        print_table([row for item in values.items() for row in _rows(*item)], "<<", "  ")


def _installation() -> dict[str, dict[str, Any]]:
    from reidsdk import _core
    from reidsdk.models.onnx_file import STARTER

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
    return {"versions": versions, "machine": machine} | _describe(STARTER)


def _describe(path: Path) -> dict[str, dict[str, Any]]:
    from reidsdk.models.engine_file import is_engine, read_engine
    from reidsdk.models.onnx_file import read_card, refuse_checkpoint

    if not path.exists():
        if is_name(path):
            return _describe(locate(path))
        raise InputError(f"{path}: no such file or folder")
    refuse_checkpoint(path)
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in (".csv", ".tsv", ".txt"):
        from reidsdk.datasets import read_dataset

        data = read_dataset(path)
        splits = {
            split: {
                "pictures": len(crops),
                "people": len({crop.person for crop in crops}),
                "cameras": len({crop.camera for crop in crops} - {None}),
            }
            for split in ("train", "query", "gallery")
            if (crops := getattr(data, split))
        }
        return {"dataset": {"name": data.name, **splits}}
    if is_engine(path):
        header, _ = read_engine(path)
        engine = {"built_for": str(header.built_for), "max_batch": header.max_batch}
        return {"model": header.card.summary(), "engine": engine}
    with path.open("rb") as file:
        is_gallery = file.read(16) == b"SQLite format 3\0"
    if is_gallery:
        from reidsdk.gallery import Gallery

        with Gallery(path) as gallery:
            facts = {"pictures": len(gallery), "cameras": list(gallery.cameras())}
            made_by = {"model": gallery.model_name, "fingerprint": gallery.fingerprint}
            return {"gallery": facts | made_by | {"dimension": gallery.dimension}}
    if suffix != ".onnx":
        raise InputError(f"{path}: not an .onnx model, an engine, a gallery file or a data set")
    return {"model": {"path": path} | read_card(path).summary()}


def _rows(name: str, value: object) -> list[list[str]]:
    """A list, or a long mapping, takes a line an item."""
    items = [value]
    if isinstance(value, list | tuple):
        items = list(value)
    elif isinstance(value, dict) and len(_text(value)) > 60:
        items = [{key: each} for key, each in value.items()]
    lines = [_text(item) for item in items] or ["none"]
    return [["" if n else name.replace("_", " "), line] for n, line in enumerate(lines)]


def _text(value: object) -> str:
    if isinstance(value, dict):
        value = ", ".join(f"{key} {_text(each)}" for key, each in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}"
    return "none" if value in (None, "") else str(value)
