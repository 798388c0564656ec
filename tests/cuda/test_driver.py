"""Arrays on a GPU that is not the current one, on the stand-in driver."""

from contextlib import contextmanager

import numpy as np
import pytest

import stand_in_driver
from reidsdk import Index
from reidsdk.driver import on_its_gpu
from reidsdk.ranking.arrays import as_vectors

VECTORS = np.eye(4, dtype=np.float32)


@pytest.fixture
def driver(monkeypatch):
    return stand_in_driver.install(monkeypatch)


def test_vectors_on_another_gpu_are_exported_and_the_hosts_stays_current(driver):
    driver.select(0)
    resident = stand_in_driver.Resident(driver, VECTORS, 1)
    with pytest.raises(BufferError):
        resident.__dlpack__(stream=1)
    rows = as_vectors(resident, "vectors")
    assert "dltensor" in repr(rows.__dlpack__(stream=1)) and rows.shape == (4, 4)
    assert (driver.contexts, driver.retained) == ([0], [0, 0])


def test_pytorchs_own_note_of_the_current_gpu_is_set_too(monkeypatch):
    """After work on cuda:1 alone, PyTorch holds cuda:0 current without telling the driver."""
    torch, noted = pytest.importorskip("torch"), [0]
    driver = stand_in_driver.install(monkeypatch)  # after PyTorch has imported the real bindings

    @contextmanager
    def device(gpu):
        noted.append(gpu)
        yield
        noted.pop()

    class Tensor(torch.Tensor):
        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self, **options):
            return noted[-1], driver.selected()

    monkeypatch.setattr(torch.cuda, "device", device)
    assert on_its_gpu(Tensor(4)).__dlpack__(stream=1) == (1, 1)
    assert noted == [0] and not driver.contexts


def test_a_tensor_on_the_second_real_gpu(gpu):
    torch = pytest.importorskip("torch")
    if torch.cuda.device_count() < 2:
        pytest.skip("PyTorch sees fewer than two GPUs")
    rows = torch.tensor(VECTORS, device="cuda:1")
    assert Index(rows, device="cuda:1").search(rows, k=1).indices.ravel().tolist() == [0, 1, 2, 3]
    assert torch.cuda.current_device() == 0
