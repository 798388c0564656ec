from pathlib import Path

import pytest

FP16 = "export starter -o half.onnx --precision fp16 --crops"


@pytest.mark.parametrize("line", [f"{FP16} gallery", "verify small.onnx gallery"])
def test_an_unreadable_crop_is_left_out_and_listed(run, line):
    Path("gallery/broken.jpg").write_text("no picture")
    outcome = run(line, "--json")
    assert outcome.status == 3 and "broken.jpg" in outcome.err
    assert list(outcome.json()["unreadable"]) == [str(Path("gallery/broken.jpg"))]
    assert Path("half.onnx").exists() == line.startswith("export")


def test_too_few_readable_crops_are_refused(run):
    for path in sorted(Path("gallery").rglob("*.jpg"))[31:]:
        path.write_text("no picture")
    assert "only 31 of the 50 pictures" in run(f"{FP16} gallery").error()
    assert not Path("half.onnx").exists()


def test_the_word_starter_names_the_starter_model(run):
    assert run("info starter --json").json()["model"] == run("info --json").json()["model"]
    search = "search queries/person-01 gallery/person-02 --json"
    assert run(search, "--model", "starter").json() == run(search).json()
    assert run("verify starter queries/person-01").status == 0


def test_a_file_named_starter_is_not_passed_over(run):
    Path("starter").write_text("no model")
    assert "not a whole ONNX model" in run("embed queries -o a.npz --model starter").error()


@pytest.mark.parametrize("line", ["info", "embed queries -o a.npz --model"])
@pytest.mark.parametrize("path", ["run", "run/model.safetensors"])
def test_a_run_given_as_a_model_is_sent_to_export(run, line, path):
    Path("run").mkdir()
    Path("run/model.safetensors").write_bytes(b"weights")
    assert f"reidsdk export {Path(path)} -o" in run(line, path).error()


def test_a_missing_threshold_is_told_beside_those_held(run):
    search = "search queries gallery -m small.onnx --false-match-rate 0.01"
    assert "(it has none); give the model file that holds one" in run(search).error()
    assert run("threshold gallery -m small.onnx --gallery-size 5 --rate 0.9").status == 0
    assert "(it has 0.9 at 5)" in run(search).error()
