"""People, visits and moves of a gallery or a folder, and the files that show them."""

import base64
import csv
import hashlib
import io
import json
import os
import re
import shutil
from html.parser import HTMLParser
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from generated_site import CARD, site_of
from reidsdk import Gallery
from reidsdk.cli import main
from reidsdk.datasets import SAMPLES
from reidsdk.errors import InputError
from reidsdk.gallery import Place
from reidsdk.gallery.indexing.video_source import VideoSource
from reidsdk.people import Move, count_people, report

NOON = 1_780_000_000
HOSTILE = '=1+1"><script>alert(1)</script>$x\udcff'


@pytest.fixture
def gallery():
    with Gallery(":memory:", CARD) as gallery:
        yield gallery


def walkers(gallery, count, names=("door", "hall", "yard"), tracked=True):
    """People come in the reverse of their order, and take 100 s to each next camera."""
    vectors, people, cameras, tracks = site_of(count)
    times = NOON - 7 * people + 103 * cameras + np.arange(len(people)) % 4
    where = [names[camera] for camera in cameras]
    gallery.add(range(len(people)), vectors, people, where, times, tracks if tracked else None)
    return vectors


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as exit:
        main(["people", *map(str, arguments)])
    return exit.value.code, capsys.readouterr().out


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, tag):
        return [attributes for name, attributes in self.tags if name == tag]


@pytest.mark.parametrize("tracked", [True, False])
def test_visits_and_moves(gallery, tracked):
    walkers(gallery, 12, tracked=tracked)
    census = count_people(gallery)
    assert [each.labels for each in census.people] == [(str(n),) for n in range(11, -1, -1)]
    visits = census.people[-1].visits
    assert [(v.camera, v.first - NOON, v.last - NOON) for v in visits] == [
        ("door", 0, 3),
        ("hall", 103, 106),
        ("yard", 206, 209),
    ]
    assert sorted(visits[1].keys) == ["4", "5", "6", "7"]
    assert census.moves() == [Move("door", "hall", 12, 100), Move("hall", "yard", 12, 100)]


def test_loose_crops_after_a_gap_are_another_visit_and_a_batchs_time_parts_nobody(gallery):
    vectors = site_of(1, cameras=1)[0]
    gallery.add(range(4), vectors, time=[0, 50, 100, 200])
    assert [len(visit.keys) for visit in count_people(gallery).people[0].visits] == [3, 1]
    gallery.add(range(4), vectors, track=range(4))
    assert count_people(gallery).count == 1


def test_a_videos_tracks_last_their_whole_span_and_exclude_each_other(gallery, tmp_path):
    twins = site_of(1, cameras=1)[0]
    for name, rows in (("a.mp4", [0, 1]), ("b.mp4", [2])):
        (tmp_path / name).write_text(name)
        source = VideoSource(gallery, tmp_path / name)
        places = [Place(source.path, 50 - row, (0, 0, 9, 9), 5.0 - row, 2.0, 8.0) for row in rows]
        times = [NOON + place.seconds for place in places]
        source.add(places, twins[rows], times, track=[f"{name}{row}" for row in rows])
    census = count_people(gallery)
    assert census.count == 2
    assert {(v.first, v.last) for _, v in census.visits()} == {(NOON + 2, NOON + 8)}

    def crops(file, places):
        if file.endswith("b.mp4"):
            raise FileNotFoundError(file)
        assert [place.frame for place in places] == [49, 50]
        return [np.full((20, 10, 3), 200, np.uint8)] * 2

    with mock.patch("reidsdk.video.stills.read_crops", crops):
        report.write_report(tmp_path / "page.html", census)
    page = Page(tmp_path / "page.html")
    assert (len(page.all("img")), page.texts.count("no picture")) == (2, 1)
    assert page.texts.count("0:02 \N{EN DASH} 0:08") == 3


def test_names_stay_text_and_the_files_are_private(gallery, tmp_path):
    walkers(gallery, 3, names=(HOSTILE, "007", None))
    gallery.add(HOSTILE + ".jpg", site_of(1, seed=5)[0][0], person=HOSTILE, time=NOON)
    files = {"csv": tmp_path / "visits.csv", "report": tmp_path / "page.html"}
    count_people(gallery, **files)
    with files["csv"].open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    shown = HOSTILE.replace("\udcff", r"\udcff")
    assert (len(rows), {row["camera"] for row in rows}) == (10, {"'" + shown, "'007", ""})
    page = Page(files["report"])
    assert (len(page.all("script")), len(page.all("article"))) == (1, 4)
    assert shown in page.texts
    text = files["report"].read_bytes()
    script = re.search(rb"<script>(.*)</script>", text, re.DOTALL)[1]
    assert base64.b64encode(hashlib.sha256(script).digest()) in text
    assert os.name != "posix" or {path.stat().st_mode & 0o777 for path in files.values()} == {0o600}


@pytest.mark.parametrize("times", [None, [0], [-2e11, 2e11]])
def test_an_empty_gallery_and_odd_clocks_still_give_a_page(gallery, tmp_path, times):
    if times:
        gallery.add(range(len(times)), site_of(1)[0][: len(times)], time=times)
    census = count_people(gallery, report=tmp_path / "page.html", csv=tmp_path / "visits.csv")
    assert census.count == len(Page(tmp_path / "page.html").all("article")) == bool(times)


def test_the_page_says_when_it_lists_only_the_first(gallery, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MAX_PEOPLE", 4)
    walkers(gallery, 6)
    count_people(gallery, report=tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert len(page.all("article")) == 4
    assert "The first 4 people are listed" in "".join(page.texts)


def test_the_command_on_a_folder_whose_names_give_cameras_tracks_and_times(tmp_path, capsys):
    folder, picture = tmp_path / "crops", min(SAMPLES.rglob("*.jpg"))
    # One picture stands for twins at the door, and for one of them in the yard later.
    for name in (
        f"door/1/{NOON}",
        f"door/1/{NOON + 4}",
        f"door/2/{NOON + 2}",
        f"yard/1/{NOON + 9}",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(picture, folder / f"{name}.jpg")
    (folder / f"yard/1/{NOON}.jpg").write_text("no picture")
    options = ["--subfolders", "camera/track", "--pattern", r"(?P<time>\d+)\.jpg"]
    status, text = run(capsys, folder, *options, "--json", "--report", tmp_path / "page.html")
    told = json.loads(text)
    assert (status, told["count"], len(told["unreadable"])) == (3, 2, 1)
    assert (told["file_times"], told["moves"][0]["target"]) == (False, "yard")
    sources = [each["src"] for each in Page(tmp_path / "page.html").all("img")]
    assert len(sources) == 4
    assert Image.open(io.BytesIO(base64.b64decode(sources[0].split(",")[1]))).size == (56, 112)
    status, text = run(capsys, folder, "--subfolders", "camera/track")
    assert "People: 1. Visits: 3." in text
    assert "Times are those of the pictures' files" in text
    assert "Times in a video" not in text


def test_mistakes_are_named_before_any_work(gallery, tmp_path):
    for source, options, message in [
        (tmp_path / "absent", {}, "no such folder or gallery"),
        (tmp_path, {}, "holds no pictures"),
        (gallery, {"model": "market"}, "leave out --model"),
        (gallery, {"csv": tmp_path / "site.db"}, r"must end in \.csv"),
        (gallery, {"report": tmp_path / "site.db"}, r"must end in \.html"),
        (gallery, {"threshold": 50}, "give a cosine"),
    ]:
        with pytest.raises(InputError, match=message):
            count_people(source, **options)
    assert not list(tmp_path.iterdir())
