"""Imports point one way, and inference stays light."""

import ast
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import reidsdk

PACKAGE = Path(reidsdk.__file__).parent
LAYERS = [
    {"cli", "integrations"},
    {"deploy"},
    {"training", "search", "description"},
    {"people"},
    {"gallery"},
    {"video", "evaluation"},
    {"reports"},
    {"calibration"},
    {"embedding", "ranking", "datasets"},
    {"models"},
    {"devices", "driver", "extras", "folders", "formats", "labels", "progress", "threads"},
    {"files"},
    {"_core", "chunks", "closeable", "errors"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def imports(module):
    for node in ast.walk(ast.parse((PACKAGE / module).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way():
    wrong = []
    for module in set(MODULES) - {Path("__init__.py")}:
        own = module.with_suffix("").parts[0]
        used = {name[1] for name in imports(module) if name[0] == "reidsdk" and len(name) > 1}
        wrong += [(module, other) for other in used - {own} if DEPTH[other] <= DEPTH[own]]
    assert not wrong


def test_no_file_of_the_command_line_is_over_100_lines():
    lengths = {p.name: len(p.read_text("utf-8").splitlines()) for p in PACKAGE.glob("cli/*.py")}
    assert "search.py" in lengths
    assert {name: lines for name, lines in lengths.items() if lines > 100} == {}


def test_nothing_uses_an_executor():
    assert not [module for module in MODULES if any(n[0] == "concurrent" for n in imports(module))]


@pytest.mark.parametrize(
    ("module", "names"),
    {
        "datasets": "SAMPLES audit hold_out read_dataset",
        "deploy.engine": "build_engine",
        "deploy.export": "export",
        "deploy.precision": "convert",
        "deploy.wrap": "Preprocessing wrap",
        "embedding": "find_images",
        "embedding.images": "read_image",
        "embedding.model_file": "read_card write_card",
        "evaluation.page": "Run write_report",
        "evaluation.scoring": "Trial",
        "evaluation.vectors": "embed_paths",
        "folders": "find_images",
        "gallery": "measure_scores store_threshold threshold_for",
        "gallery.indexing": "Naming index_folder",
        "integrations.trackers": "TrackerModel",
    }.items(),
)
def test_the_names_of_the_first_release_stay_where_they_were(module, names):
    assert set(names.split()) <= set(vars(import_module(f"reidsdk.{module}")))


def test_only_training_and_export_import_torch():
    users = {module for module in MODULES if {"torch", "timm"} & {n[0] for n in imports(module)}}
    assert {module for module in users if module.parts[0] != "training"} <= {
        Path("deploy/from_torch.py")
    }


def python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_importing_starts_no_thread():
    assert python("import os, reidsdk; print(len(os.listdir('/proc/self/task')))") == ["1"]


def test_the_public_api_loads_nothing_of_training():
    loaded = python("from reidsdk import *; import sys; Embedder(); print(*sys.modules)")
    assert "onnxruntime" in loaded
    assert not {"torch", "timm", "onnx", "onnxscript", "safetensors", "ray"} & set(loaded)
