"""`reidsdk index` and `reidsdk threshold`."""

import json
import os
import shutil
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

from reidsdk import Embedder, Gallery
from reidsdk.cli import main
from reidsdk.datasets import SAMPLES
from reidsdk.errors import InputError
from reidsdk.gallery import store_threshold
from reidsdk.gallery.indexing import run as index_run
from reidsdk.models.card import Threshold
from reidsdk.models.engine_file import EngineHeader, Platform, read_engine, write_engine
from reidsdk.models.named import STARTER
from reidsdk.models.onnx_file import read_card
from tiny_model import tiny_model

MODEL = ("--model", "tiny.onnx", "--threads", "1")
INDEX = ("index", "crops", *MODEL)
SMALL = ("threshold", "crops", "--gallery-size", "1", "--rate", "0.6")


@pytest.fixture(autouse=True)
def crops(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_model(tmp_path / "tiny.onnx")
    return shutil.copytree(SAMPLES / "gallery", tmp_path.resolve() / "crops")


@pytest.fixture
def run(capsys):
    """Gives a command's JSON result, or its error message."""

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments), "--json"])
        if isinstance(stop.value.code, str):
            return stop.value.code
        assert stop.value.code == status
        return json.loads(capsys.readouterr().out)

    return run


def counts(result):
    return [result[name] for name in ("added", "updated", "unchanged", "removed", "entries")]


def entries():
    with Gallery("gallery.db") as gallery:
        return {entry.key: entry for entry in gallery.entries()}


def test_index_follows_the_folder(run, crops):
    assert counts(run(*INDEX)) == [50, 0, 0, 0, 50]
    assert counts(run(*INDEX)) == [0, 0, 50, 0, 50]
    first, second, *_, last = sorted(crops.rglob("*.jpg"))
    shutil.copy(last, first)
    second.unlink()
    Image.new("RGB", (16, 32), "red").save(crops / "new.JPG")
    assert counts(run(*INDEX, "--keep-missing")) == [1, 1, 48, 0, 51]
    assert counts(run(*INDEX)) == [0, 0, 50, 1, 50]
    with Gallery("gallery.db") as gallery, Embedder("tiny.onnx", threads=1) as embedder:
        paths = [entry.key for entry in gallery.entries()]
        np.testing.assert_allclose(gallery.vectors(), embedder.embed(paths), atol=1e-5)
        assert gallery.entries(last)[0].time == last.stat().st_mtime


def test_index_leaves_other_entries_alone_and_an_empty_folder_erases_nothing(run, crops):
    shutil.copytree(crops / "person-01", "crops-2")
    run("index", "crops-2", *MODEL)
    with Gallery("gallery.db") as gallery:
        gallery.add(crops / "mine.jpg", np.ones(24))
    assert counts(run(*INDEX)) == [50, 0, 0, 0, 56]
    shutil.rmtree(crops)
    assert "no such folder" in run(*INDEX)
    crops.mkdir()
    assert "holds no pictures" in run(*INDEX)
    assert len(entries()) == 56


def test_index_goes_on_from_where_it_was_stopped(run, monkeypatch):
    embed = Embedder.embed_files

    def stopping(embedder, paths, progress):
        yield from embed(embedder, paths[:20])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Embedder, "embed_files", stopping)
        patch.setattr(index_run, "_COMMIT_SECONDS", 0)
        main(INDEX)
    assert counts(run(*INDEX)) == [30, 0, 20, 0, 50]


def test_index_lists_a_bad_file_and_does_the_rest(run, crops):
    (crops / "broken.jpg").write_text("not a picture")
    result = run(*INDEX, status=3)
    assert counts(result) == [50, 0, 0, 0, 50]
    assert list(result["unreadable"]) == [str(crops / "broken.jpg")]


def test_labels_come_from_the_path_and_stay_until_given_again(run, crops):
    key = str(crops / "person-01" / "frame-224.jpg")
    run(*INDEX, "--subfolders", "person", "--camera", "007")
    assert counts(run(*INDEX, "--pattern", r"(?P<track>\d+)/frame-(?P<time>\d+)"))[:2] == [0, 50]
    assert counts(run(*INDEX))[:2] == [0, 0]
    assert entries()[key][1:5] == ("person-01", "007", 224.0, "01")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--subfolders", "people"], "name each level"),
        (["--subfolders", "camera/track"], "frame-224.jpg: it is not in camera/track folders"),
        (["--subfolders", "camera", "--camera", "1"], "camera is given in two ways"),
        (["--pattern", "("], "not valid"),
        (["--pattern", r"(\d+)"], "must name its groups"),
        (["--pattern", r"_c(?P<camera>\d)"], "frame-224.jpg: it does not match"),
        (["--pattern", "(?P<time>frame)"], "frame-224.jpg: could not convert"),
    ],
)
def test_index_names_what_is_wrong_with_its_labels(run, options, message):
    assert message in run(*INDEX, *options)


def test_index_refuses_another_models_gallery(run, tmp_path):
    run(*INDEX)
    tiny_model(tmp_path / "tiny.onnx", seed=1)
    assert "cannot be compared" in run(*INDEX)


def test_threshold_goes_into_the_card_and_galleries_still_open(run):
    run(*INDEX)
    first = run(*SMALL, *MODEL)
    assert run(*SMALL, *MODEL) == first
    second = run(*SMALL, *MODEL, "--rate", "0.7")
    third = run(*SMALL, *MODEL, "--rate", "0.7", "--pooled")
    assert (second["pooled"], third["pooled"]) == (False, True)
    assert second["similarity"] < first["similarity"]
    for stored, result in zip(
        read_card("tiny.onnx").thresholds, (first, second, third), strict=True
    ):
        assert asdict(stored).items() <= result.items()
    assert counts(run(*INDEX))[2] == 50
    with Image.open("threshold.png") as plot:
        red, _, blue = np.asarray(plot, int)[150:].transpose(2, 0, 1)
    strangers, known = (np.nonzero(side > 60)[1].mean() for side in (red - blue, blue - red))
    assert strangers < known


def test_threshold_refuses_a_rate_that_the_sample_cannot_support(run):
    assert "50 crops of 10 people are too few" in run("threshold", "crops", *MODEL)
    assert read_card("tiny.onnx").thresholds == ()


def test_threshold_never_changes_the_packaged_starter(run):
    before = STARTER.read_bytes()
    assert run(*SMALL, "--threads", "1")["model"] == "starter.onnx"
    assert read_card("starter.onnx").thresholds[0].gallery_size == 1
    assert "--model starter.onnx" in run(*SMALL)
    assert "installed package" in run(*SMALL, "--output", STARTER)
    assert STARTER.read_bytes() == before


def test_threshold_overwrites_no_other_file(run, tmp_path):
    run(*INDEX)
    tiny_model(tmp_path / "other.onnx", seed=1)
    for name in ("gallery.db", "other.onnx"):
        before = (tmp_path / name).read_bytes()
        assert "another --output" in run(*SMALL, *MODEL, "--output", name)
        assert (tmp_path / name).read_bytes() == before


def test_an_engine_takes_a_threshold_too():
    threshold = Threshold(0.7, 0.01, 100, 0.9)
    platform = Platform("tensorrt", "10.3", os.name, None, None)
    write_engine("a.engine", EngineHeader(read_card("tiny.onnx"), platform, 8, "a.onnx"), b"plan")
    store_threshold("a.engine", threshold)
    header, plan = read_engine("a.engine")
    assert (header.card.thresholds, plan) == ((threshold,), b"plan")
    with pytest.raises(InputError, match="another --output"):
        store_threshold("tiny.onnx", threshold, "a.engine")
