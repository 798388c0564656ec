"""A score or threshold that cannot be trusted is refused, and never stored."""

import shutil
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from reidsdk.calibration.trained import remember_pictures
from reidsdk.datasets import hold_out, read_dataset
from reidsdk.embedding.model_file import read_card, write_card
from reidsdk.errors import InputError
from reidsdk.evaluation.scoring import too_few_people
from reidsdk.gallery import store_threshold
from reidsdk.models.card import Threshold

THRESHOLD = "threshold -m small.onnx --gallery-size 1 --rate 0.6 --json"
EVALUATE = "evaluate -m small.onnx --json"
GOOD = Threshold(0.7, 0.01, 100, 0.9)


def draw(folder, people, *, seed=0, noise=30):
    """Four pictures of each person, who is a grid of colours."""
    random = np.random.default_rng(seed)
    for person in people:
        look = random.uniform(0, 255, (8, 4, 3))
        Path(folder, f"p{person}").mkdir(parents=True)
        for number in range(4):
            pixels = np.clip(look + random.normal(0, noise, look.shape), 0, 255).astype(np.uint8)
            Image.fromarray(pixels).resize((16, 32)).save(f"{folder}/p{person}/{number}.png")


def train_on(folder, pattern="*/*.png"):
    pictures = remember_pictures(Path(folder).glob(pattern))
    write_card("small.onnx", replace(read_card("small.onnx"), trained_on=pictures))


def stores_nothing(run, line):
    before = Path("small.onnx").read_bytes()
    message = run(line).error()
    assert Path("small.onnx").read_bytes() == before
    return message


@pytest.mark.parametrize("command", [THRESHOLD, EVALUATE])
def test_training_people_are_refused_or_left_out(run, command):
    draw("seen", range(12))
    train_on("seen", "*/0.png")
    Path("seen").rename("mixed")
    assert "trained on 12 of these 12 people" in stores_nothing(run, f"{command} mixed")
    for folder in ("mixed", "new"):
        draw(folder, range(12, 24), seed=1)
    mixed, new = (run(f"{command} {folder}").json() for folder in ("mixed", "new"))
    assert (mixed["trained_people"], new["trained_people"]) == (12, 0)
    assert mixed | {"trained_people": 0, "dataset": ""} == new | {"dataset": ""}


def test_a_test_person_is_known_by_their_pictures_in_the_training_split(run):
    draw("people", range(12))
    train_on("people", "p[01]/0.png")
    splits = ["train", "query", "gallery", "gallery"]
    rows = [f"people/p{p}/{n}.png,{p},{split}" for p in range(12) for n, split in enumerate(splits)]
    Path("site.csv").write_text("\n".join(["path,person,split", *rows]))
    result = run(f"{EVALUATE} site.csv --report report.html").json()
    assert (result["trained_people"], result["queries"]) == (2, 10)
    assert "trained on them: 2." in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("command", [THRESHOLD, EVALUATE])
def test_three_people_are_too_few(run, command):
    draw("few", range(3))
    assert "3 people are too few" in stores_nothing(run, f"{command} few")


def test_too_few_are_held_out_of_thirty(run):
    draw("people", range(30))
    crops = read_dataset("people").train
    assert "3 people are too few" in too_few_people(hold_out(crops, 0.1))
    assert too_few_people(hold_out(crops, 20)) is None


def test_labels_that_mean_nothing_get_no_threshold_even_with_copies(run):
    draw("noise", range(30), noise=1e4)
    for path in list(Path("noise").glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    assert "does not tell these 30 people apart" in stores_nothing(run, f"{THRESHOLD} noise")
    assert not Path("threshold.png").exists()


def test_a_copy_of_a_query_is_not_its_match(run):
    before = run(f"{EVALUATE} .").json()["results"]
    shutil.copytree("queries", "gallery", dirs_exist_ok=True)
    after = run(f"{EVALUATE} .").json()["results"]
    assert after[0]["cmc"][0] <= before[0]["cmc"][0] < 1


@pytest.mark.parametrize(
    "threshold",
    [0.7, replace(GOOD, true_match_rate=0.012), replace(GOOD, similarity=float("nan"))],
)
def test_a_useless_threshold_is_not_stored(run, threshold):
    with pytest.raises(InputError, match="threshold"):
        store_threshold("small.onnx", threshold)
    assert read_card("small.onnx").thresholds == ()


def test_one_sites_threshold_does_not_go_into_a_downloaded_model(run, monkeypatch, tmp_path):
    monkeypatch.setenv("REIDSDK_HOME", str(tmp_path))
    shared = shutil.copy("small.onnx", tmp_path / "intel-0277.onnx")
    assert store_threshold("intel-0277", GOOD) == Path("intel-0277.onnx")
    assert (read_card("intel-0277.onnx").thresholds, read_card(shared).thresholds) == ((GOOD,), ())


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644, 0o444])
def test_storing_keeps_links_and_modes(run, mode):
    Path("small.onnx").chmod(mode)
    Path("link.onnx").symlink_to("small.onnx")
    store_threshold("link.onnx", GOOD)
    assert Path("link.onnx").is_symlink() and read_card("small.onnx").thresholds == (GOOD,)
    write_card("link.onnx", read_card("link.onnx"))
    assert Path("link.onnx").is_symlink()
    assert stat.S_IMODE(Path("small.onnx").stat().st_mode) == mode
    copy = store_threshold("link.onnx", GOOD, "copy.onnx")
    assert copy.stat().st_mode & stat.S_IROTH <= mode & stat.S_IROTH
