import csv
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from reidsdk import END, Embedder, Gallery, Index, KReciprocal, _core, find
from reidsdk.errors import DeviceError
from reidsdk.folders import find_images
from reidsdk.models.card import Threshold
from reidsdk.models.named import name_of
from reidsdk.reports.sheet import MAX_MATCHES, MAX_QUERIES, Tile, write_sheet
from reidsdk.reports.tables import write_csv
from reidsdk.search import open_embedder
from tiny_model import tiny_model

QUERY = "queries/person-03/frame-775.jpg"
SEARCH = f"search -m small.onnx {QUERY}"
NOON = datetime(2026, 5, 1, 12, tzinfo=UTC).timestamp()


def matches(result):
    return result.json()["results"][0]["matches"]


def names(result):
    return [Path(match["key"]).parts[-2:] for match in matches(result)]


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture
def site(run):
    """The sample gallery, a picture a minute from noon, taken by two cameras in turn."""
    embedder, paths = Embedder("small.onnx"), find_images("gallery")
    with Gallery("site.db", embedder) as gallery:
        gallery.add(
            [str(path) for path in paths],
            embedder.embed(paths),
            person=[path.parent.name for path in paths],
            camera=["007", "7"] * 25,
            time=[NOON + 60 * row for row in range(50)],
        )
    return "site.db"


def test_a_folder_its_vectors_and_its_gallery_rank_as_numpy_does(run, site):
    embedder, paths = Embedder("small.onnx"), find_images("gallery")
    cosines = embedder.embed(paths) @ embedder.embed(QUERY)[0]
    best = np.argsort(-cosines)[:4]
    run("embed gallery -m small.onnx")
    for among in ["gallery", "vectors.npz", site]:
        result = run(f"{SEARCH} {among} -k 4 --json")
        assert names(result) == [paths[row].parts[-2:] for row in best]
        assert [m["similarity"] for m in matches(result)] == pytest.approx(cosines[best], abs=1e-5)


@pytest.mark.parametrize(
    ("text", "rerank"),
    [
        ("auto", "auto"),
        ("END:t=2,m=3,c=1,pool-queries=true", END(t=2, m=3, c=1, pool_queries=True)),
        ("k-reciprocal:k1=6,k2=2,original_weight=0.5", KReciprocal(6, 2, 0.5)),
    ],
)
def test_reranking_is_the_sdks(run, text, rerank):
    embedder = Embedder("small.onnx")
    index = Index(embedder.embed(find_images("gallery")))
    expected = index.search(embedder.embed(QUERY), k=10, rerank=rerank).distances[0]
    found = matches(run(f"{SEARCH} gallery --json --rerank {text}"))
    assert [match["distance"] for match in found] == pytest.approx(expected, abs=1e-5)


def test_several_folders_are_searched_together_and_name_their_matches(run):
    paths = find_images("gallery")
    for number, path in enumerate(paths):
        Path(f"cam{number % 3}").mkdir(exist_ok=True)
        shutil.copy(path, f"cam{number % 3}/{number}.jpg")
    embedder = Embedder("small.onnx")
    best = np.argsort(-embedder.embed(paths) @ embedder.embed(QUERY)[0])
    run("embed cam2 cam1 -m small.onnx")
    Path("idle").mkdir()

    (result,) = run(f"{SEARCH} cam0 cam1 cam2 -k 99 --json").json()["results"]
    expected = [(f"cam{row % 3}/{row}.jpg", f"cam{row % 3}") for row in best]
    assert [(match["key"], match["camera"]) for match in result["matches"]] == expected
    found = find(QUERY, ["cam0", "idle", "vectors.npz", "cam1"], embedder, k=99)
    assert [int(Path(match.key).stem) for match in found.results[0].matches] == best.tolist()
    assert (found.searched, list(found.unreadable)) == (50, [Path("idle")])


