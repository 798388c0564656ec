"""Files that a release wrote must open, whole, in every later one. Never write these again."""

from pathlib import Path

import numpy as np
import pytest
import torch

from reidsdk import Embedder
from reidsdk.training import Checkpoint
from reidsdk.training.checkpoint import fingerprint

HERE = Path(__file__).parent
FINGERPRINT = "188287a3fbc96d0783fed0a9f2fb8746"
CROPS = (np.arange(2 * 64 * 32 * 3) * 7 % 251).astype(np.uint8).reshape(2, 64, 32, 3)
CROPS[1, :32] //= 4
FIRST_VALUES = [
    [-0.23265, 0.15537, -0.25967, 0.28241, -0.37082],
    [0.15137, 0.66001, 0.34588, 0.22206, -0.26395],
]


def test_a_model_of_format_1_gives_its_vectors_and_card():
    embedder = Embedder(HERE / "model-1.onnx")
    np.testing.assert_allclose(
        embedder.embed_crops(CROPS, color="rgb")[:, :5], FIRST_VALUES, atol=1e-4
    )
    assert embedder.card.fingerprint == FINGERPRINT
    assert embedder.card.mahalanobis.shape == (12, 8)


@pytest.mark.parametrize("name", ["checkpoint-1.safetensors", "model-1.onnx"])
def test_a_network_of_format_1_can_be_trained_on(name):
    network = Checkpoint.load(HERE / name).network
    with torch.no_grad():
        np.testing.assert_allclose(network(torch.tensor(CROPS))[:, :5], FIRST_VALUES, atol=1e-4)
    assert fingerprint(network) == FINGERPRINT
