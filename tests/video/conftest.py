import pytest

from reidsdk import Embedder


@pytest.fixture(scope="session")
def embedder():
    return Embedder(threads=2)