@pytest.mark.parametrize(
    ("line", "queries"),
    [
        ("queries gallery/person-01 gallery/person-02", 10),
        (f"{QUERY} queries/person-01/frame-081.jpg gallery/person-01 gallery/person-02", 2),
        (f"queries/person-01 {QUERY} gallery", 2),
        ("queries/person-01 queries/person-02 site.db", 2),
    ],
)
def test_where_the_queries_end(run, site, line, queries):
    results = run(f"search -m small.onnx {line} --json").json()["results"]
    assert [len(result["matches"]) for result in results] == [10] * queries


def test_the_threshold_applies_before_the_best_are_chosen(run):
    embedder = Embedder("small.onnx")
    plain = find("queries", "gallery", embedder, k=1).results
    for result in plain:
        (best,) = result.matches
        found = find(
            result.query.key,
            "gallery",
            embedder,
            k=1,
            rerank=END(3, 8),
            threshold=best.similarity - 1e-6,
        )
        assert [match.key for match in found.results[0].matches] == [best.key]


def test_ranking_is_on_the_embedders_device(run, site, monkeypatch):
    embedder = Embedder("small.onnx")
    monkeypatch.setattr(embedder, "device", "cuda:99")
    monkeypatch.setattr(_core, "cuda_devices", lambda: ["Alpha"])
    for among in ("gallery", site):
        with pytest.raises(DeviceError):
            find(QUERY, among, embedder)
    monkeypatch.setattr(_core, "cuda_devices", Mock(side_effect=DeviceError("an old driver")))
    assert find(QUERY, "gallery", embedder).searched == 50


def test_saved_vectors_and_galleries_choose_the_model_that_made_them(run):
    folder = Path(QUERY).parent
    run(f"embed {folder} -m market")
    run(f"index {folder} -m market -o market.db")
    for among in ("vectors.npz", "market.db"):
        with open_embedder(among) as embedder:
            assert embedder.path.stem == name_of(Embedder("market").card.fingerprint)
        assert find(QUERY, among).results[0].matches[0].similarity == pytest.approx(1, abs=1e-5)


def test_a_gallery_of_ones_own_model_asks_for_it(run, site):
    assert "name that model's file with --model" in run(f"search {QUERY} {site}").error()


def test_a_search_loads_nothing_of_evaluation():
    program = "import sys; from reidsdk import find; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "reidsdk.search" in loaded and "reidsdk.evaluation" not in loaded


def test_filters_and_groups(run, site):
    def search(options):
        return matches(run(f"{SEARCH} {site} -k 50 --json {options}"))

    assert [match["camera"] for match in search("--camera 007")] == ["007"] * 25
    assert len({m["person"] for m in search("--group-by person")}) == 10
    assert len(search("--group-by person")) == 10
    window = search("--since 2026-05-01T14:10+02:00 --until 2026-05-01T12:13Z")
    times = sorted(datetime.fromisoformat(match["time"]).timestamp() for match in window)
    assert times == [NOON + 600, NOON + 660, NOON + 720]
    assert "no match" in run(f"{SEARCH} {site} --until 2020-01-01 --sheet none.png").out
    assert "it has 007, 7" in run(f"{SEARCH} {site} --camera 07").error()


def test_thresholds(run, site):
    cosines = [match["similarity"] for match in matches(run(f"{SEARCH} gallery --json"))]
    between = (cosines[2] + cosines[3]) / 2
    tiny_model(Path("small.onnx"), thresholds=(Threshold(between, 0.01, 100, 0.5),))
    for among in ["gallery", site]:
        for option in [f"--threshold {between}", "--false-match-rate 0.01"]:
            assert len(matches(run(f"{SEARCH} {among} --json {option}"))) == 3


def test_a_bad_file_does_not_lose_the_search(run):
    Path("gallery/empty.jpg").touch()
    result = run(f"{SEARCH} absent.jpg gallery --csv out.csv --sheet out.png")
    assert result.status == 3
    assert "gallery/empty.jpg" in result.err and "absent.jpg" in result.err
    assert len(result.out.splitlines()) == 12 and len(read_csv("out.csv")) == 11
    assert Path("out.png").is_file()


