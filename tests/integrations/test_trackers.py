import numpy as np
import pytest

from reidsdk import Embedder
from reidsdk.errors import InputError
from reidsdk.integrations.trackers import TrackerModel
from tiny_model import tiny_model


def test_every_box_gets_a_unit_vector_and_an_empty_one_resembles_nobody(tmp_path):
    embedder = Embedder(tiny_model(tmp_path / "m.onnx", dimension=512), threads=1)
    model = TrackerModel(embedder)
    frame = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
    boxes = np.array([[10, 20, 40, 80], [200, 0, 230, 60], [5, 5, 5, 50]], np.float32)

    features = model.get_features(boxes, frame)
    np.testing.assert_array_equal(
        features[:1], embedder.embed(frame[20:80, 10:40, ::-1], color="rgb")
    )
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), 1, atol=1e-6)
    assert np.abs(features @ features.T - np.eye(3)).max() < 0.2
    np.testing.assert_array_equal(model.get_features(boxes, frame), features)
    assert model.get_features(np.empty((0, 4)), frame).shape == (0, 512)


def test_fractional_boxes_get_no_random_vectors(tmp_path):
    model = TrackerModel(Embedder(tiny_model(tmp_path / "m.onnx"), threads=1))
    with pytest.raises(InputError, match="fractions"):
        model.get_features([[0.1, 0.2, 0.3, 1.01]], np.zeros((90, 120, 3), np.uint8))
