import numpy as np
import pytest
import torch

from reidsdk import Embedder
from reidsdk.deploy.export import export
from reidsdk.embedding.images import load_crops
from reidsdk.folders import find_images
from reidsdk.training import PRESETS, Checkpoint, DualPyramidNetwork
from reidsdk.training.objective import Objective
from reidsdk.training.pictures import Batch
from reidsdk.training.processes import Processes
from reidsdk.training.step import Step, learning_rate


@pytest.mark.parametrize("name", PRESETS)
def test_takes_a_step_exports_and_matches_pytorch(name, people, tmp_path):
    """Crops are small to save time, and so are the paper preset's variants: in their widths, and in
    their backbone if it is the one that "paper" tests.
    """
    narrow = ["channels=16", "head_width=8"] if name.startswith("paper-") else []
    if narrow and PRESETS[name].architecture.backbone == PRESETS["paper"].architecture.backbone:
        narrow.append("backbone=test_resnet")
    preset = PRESETS[name].changed(["height=128", "width=32", *narrow])
    paths = find_images(people)
    crops = torch.from_numpy(load_crops(paths[3:7], 128, 32))
    torch.manual_seed(0)
    network = DualPyramidNetwork(preset.architecture)
    for layer in network.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.momentum = 0.9  # after one step, evaluation then sees sensible statistics
    before = {key: weight.clone() for key, weight in network.named_parameters()}

    step = Step(Objective(network, preset.recipe, 2), Processes(torch.device("cpu")), False)
    nothing = torch.empty(4, 0)
    assert step(Batch(crops, torch.tensor([0, 0, 1, 1]), nothing, nothing), 1e-4).isfinite().all()
    assert all(weight.grad is not None for weight in network.parameters())
    moved = [not torch.equal(weight, before[key]) for key, weight in network.named_parameters()]
    assert moved[0] and moved[-1]

    export(Checkpoint(network), tmp_path / "model.onnx", metric=False)
    others = load_crops(paths[-3:], 128, 32)
    with torch.no_grad():
        wanted = network.eval()(torch.from_numpy(others)).numpy()
    vectors = Embedder(tmp_path / "model.onnx", threads=1).embed_crops(others, color="rgb")
    np.testing.assert_allclose(vectors, wanted, atol=1e-4)
    assert np.ptp(wanted, axis=0).max() > 1e-3
    (tmp_path / "model.onnx").unlink()


def test_the_published_schedule_falls_tenfold_every_30_epochs():
    recipe = PRESETS["paper-as-published"].recipe
    rates = [learning_rate(recipe, epoch) for epoch in (0, 29.9, 30, 59.9, 60, 79.9)]
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4, 1e-4, 1e-5, 1e-5])


def test_the_cosine_schedule_rises_to_the_rate_and_falls_to_nothing():
    recipe = PRESETS["paper"].recipe
    rates = np.array([learning_rate(recipe, each) for each in np.linspace(0, recipe.epochs, 101)])
    assert (np.diff(rates[:11]) > 0).all() and (np.diff(rates[10:]) < 0).all()
    assert rates[[10, 100]] == pytest.approx([recipe.learning_rate, 0])
