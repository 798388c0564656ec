import pytest
import torch

from reidsdk.datasets import SAMPLES
from reidsdk.training import Architecture, Preset, Recipe, train


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """The networks here are so small that threads only wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def people():
    """Five real crops of each of ten people, a folder each."""
    return SAMPLES / "gallery"


@pytest.fixture(scope="session")
def tiny():
    shape = Architecture("test_resnet", height=64, width=32, channels=8, levels=3, head_width=8)
    return Preset(shape, Recipe(epochs=3, batch_size=20, learning_rate=5e-3, backbone_rate=1))


@pytest.fixture(scope="session")
def run(people, tiny, tmp_path_factory):
    """The folder of a finished run. Tests only read it."""
    folder = tmp_path_factory.mktemp("run")
    train(people, folder, tiny, settings=["epochs=25"], start="scratch", device="cpu")
    return folder


@pytest.fixture
def go(people, tiny, tmp_path):
    def go(folder="run", *settings, data=people, preset=tiny, **options):
        options = {"start": "scratch", "device": "cpu"} | options
        return train(data, tmp_path / folder, preset, settings=settings, **options).checkpoint

    return go
