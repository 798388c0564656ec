"""Ray asks cloud metadata services about its machine, so these tests run only with no network."""

import os

import psutil
import pytest


@pytest.fixture(scope="session", autouse=True)
def loopback_only():
    up = sorted(name for name, link in psutil.net_if_stats().items() if link.isup)
    if up != ["lo"]:
        pytest.fail(f"the network has {up}, not loopback alone; use `make test-scale`", False)
    os.environ.pop("RAY_ADDRESS", None)
