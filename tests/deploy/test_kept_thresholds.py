"""Writing over a model or an engine keeps its thresholds if, and only if, the weights stay."""

import pytest

import stand_in_tensorrt
from reidsdk.calibration.cards import store_threshold
from reidsdk.datasets import SAMPLES
from reidsdk.deploy.engine import build_engine
from reidsdk.deploy.export import export
from reidsdk.deploy.precision import convert
from reidsdk.embedding.model_file import read_card
from reidsdk.models.card import Threshold
from tiny_model import tiny_model

INT8 = {"precision": "int8", "target": "cpu", "crops": SAMPLES, "max_loss": 1}
SHIPPED = (Threshold(0.5, 0.01, 10, 0.9), Threshold(0.6, 0.01, 100, 0.8))
FITTED = Threshold(0.7, 0.01, 10, 0.9)


@pytest.mark.parametrize(
    ("write", "name", "options"),
    [
        (export, "out.onnx", {}),
        (export, "out.onnx", {"precision": "fp16"}),
        (export, "out.onnx", INT8),
        (convert, "out.onnx", INT8),
        (build_engine, "out.engine", {}),
    ],
)
def test_thresholds_follow_the_weights(monkeypatch, tmp_path, write, name, options):
    stand_in_tensorrt.install(monkeypatch)
    source, output = tiny_model(tmp_path / "a.onnx", thresholds=SHIPPED), tmp_path / name
    write(source, output, **options)
    store_threshold(output, FITTED)
    write(source, output, **options)
    assert read_card(output).thresholds == (FITTED, SHIPPED[1])
    write(tiny_model(source, seed=1), output, **options)
    assert read_card(output).thresholds == ()
