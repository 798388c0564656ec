"""Every name of the stand-ins, and so every name that reidsdk uses, is in NVIDIA's own bindings.

TensorRT's libraries are huge, but its bindings import over empty ones. REIDSDK_TENSORRT_BINDINGS
names a folder that holds them as `10` and `11`; the Makefile installs them.
"""

import enum
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import stand_in_tensorrt
from stand_in_driver import CUresult, Driver

SYMBOLS = """createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL
createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry
getNvOnnxParserVersion getPluginRegistry initLibNvInferPlugins"""

LOOK_UP = """
import functools, importlib, json, sys
trt = importlib.import_module(sys.argv[1])
found = {"version": trt.__version__}
for name in sys.argv[2:]:
    try:
        found[name] = functools.reduce(getattr, name.split("."), trt).__doc__ or ""
    except AttributeError:
        pass
print(json.dumps(found))
"""


def names_of(owner, prefix=""):
    """Each public dotted name, with its number of arguments if it is a method."""
    members = owner.__members__ if isinstance(owner, enum.EnumType) else vars(owner)
    for name, value in members.items():
        if not name.startswith("_"):
            method = inspect.isfunction(value)
            yield prefix + name, len(inspect.signature(value).parameters) if method else None
            if isinstance(value, type):
                yield from names_of(value, f"{prefix}{name}.")


def takes(docstring, count):
    """Whether one of the signatures in a pybind11 docstring accepts `count` arguments."""
    signatures = [line.split(") ->")[0] for line in docstring.splitlines() if "(self: " in line]
    return any(s.count(": ") - s.count(" = ") <= count <= s.count(": ") for s in signatures)


def check(package, environment, leave_out):
    trt = stand_in_tensorrt.module(SimpleNamespace(driver=None), "tensorrt", "")
    used = {name: count for name, count in names_of(trt) if leave_out.isdisjoint(name.split("."))}
    assert used["IExecutionContext.execute_async_v3"] == 2
    command = [sys.executable, "-c", LOOK_UP, package, *used, "Builder.no_such_name"]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert [name for name in [*used, "Builder.no_such_name"] if name not in found] == [
        "Builder.no_such_name"
    ]
    assert [name for name, count in used.items() if count and not takes(found[name], count)] == []
    return found["version"]


@pytest.mark.parametrize("major", ["10", "11"])
def test_names_are_in_tensorrt(major, tmp_path):
    if not (folder := os.environ.get("REIDSDK_TENSORRT_BINDINGS")):
        pytest.skip("REIDSDK_TENSORRT_BINDINGS does not name TensorRT's bindings")
    source = "".join(f"void {symbol}(void) {{}}\n" for symbol in SYMBOLS.split())
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        output = tmp_path / f"lib{library}.so.{major}"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", output]
        subprocess.run(command, input=source, text=True, check=True)
    environment = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(Path(folder, major))}
    version = check("tensorrt_bindings", environment, stand_in_tensorrt.RTX_ONLY)
    assert version.startswith(f"{major}.")


def test_names_are_in_tensorrt_rtx():
    pytest.importorskip("tensorrt_rtx")
    check("tensorrt_rtx", {}, set())


def test_names_are_in_the_cuda_bindings():
    real = pytest.importorskip("cuda.bindings.driver")
    assert all(getattr(real.CUresult, status.name) == status for status in CUresult)
    for name, value in vars(Driver).items():
        if name.startswith("CU"):
            assert set(vars(value)) <= set(getattr(real, name).__members__)
        elif name.startswith("cu"):
            signature = getattr(real, name).__doc__.splitlines()[0]
            count = 0 if "()" in signature else signature.count(",") + 1
            assert count == len(inspect.signature(value).parameters) - 1, signature
