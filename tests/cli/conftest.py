import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from reidsdk.cli import main
from reidsdk.datasets import SAMPLES
from tiny_model import tiny_model


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def error(self):
        """The one line that a refused run prints."""
        assert (self.status, self.out, len(self.err.splitlines())) == (1, "", 1), self
        return self.err


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model") / "small.onnx")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, small_model):
    """Runs a command in a folder that holds `queries/`, `gallery/` and `small.onnx`."""
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "site"))
    shutil.copy(small_model, Path("small.onnx"))

    def run(line, *more):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *map(str, more)])
        out, err = capsys.readouterr()
        if isinstance(stop.value.code, str):
            return Outcome(1, out, err + stop.value.code)
        return Outcome(stop.value.code or 0, out, err)

    return run
