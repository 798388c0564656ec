import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def published():
    """The folder that holds Intel's two models, as published."""
    if not (folder := os.environ.get("REIDSDK_TEST_MODELS")):
        pytest.skip("REIDSDK_TEST_MODELS does not name a folder with Intel's models")
    return Path(folder)
