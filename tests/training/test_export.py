import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file

from reidsdk import Embedder, Mahalanobis
from reidsdk.calibration.cards import store_threshold
from reidsdk.cli import main
from reidsdk.deploy import from_torch as exporting
from reidsdk.deploy.export import export
from reidsdk.errors import DatasetError, ModelError
from reidsdk.folders import find_images
from reidsdk.models.card import Threshold
from reidsdk.models.onnx_file import read_card
from reidsdk.training import Checkpoint, checkpoint
from reidsdk.training.checkpoint import weights_of


@pytest.fixture(scope="module")
def model(run, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "site.onnx"
    export(run, path, device="cpu")
    return path


def test_the_card_holds_the_metric_of_the_training_pictures(model, people):
    embedder, paths = Embedder(model), find_images(people)
    card = embedder.card
    assert (card.name, card.height, card.width, card.dimension) == ("site", 64, 32, 56)
    wanted = Mahalanobis.fit(embedder.embed(paths), [path.parent.name for path in paths]).matrix
    np.testing.assert_allclose(Mahalanobis(card.mahalanobis).matrix, wanted, atol=1e-3)


def test_the_graph_suits_tensorrt_and_names_no_local_path(model, people):
    graph = onnx.load(model).graph
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in graph.node if "crops" in node.input] == ["Cast"]
    assert [each.type.tensor_type.shape.dim[0].dim_param for each in graph.input] == ["batch"]
    for folder in (people.parent, torch.__path__[0]):
        assert str(folder).encode() not in model.read_bytes()


def test_an_exported_model_gives_its_weights_back(model, run):
    wanted, found = (weights_of(Checkpoint.load(each).network) for each in (run, model))
    assert all(torch.equal(found[name], wanted[name]) for name in wanted)


def test_exporting_the_same_weights_again_keeps_the_thresholds(run, model, tmp_path):
    first, second = shutil.copy(model, tmp_path / "a.onnx"), tmp_path / "b.onnx"
    store_threshold(first, fitted := Threshold(0.7, 0.01, 10, 0.9))
    export(run, first, metric=False)
    export(first, second, metric=False, compact=True)
    assert read_card(first).thresholds == read_card(second).thresholds == (fitted,)


def test_compact_halves_the_file_and_keeps_the_fingerprint(model, run, people, tmp_path):
    small = tmp_path / "small.onnx"
    card = export(run, small, metric=False, compact=True).card
    assert small.stat().st_size < 0.6 * model.stat().st_size
    assert card.fingerprint == read_card(model).fingerprint
    paths = find_images(people)
    np.testing.assert_allclose(
        Embedder(small).embed(paths), Embedder(model).embed(paths), atol=5e-3
    )

    other = Checkpoint.load(small)
    assert checkpoint.fingerprint(other.network) == card.fingerprint
    other.network.heads.weight.data[0, 0, 0] += 0.01
    assert checkpoint.fingerprint(other.network) != card.fingerprint


@pytest.mark.parametrize("nearly_collapsed", [False, True])
def test_a_graph_that_differs_is_refused(run, tmp_path, monkeypatch, nearly_collapsed):
    """With nearly equal vectors every cosine passes, and only the rankings tell."""
    ours, wrong = Checkpoint.load(run), Checkpoint.load(run).network
    wrong.heads.weight.data.normal_(generator=torch.Generator().manual_seed(0))
    if nearly_collapsed:
        wrong.heads.norm.weight.data.zero_()
        ours.network.heads.norm.weight.data.fill_(4e-3)
        for network in (wrong, ours.network):
            network.heads.norm.bias.data.fill_(1)
    graph = exporting._graph
    monkeypatch.setattr(exporting, "_graph", lambda _: graph(wrong))
    (tmp_path / "model.onnx").write_text("the earlier model")
    cosine = r"cosine is 0\.9999\d+ on average and 0\.9999" if nearly_collapsed else ""
    with pytest.raises(ModelError, match=f"differs from PyTorch.*{cosine}"):
        export(ours, tmp_path / "model.onnx", metric=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the earlier model"]


def test_a_collapsed_network_is_refused(run, tmp_path):
    collapsed = Checkpoint.load(run)
    collapsed.network.heads.norm.weight.data.zero_()
    with pytest.raises(ModelError, match="every crop the same vector"):
        export(collapsed, tmp_path / "model.onnx", metric=False)


def test_data_that_has_moved_is_asked_for(run, people, tmp_path):
    found = Checkpoint.load(run)
    moved = replace(found, provenance=replace(found.provenance, source=str(tmp_path / "gone")))
    with pytest.raises(DatasetError, match="gone; give --data, or --no-metric"):
        export(moved, tmp_path / "model.onnx")
    assert export(moved, tmp_path / "model.onnx", data=people).card.mahalanobis is not None


def test_a_damaged_or_foreign_checkpoint_is_named(run, model, tmp_path, monkeypatch):
    whole = (run / "model.safetensors").read_bytes()
    (tmp_path / "cut").write_bytes(whole[:-100])
    (tmp_path / "empty").touch()
    (tmp_path / "flipped").write_bytes(whole[:-9999] + bytes([whole[-9999] ^ 1]) + whole[-9998:])
    (tmp_path / "cut.onnx").write_bytes(model.read_bytes()[:5000])
    torch.save({}, tmp_path / "pickled")
    save_file({"weight": torch.zeros(1)}, tmp_path / "foreign")
    shutil.copy(run / "resume.safetensors", tmp_path / "resume")
    found = Checkpoint.load(run)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 99)
        found.save(tmp_path / "newer")
    found.network.heads.weight.data[0, 0, 0] = torch.nan
    found.save(tmp_path / "nan")
    for name, message in {
        "cut": "not a whole",
        "empty": "not a whole",
        "flipped": "damaged",
        "cut.onnx": "not a whole",
        "pickled": "not a whole",
        "foreign": ".* did not write it",
        "resume": "it only resumes",
        "newer": "its format version is 99",
        "nan": "heads.weight holds NaN",
    }.items():
        with pytest.raises(ModelError, match=f"{name}: {message}"):
            Checkpoint.load(tmp_path / name)


def test_the_command_exports_a_run_and_converts_a_model(run, model, tmp_path, capsys):
    def command(source, *options):
        with pytest.raises(SystemExit) as stopped:
            main(["export", str(source), "-o", str(tmp_path / "out.onnx"), "--json", *options])
        return stopped.value.code or json.loads(capsys.readouterr().out)

    result = command(run, "--precision", "fp16")
    assert result["agreement"].keys() == {"PyTorch", "FP32"}
    assert (result["card"]["name"], result["card"]["precision"]) == ("out", "fp16")
    assert command(model, "--precision", "fp16")["agreement"].keys() == {"FP32"}
    assert command(model)["card"] == json.loads(json.dumps(read_card(model).summary()))
    assert "--target" in command(run, "--precision", "int8")
    assert "the source itself" in command(tmp_path / "out.onnx", "--precision", "fp16")