def test_odd_file_names_stay_on_their_line(run):
    odd = os.fsdecode(b"gallery/\x1b[2J\n\xff.jpg")
    shutil.copy(QUERY, odd)
    result = run(f"{SEARCH} gallery -k 1 --csv out.csv --sheet out.png")
    assert result.out.splitlines()[2].endswith(r"gallery/\x1b[2J\n\udcff.jpg")
    assert matches(run(f"{SEARCH} gallery --json"))[0]["key"] == odd


def test_csv_keeps_text_as_text(tmp_path):
    guarded = ["=1+1", "+1", "-1", "@SUM(A1)", " =A1", "007", "1e5", "3-4", "1.50", "1" * 16]
    plain = ["7", "0", "ann", 'Zoë, "Z"', "2026-05-01T12:00:00+00:00", "0001_c1.jpg"]
    write_csv(tmp_path / "out.csv", [guarded, plain, [-0.5, None]])
    expected = [[f"'{text}" for text in guarded], plain, ["-0.5", ""]]
    assert read_csv(tmp_path / "out.csv") == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.db", "absent.db: no such"),
        (QUERY, "then what to search"),
        ("", "then what to search"),
        ("empty.db", "the file is empty"),
        ("site.db gallery", "searched by itself"),
        ("gallery absent", "absent: no such"),
        ("README.md", "README.md"),
        ("gallery --camera 1", "reidsdk index"),
        ("site.db --since 01/02/2026", "write 2026-05-01"),
        ("gallery --rerank best", "the methods are none, auto"),
        ("gallery --rerank end", "as in end:t=3,m=8,c=2"),
        ("gallery --rerank end:3,8", "end takes t=, m="),
        ("gallery --rerank end:t=x,m=8", "t must be a whole number"),
        ("gallery --rerank fusion:t=3,m=8", "no fitted metric"),
        ("gallery --false-match-rate 0.01", "reidsdk threshold"),
        ("gallery --threshold 0.5 --false-match-rate 0.01", "not both"),
        ("gallery --sheet out.pdf", "must end in .png"),
        ("gallery --csv small.onnx", "must end in .csv"),
        (f"gallery --sheet {QUERY}", "is not a contact sheet"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(run, site, arguments, message):
    Path("empty.db").touch()
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert message in run(f"{SEARCH} {arguments}").error()
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["gallery/sheet.png", "gallery/sheet.JPG", "gallery/sheet.webp"])
def test_a_sheet_replaces_an_earlier_one_and_is_not_searched(run, name):
    for _ in range(2):
        assert len(matches(run(f"{SEARCH} gallery -k 99 --json --sheet {name}"))) == 50


def test_the_sheet_shows_the_pictures_in_rank_order(tmp_path):
    colours = [(255, 0, 255), (0, 255, 255), (255, 255, 0)]
    tiles = [Tile(tmp_path / f"{number}.png", "x" * 500, 0.5) for number in range(4)]
    for tile, colour in zip(tiles, colours, strict=False):
        Image.new("RGB", (30, 64), colour).save(tile.path)
    write_sheet(tmp_path / "sheet.png", [(tiles[0], tiles[1:])])
    with Image.open(tmp_path / "sheet.png") as sheet:
        columns = [np.nonzero((np.asarray(sheet) == colour).all(-1))[1] for colour in colours]
    assert all(len(each) > 10_000 for each in columns)
    assert columns[0].max() < columns[1].min() and columns[1].max() < columns[2].min()


def test_the_sheet_stops_growing(tmp_path):
    def size(queries, matches):
        write_sheet(tmp_path / "sheet.jpg", [(tile, [tile] * matches)] * queries)
        with Image.open(tmp_path / "sheet.jpg") as sheet:
            return sheet.size

    tile = Tile(tmp_path / "gone.jpg")
    assert size(MAX_QUERIES, 1) == size(10_000, 1)
    assert size(1, MAX_MATCHES) == size(1, 10_000)
