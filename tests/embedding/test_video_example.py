import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from tiny_model import tiny_model

cv2 = pytest.importorskip("cv2")
EXAMPLE = Path(__file__).parents[2] / "examples" / "video.py"


@pytest.mark.parametrize("separator", [",", ";", " "])
def test_a_person_who_comes_back_is_linked(tmp_path, monkeypatch, capsys, separator):
    red, blue = (30, 30, 220), (220, 60, 20)
    video = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 5, (160, 96))
    rows = [("frame", "track", "left", "top", "width", "height")]
    for number in range(1, 7):
        frame = np.zeros((96, 160, 3), np.uint8)
        people = {1: red, 2: blue} if number <= 3 else {3: blue, 4: red}
        for left, (track, colour) in zip((10, 90), people.items(), strict=True):
            frame[10:80, left : left + 30] = colour
            rows.append((number, track, left + 1, 11, 30, 70))
        video.write(frame)
    video.release()
    (tmp_path / "gt.txt").write_text("\n".join(separator.join(map(str, row)) for row in rows))
    tiny_model(tmp_path / "m.onnx")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["video.py", "v.avi", "gt.txt", "--model", "m.onnx"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    printed = capsys.readouterr().out
    assert "track 3, frames 4-6: most like track 2 " in printed
    assert "track 4, frames 4-6: most like track 1 " in printed
