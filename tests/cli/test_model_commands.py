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
