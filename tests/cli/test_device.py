"""With `--device cuda`, each command that ranks does so on that GPU."""

import gc

import pytest

import stand_in_driver
import stand_in_onnxruntime
from reidsdk import _core


@pytest.mark.parametrize(
    "line",
    [
        "search queries/person-01 gallery",
        "evaluate .",
        "threshold gallery --gallery-size 5 --rate 0.9 -o fitted.onnx",
        "people gallery",
    ],
)
def test_ranking_follows_the_device(run, monkeypatch, line):
    stand_in_onnxruntime.install(monkeypatch, stand_in_driver.install(monkeypatch))
    asked, real = [], _core.Index

    class Index:
        def __init__(self, dimension, euclidean, gpu, threads):
            self.gpu, self.real = gpu, real(dimension, euclidean, -1, threads)

        def __getattr__(self, name):
            if name in ("search", "distances", "scores"):
                asked.append(self.gpu)
            return getattr(self.real, name)

    monkeypatch.setattr(_core, "cuda_devices", lambda: ["Alpha", "Beta"])
    monkeypatch.setattr(_core, "Index", Index)
    assert run(line, "-m", "small.onnx", "--device", "cuda:1").status == 0
    assert set(asked) == {1}
    gc.collect()
