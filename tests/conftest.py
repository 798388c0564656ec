import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from reidsdk import _core
from reidsdk.errors import DeviceError

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture
def gpu():
    """The device "cuda", or a skip that says why there is none."""
    try:
        _core.cuda_devices()
    except DeviceError as error:
        pytest.skip(f"no GPU: {error}")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs a test on the CPU, and again on a GPU where there is one."""
    return request.getfixturevalue("gpu") if request.param == "cuda" else "cpu"


@pytest.fixture
def detector_files(tmp_path_factory, monkeypatch):
    """The folder of Intel's detector, which then needs no download; or a skip."""
    folder = Path(os.environ.get("REIDSDK_TEST_MODELS", "/nowhere"))
    if not (files := list(folder.glob("person-detection-retail-0013.*"))):
        pytest.skip("Intel's detector is not in $REIDSDK_TEST_MODELS")
    home = tmp_path_factory.getbasetemp() / "detector-home"
    home.mkdir(exist_ok=True)
    for file in files:
        shutil.copyfile(file, home / file.name)
    monkeypatch.setenv("REIDSDK_HOME", str(home))
    return folder
