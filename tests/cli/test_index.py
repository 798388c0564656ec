from pathlib import Path


def test_a_refused_folder_leaves_no_gallery(run):
    pattern = r"(?P<person>\d+)_c\d"
    assert pattern in run("index gallery -o a.db -m small.onnx --pattern", pattern).error()
    Path("empty").mkdir()
    assert "holds no pictures" in run("index empty -o a.db -m small.onnx").error()
    assert not Path("a.db").exists()
