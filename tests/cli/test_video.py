"""`index`, `search` and `people` on videos. A stand-in detects, but for the last test."""

import csv
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from footage import GREY, RATE, find, frames_of, person, scene, walk, write
from reidsdk import Embedder, Gallery
from reidsdk.errors import InputError
from reidsdk.gallery import Recording, index_video
from reidsdk.search import find as search
from reidsdk.video import Detector, pipeline, read_crops
from reidsdk.video.decoding import Video

NINE = datetime(2025, 3, 3, 9, tzinfo=UTC).timestamp()
WALKS = {
    "entrance": [walk(3, 8, 0, 2), walk(9, 84, 1, 3)],
    "hall": [walk(9, 8, 0, 2, backwards=True), walk(3, 84, 2, 4)],
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    for minute, (name, walks) in enumerate(WALKS.items()):
        tags = {"creation_time": f"2025-03-03T09:0{minute}:00Z"}
        prepare = lambda container, _, tags=tags: container.metadata.update(tags)  # noqa: E731
        write(folder / f"{name}.mp4", frames_of(walks, 4.2), prepare=prepare, movflags="faststart")
    Image.fromarray(scene([(3, 100, 40)])).save(folder / "one.png")
    Image.fromarray(scene([(3, 180, 40), (9, 30, 40)])).save(folder / "two.png")
    Image.fromarray(scene([])).save(folder / "nobody.png")
    return folder


@pytest.fixture
def looked(run, recorded, monkeypatch, tmp_path):
    """Puts the videos in the folder, and the stand-in in the detector; gives what that has seen."""
    shutil.copytree(recorded, Path(), dirs_exist_ok=True)
    frames = []

    def detect(_, frame, aspect=1):
        frames.append(frame)
        return np.array([(*box, 1.0) for box in find(frame)]).reshape(-1, 5)

    monkeypatch.setattr(Detector, "__init__", lambda self, **_: None)
    monkeypatch.setattr(Detector, "__call__", detect)
    monkeypatch.setattr(Detector, "from_afar", lambda *_: np.empty((0, 5)))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return frames


def contents(path="gallery.db"):
    with Gallery(path) as gallery:
        return list(
            zip(gallery.entries(), gallery.places(), gallery.vectors().tolist(), strict=True)
        )


def test_index_stores_where_and_when_and_skips_what_it_has_finished(run, looked):
    assert run("index entrance.mp4 hall.mp4 --json").json()["added"] == 4
    held = contents()
    assert [(e.camera, e.time - p.seconds - NINE, p.start, p.end) for e, p, _ in held] == [
        ("entrance", pytest.approx(0, abs=1e-3), 0, 2),
        ("entrance", pytest.approx(0, abs=1e-3), 1, 3),
        ("hall", pytest.approx(60), 0, 2),
        ("hall", pytest.approx(60), 2, 4),
    ]
    assert len({entry.track for entry, _, _ in held}) == 4
    for (_, place, _), who in zip(held, (3, 9, 9, 3), strict=True):
        assert place.frame == round(place.seconds * RATE)
        assert np.abs(next(read_crops(place.file, [place])) - person(who).astype(int)).mean() < 8
    looked.clear()
    Path("videos").mkdir()
    Path("hall.mp4").rename("videos/hall.mp4")
    again = run("index entrance.mp4 videos --json").json()
    assert [again[name] for name in ("added", "unchanged", "moved", "entries")] == [0, 2, 2, 4]
    assert not looked


def test_another_camera_or_start_relabels_and_what_is_erased_stays_so(run, looked):
    run("index entrance.mp4")
    with Gallery("gallery.db") as gallery:
        gallery.remove(gallery.entries()[0].key)
    looked.clear()
    assert "1 updated" in run("index entrance.mp4 --camera door --start 2025-03-03T10:00Z").out
    assert "1 unchanged" in run("index entrance.mp4").out
    [(entry, place, _)] = contents()
    assert (entry.camera, entry.time - place.seconds) == (
        "door",
        pytest.approx(NINE + 3600, abs=1e-3),
    )
    assert not looked
    assert run("index entrance.mp4 --readmit --json").json()["entries"] == 2


def test_a_folders_layout_names_the_cameras_and_is_remembered(run, looked):
    Path("site/north").mkdir(parents=True)
    Path("entrance.mp4").rename("site/north/1.mp4")
    assert run("index site --subfolders camera").status == 0
    Path("hall.mp4").rename("site/north/2.mp4")
    assert run("index site").status == 0
    assert [entry.camera for entry, _, _ in contents()] == ["north"] * 4


@pytest.mark.parametrize("erased", [False, True])
def test_a_moved_folder_of_videos_keeps_its_layout(run, looked, erased):
    Path("site/north").mkdir(parents=True)
    Path("entrance.mp4").rename("site/north/1.mp4")
    assert run("index site --subfolders camera").status == 0
    if erased:
        assert run("gallery remove gallery.db site").status == 0
        assert b"north" not in Path("gallery.db").read_bytes()
    Path("site").rename("moved")
    Path("hall.mp4").rename("moved/north/2.mp4")
    assert run("index moved").status == 0
    assert [entry.camera for entry, _, _ in contents()] == ["north"] * (2 if erased else 4)


KILLED = """
import os, sys, footage, reidsdk
from reidsdk.gallery import Recording, index_video
reidsdk.video.pipeline._STRETCH = (1.0, 1.4)
embedder = reidsdk.Embedder("small.onnx", threads=1)
die = lambda done, total: done == 3 and os._exit(9)
gallery = reidsdk.Gallery("gallery.db", embedder)
index_video(gallery, embedder, "hall.mp4", Recording(detector=footage.find), progress=die)
"""


def test_killed_and_run_again_it_gives_the_same_entries(looked, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    assert subprocess.run([sys.executable, "-c", KILLED], check=False).returncode == 9
    partial = contents()
    monkeypatch.setattr(pipeline, "_STRETCH", (1.0, 1.4))
    embedder, calls = Embedder("small.onnx", threads=1), []
    for path in ("gallery.db", "whole.db"):
        own = Recording(detector=lambda frame, path=path: calls.append(path) or find(frame))
        with Gallery(path, embedder) as gallery:
            index_video(gallery, embedder, "hall.mp4", own)
    assert 0 < len(partial) < len(contents())
    assert contents() == contents("whole.db")
    assert calls.count("gallery.db") < calls.count("whole.db") / 2


def test_bad_videos_are_reported_and_hold_up_no_other(run, looked):
    Path("text.mp4").write_text("hello")
    assert "not a video file" in run("index text.mp4").error()
    assert "no such file" in run("index gone.mp4").error()
    assert not Path("gallery.db").exists()
    os.truncate("hall.mp4", int(Path("hall.mp4").stat().st_size * 0.7))
    done = run("index text.mp4 hall.mp4 entrance.mp4")
    assert done.status == 3
    assert "hall.mp4: cut short at" in done.err
    assert "text.mp4: not a video" in done.err
    assert {entry.camera for entry, _, _ in contents()} == {"hall", "entrance"}


def test_with_no_detector_the_error_says_which_file_to_put_where(run, recorded, monkeypatch):
    monkeypatch.setenv("REIDSDK_HOME", "home")
    monkeypatch.setenv("REIDSDK_MIRROR", Path("empty").absolute().as_uri())
    done = run("index", recorded / "hall.mp4")
    assert done.status == 1
    assert str(Path("home/person-detection-retail-0013.xml")) in done.err
    assert not Path("gallery.db").exists()
    shutil.copy(recorded / "hall.mp4", "queries")
    done = run("index queries --json")
    assert (done.status, done.json()["added"], len(done.json()["unreadable"])) == (3, 10, 1)


def test_the_users_own_boxes(run, looked):
    places = [(frame, at(frame / RATE)) for frame in range(42) for at in WALKS["hall"]]
    lines = [f"{frame + 1},{n},{x + 1},{y + 1},24,64\n" for frame, p in places for n, x, y in p]
    Path("boxes.txt").write_text("".join(lines))
    assert "one video" in run("index hall.mp4 entrance.mp4 --boxes boxes.txt").error()
    assert run("index hall.mp4 --boxes boxes.txt").status == 0
    assert [entry.track[-2:] for entry, _, _ in contents()] == ["-9", "-3"]
    assert run("people gallery.db --video out.mp4").status == 0
    assert not looked
    Path("boxes.txt").write_text("".join(lines[:15]))
    assert "--readmit" in run("index hall.mp4 --boxes boxes.txt").error()
    assert run("index hall.mp4 --boxes boxes.txt --readmit --json").json()["entries"] == 1


def firsts(result):
    """The camera and start of the two best matches."""
    return {(m["camera"], m["start"]) for m in result.json()["results"][0]["matches"][:2]}


def test_a_query_may_be_a_photo_a_moment_or_a_crop(run, looked):
    run("index entrance.mp4 hall.mp4")
    Image.fromarray(person(3)).save("crop.png")
    for query in ("one.png", "crop.png", "entrance.mp4@0:00.5", "two.png --person 2"):
        assert firsts(run(f"search {query} gallery.db --json")) == {("entrance", 0), ("hall", 2)}
    shown = run("search hall.mp4@1 crop.png gallery.db -k 2 --sheet s.png --csv s.csv")
    assert f"0:01.0  0:03.0  {Path('entrance.mp4').resolve()}" in shown.out
    with Path("s.csv").open(encoding="utf-8-sig") as file:
        assert {Path(row["video"]).name for row in csv.DictReader(file)} == {
            "entrance.mp4",
            "hall.mp4",
        }
    rows = search("one.png", "gallery.db").tiles()
    assert [tile.pixels.shape for tile in (rows[0][0], *rows[0][1])] == [(64, 24, 3)] * 5
    for query, message in {
        "nobody.png": "nobody is found",
        "two.png --person 3": "no person 3",
        "hall.mp4": "at which moment",
        "hall.mp4@noon": "at which moment",
        "hall.mp4@1:00": "ends before",
    }.items():
        assert message in run(f"search {query} gallery.db").error()
    assert run("search nobody.png gallery.db --person 0").status == 0
    assert "run `reidsdk index`" in run("search one.png hall.mp4").error()


def test_several_people_are_shown_and_never_guessed(run, looked, tmp_path):
    run("index hall.mp4")
    done = run("search two.png gallery.db")
    [picture] = tmp_path.glob("reidsdk-*.jpg")
    assert (done.status, done.out) == (1, "")
    assert f"2 people, who are numbered in {picture}" in done.err
    assert "--person 1 to 2" in done.err
    assert os.name == "nt" or not picture.stat().st_mode & 0o077
    with pytest.raises(InputError, match="shows 2 people"):
        search("two.png", "gallery.db")
    chosen = search("two.png", "gallery.db", person=lambda query, scene: len(scene.boxes))
    assert chosen.results[0].matches[0].place.start == 2


def test_a_search_of_crops_needs_no_detector(run, looked):
    Path("two.png").rename("hall.mp4@12.png")
    assert run("search hall.mp4@12.png gallery -m small.onnx").status == 0
    assert not looked


def outline(frames, seconds, place):
    """The colour of the left edge of a box, or None where nothing is drawn."""
    [(_, left, top)] = place
    color = frames[round(seconds * RATE)][top + 40, left].astype(int)
    return None if color.max() < GREY else color


def test_people_draws_one_colour_for_each_person(run, looked):
    run("index hall.mp4 entrance.mp4")
    with Gallery("gallery.db") as gallery:
        gallery.remove(gallery.entries()[0].key)
    done = run("people gallery.db --video out.mp4 --report r.html --threshold 0.6 --json")
    assert done.json()["count"] == 2
    assert Path("r.html").read_text("utf-8").count("data:image/jpeg") == 3
    with Video("out.mp4") as video:
        frames = [frame.pixels() for frame in video.frames()]
    assert len(frames) == 84
    first, second = (outline(frames, 1.6, at(1.6)) for at in WALKS["entrance"])
    again = outline(frames, 4.2 + 3, WALKS["hall"][1](3))
    assert 2 * np.linalg.norm(again - first) < np.linalg.norm(again - second)
    assert outline(frames, 4.2 + 1, WALKS["hall"][0](1)) is None
    assert os.name == "nt" or not Path("out.mp4").stat().st_mode & 0o077
    done = run("people entrance.mp4 --video out.mp4")
    assert done.status == 0
    assert "Times in a video count from its start" in done.out
    assert "choose another name" in run("people gallery.db --video hall.mp4").error()


def test_a_gallery_of_videos_moves_to_another_model(run, looked):
    run("index hall.mp4 -m small.onnx")
    assert run("gallery reembed gallery.db").status == 0
    assert run("search one.png gallery.db --json").json()["results"][0]["matches"][0]["start"] == 2


@pytest.mark.usefixtures("detector_files")
def test_the_example_videos_with_intels_detector(run, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["make_videos.py"])
    runpy.run_path(Path(__file__).parents[2] / "examples/make_videos.py", run_name="__main__")
    assert "8 added" in run("index entrance.mp4 hall.mp4").out
    matches = run("search photo.jpg gallery.db --json").json()["results"][0]["matches"]
    assert {(m["camera"], round(m["start"])) for m in matches[:2]} == {("entrance", 0), ("hall", 2)}
