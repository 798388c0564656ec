import shutil
from pathlib import Path

import numpy as np
import pytest

from reidsdk import Embedder, ModelCard
from reidsdk.embedding.vectors import load_vectors
from reidsdk.errors import InputError
from reidsdk.evaluation.vectors import embed_paths
from reidsdk.folders import find_images
from tiny_model import tiny_model


def test_numpy_reads_the_embedders_own_vectors(run):
    assert run("embed queries gallery queries -m small.onnx --json").json()["vectors"] == 60
    paths = find_images("queries") + find_images("gallery")
    with np.load("vectors.npz") as saved:
        assert saved["paths"].tolist() == [str(path.absolute()) for path in paths]
        np.testing.assert_allclose(saved["vectors"], Embedder("small.onnx").embed(paths), atol=1e-6)
    assert Path("vectors.npz").stat().st_mode & 0o077 == 0


def test_bad_files_are_listed_and_the_rest_is_kept(run):
    Path("gallery/cut.jpg").write_bytes(find_images("gallery")[0].read_bytes()[:900])
    Path("gallery/text.png").write_text("not a picture")
    result = run("embed gallery absent.jpg -m small.onnx --json")
    bad = ["gallery/cut.jpg", "gallery/text.png", "absent.jpg"]
    assert (result.status, list(result.json()["unreadable"])) == (3, bad)
    assert all(f"unreadable: {name}" in result.err for name in bad)
    assert len(load_vectors("vectors.npz", Embedder("small.onnx").card).paths) == 50


def test_a_run_with_nothing_to_write_keeps_the_earlier_file(run):
    Path("vectors.npz").write_text("earlier")
    assert "absent.jpg: No such file" in run("embed absent.jpg -m small.onnx").error()
    assert "must end in .npz" in run("embed gallery -m small.onnx -o small.onnx").error()
    assert "absent.onnx" in run("embed gallery -m absent.onnx").error()
    assert Path("vectors.npz").read_text() == "earlier"


def test_saved_vectors_serve_only_unchanged_pictures(run):
    run("embed gallery -m small.onnx")
    paths = find_images("gallery") + find_images("queries")[:2]
    shutil.copy(paths[-1], paths[7])
    embedder, totals = Embedder("small.onnx"), set()
    found = embed_paths(embedder, paths, saved="vectors.npz", progress=lambda _, n: totals.add(n))
    assert (totals, found.paths) == ({3}, paths)
    np.testing.assert_allclose(found.vectors, embedder.embed(paths), atol=1e-6)


@pytest.mark.parametrize("other", [{"seed": 1}, {"precision": "int8"}])
def test_another_models_vectors_are_refused(run, other):
    run("embed queries -m small.onnx")
    tiny_model(Path("other.onnx"), **other)
    assert "made by the model" in run("search queries vectors.npz -m other.onnx").error()


def test_a_file_of_format_1_still_opens():
    card = ModelCard("old", "0123abcd", 32, 16, 2)
    found = load_vectors(Path(__file__).with_name("vectors-v1.npz"), card)
    assert found.paths == [Path("/site/a.jpg"), Path("/site/é.jpg")]
    np.testing.assert_allclose(found.vectors, [[1, 0], [0.6, 0.8]])


def test_damaged_foreign_and_newer_files_are_refused(run):
    run("embed queries -m small.onnx")
    whole, card = Path("vectors.npz").read_bytes(), Embedder("small.onnx").card
    flipped = whole[:-900] + bytes([whole[-900] ^ 1]) + whole[-899:]
    for content in [b"", whole[:-40], flipped]:
        Path("bad.npz").write_bytes(content)
        with pytest.raises(InputError, match=r"bad\.npz: damaged"):
            load_vectors("bad.npz", card)
    np.savez("foreign.npz", features=np.eye(3))
    np.savez("newer.npz", format_version=2)
    assert "not written by" in run("search queries foreign.npz -m small.onnx").error()
    assert "upgrade reidsdk" in run("search queries newer.npz -m small.onnx").error()
