import copy
import csv

import pytest
import torch

from reidsdk.training import DualPyramidNetwork, step, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")


@pytest.mark.parametrize("pooling", ["average", "both"])
def test_gradients_equal_the_cpus(tiny, pooling):
    torch.manual_seed(0)
    shape = tiny.changed([f"pooling={pooling}", "dropout=0", "height=128", "width=64"]).architecture
    host = DualPyramidNetwork(shape).double()
    device = copy.deepcopy(host).to("cuda", memory_format=torch.channels_last)
    pixels = 255 * torch.rand(4, 128, 64, 3, dtype=torch.float64).permute(0, 3, 1, 2)
    direction = torch.randn(4, host.dimension, dtype=torch.float64)
    host.features(pixels).backward(direction)
    device.features(pixels.cuda()).backward(direction.cuda())
    for ours, wanted in zip(device.parameters(), host.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), wanted.grad, rtol=1e-5, atol=1e-6)


def test_the_cuda_graph_and_resuming_change_nothing(people, tiny, run, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)

    def losses(folder, **options):
        options |= {"start": "scratch", "teacher": run, "settings": ["blend=0.25"]}
        while train(people, tmp_path / folder, tiny, device="cuda", **options).checkpoint is None:
            pass
        with (tmp_path / folder / "curves.csv").open() as file:
            return [float(row["loss"]) for row in csv.DictReader(file)]

    replayed, resumed = losses("replayed"), losses("resumed", time_limit=0)
    monkeypatch.setattr(step, "_STEPS_BEFORE_CAPTURE", 10**6)
    assert replayed == resumed == losses("eager")
    assert replayed[-1] < replayed[0]
