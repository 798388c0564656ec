import json

import numpy as np
import pytest
from PIL import Image

from reidsdk import Embedder, evaluate
from reidsdk.cli import main
from reidsdk.deploy.adapt import adapt
from reidsdk.deploy.export import export
from reidsdk.embedding import find_images
from reidsdk.errors import DatasetError, InputError
from reidsdk.gallery.indexing import Naming

QUICK = ["epochs=2", "epoch_pictures=192", "reuse=10", "learning_rate=5e-3", "backbone_rate=1"]


def site(folder, seed, people=32):
    """Figures in bands of colour, each seen by two cameras whose backgrounds differ."""
    random = np.random.default_rng(seed)
    for person in range(people):
        look = random.integers(255, size=(4, 1, 3)).repeat(16, 0)
        for camera, wall in enumerate([(200, 60, 60), (40, 90, 220)]):
            (folder / str(camera)).mkdir(parents=True, exist_ok=True)
            for picture in range(3):
                pixels = np.full((64, 32, 3), wall) + random.normal(0, 9, (64, 32, 3))
                left = random.integers(5, 9)
                pixels[:, left : left + 18] = look + random.normal(0, 9, (64, 18, 3))
                image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
                image.save(folder / str(camera) / f"{person}-{picture}.png")
    return folder


def mean_ap(model, folder):
    paths = find_images(folder)
    vectors, people = Embedder(model).embed(paths), [path.name.split("-")[0] for path in paths]
    cameras = [path.parent.name for path in paths]
    labels = {"query_cameras": cameras, "gallery_cameras": cameras}
    return evaluate(vectors, vectors, query_ids=people, gallery_ids=people, **labels).mean_ap


@pytest.fixture(scope="module")
def model(run, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "old.onnx"
    export(run, path, metric=False)
    return path


def test_a_model_gains_on_other_people_of_the_same_cameras_and_resumes(model, tmp_path):
    folder, output = site(tmp_path / "site", 0), tmp_path / "new.onnx"
    options = {"start": model, "teacher": "market", "settings": QUICK, "device": "cpu"}
    assert adapt(folder, output, time_limit=0, **options).after is None and not output.exists()
    result = adapt(folder, output, **options)
    assert result.checkpoint and result.cameras == 2
    others = site(tmp_path / "others", 1)
    assert mean_ap(output, others) > mean_ap(model, others) + 0.1
    assert "site, model-labelled" in Embedder(output).card.training_data
    assert not Embedder(output).card.accuracy


def test_the_old_model_is_kept_when_there_is_no_gain(model, tmp_path, capsys):
    folder, output = site(tmp_path / "site", 0), tmp_path / "new.onnx"
    idle = ["--teacher", "market"]
    idle += ["--set", "epochs=1", "--set", "epoch_pictures=64", "--set", "learning_rate=1e-9"]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["adapt", str(folder), "-o", str(output), "--from", str(model), *idle, "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["finished"] and not result["adapted"]
    assert output.read_bytes() == model.read_bytes()


def test_what_cannot_be_adapted_or_checked_is_refused(model, tmp_path):
    folder, output = site(tmp_path / "site", 0, people=4), tmp_path / "new.onnx"
    with pytest.raises(DatasetError, match="needs about 20 people"):
        adapt(folder, output, start=model, naming=Naming(("camera",)))
    with pytest.raises(InputError, match="the model to start from"):
        adapt(folder, model, start=model)
    (tmp_path / "empty").mkdir()
    with pytest.raises(DatasetError, match="no readable pictures"):
        adapt(tmp_path / "empty", output, start=model)
    assert not output.exists()
