import csv
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from reidsdk import END, Embedder, Index, Mahalanobis
from reidsdk.datasets import Crop, Dataset, read_dataset
from reidsdk.evaluation.scoring import Trial
from tiny_model import tiny_model

EVALUATE = "evaluate -m small.onnx"


def precisions(distances, query, gallery, ignored=lambda asked, crop: False):
    """Each query's (average precision, first match), from the definitions; None with no match."""
    scores = []
    for asked, row in zip(query, distances, strict=True):
        ranked = [gallery[column] for column in np.argsort(row, kind="stable")]
        kept = [c for c in ranked if not (c.person == asked.person and ignored(asked, c))]
        ranks = np.flatnonzero([crop.person == asked.person for crop in kept])
        precision = (np.arange(len(ranks)) + 1) / (ranks + 1)
        scores.append((precision.mean(), ranks[0]) if len(ranks) else None)
    return scores


def same_camera(asked, crop):
    return asked.camera == crop.camera


def mean_ap(data, ignored=lambda asked, crop: False, rerank=None):
    embed = Embedder("small.onnx").embed
    queries, gallery = (embed([c.path for c in split]) for split in (data.query, data.gallery))
    distances = Index(gallery).distances(queries, rerank=rerank)
    scores = precisions(distances, data.query, data.gallery, ignored)
    return pytest.approx(np.mean([score[0] for score in scores if score]))


def write_site(cameras=("a", "b", "c"), name=str):
    samples = read_dataset(".")
    with Path("site.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "person", "camera", "split"])
        for split in ("query", "gallery"):
            for n, crop in enumerate(getattr(samples, split)):
                table.writerow([crop.path, name(crop.person), cameras[n % len(cameras)], split])
    return read_dataset("site.csv")


@pytest.fixture
def trial():
    random = np.random.default_rng(0)
    centres = random.normal(size=(12, 16))

    def split(name, count):
        people, cameras = random.integers(12, size=count), random.integers(3, size=count)
        vectors = (centres[people] + random.normal(size=(count, 16))).astype(np.float32)
        crops = map(
            Crop,
            (Path(f"{name}{n}") for n in range(count)),
            *np.array([people, cameras], str).tolist(),
        )
        return tuple(crops), vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    (query, queries), (gallery, vectors) = split("q", 30), split("g", 70)
    return Trial(Dataset("made up", (), query, gallery), queries, vectors)


def test_each_protocol_and_reranker_scores_as_defined(run):
    factor = np.random.default_rng(0).normal(size=(24, 4)).astype(np.float32)
    tiny_model(Path("small.onnx"), dimension=24, mahalanobis=factor)
    data, fusion = write_site(), END(t=2, m=2, c=1, mahalanobis=Mahalanobis(factor), end_weight=0.5)
    result = run(f"{EVALUATE} site.csv --json --rerank fusion:t=2,m=2,c=1,end_weight=0.5").json()
    expected = [mean_ap(data, same_camera), mean_ap(data, same_camera, fusion)]
    assert [each["mean_ap"] for each in result["results"]] == expected
    kept = run(f"{EVALUATE} site.csv --json --protocol same-camera").json()
    assert kept["results"][0]["mean_ap"] == mean_ap(data) != expected[0]
    assert kept["protocol"] != result["protocol"]


def test_a_set_with_no_test_split_is_split_by_the_seed(run):
    first, second = (run(f"{EVALUATE} gallery --json --seed {seed}").json() for seed in (0, 1))
    assert (first["queries"], first["gallery"]) == (10, 40)
    assert first["results"] != second["results"]


def test_a_picture_is_never_its_own_match(run):
    lines = [
        f"{c.path},{c.person},{s}" for c in read_dataset(".").gallery for s in ("query", "gallery")
    ]
    Path("site.csv").write_text("\n".join(["path,person,split", *lines]))
    expected = mean_ap(read_dataset("site.csv"), lambda asked, crop: asked.path == crop.path)
    assert run(f"{EVALUATE} site.csv --json").json()["results"][0]["mean_ap"] == expected


def test_distractors_bad_files_and_queries_with_no_match(run):
    Path("gallery/person-01").rename("gallery/stranger")
    Path("gallery/person-02/empty.jpg").touch()
    for option, pictures in [("", 50), ("--no-distractors", 45)]:
        result = run(f"{EVALUATE} . --json {option}")
        assert (result.status, result.json()["gallery"], result.json()["skipped"]) == (
            3,
            pictures,
            1,
        )


def test_a_second_run_embeds_nothing(run, monkeypatch):
    first = run(f"{EVALUATE} . --vectors kept.npz")
    monkeypatch.setattr("reidsdk.embedding.backends.onnx_runtime.OnnxRuntimeBackend.run", None)
    assert run(f"{EVALUATE} . --vectors kept.npz") == first
    assert "Rank-1" in first.out


def test_mistakes(run):
    write_site(cameras=["one"])
    assert "same-camera" in run(f"{EVALUATE} site.csv").error()
    assert "must end in .html" in run(f"{EVALUATE} . --report site.csv").error()
    Path("moved").mkdir()
    Path("site.csv").rename("moved/site.csv")
    assert "the first is moved/queries" in run(f"{EVALUATE} moved/site.csv").error()
    assert "second picture" in run(f"{EVALUATE} queries").error()


@pytest.mark.parametrize("rerank", [None, END(t=2, m=3, c=1, pool_queries=True)])
def test_camera_pairs_follow_their_definition(trial, rerank):
    query, gallery = trial.dataset.query, trial.dataset.gallery
    pairs = trial.camera_pairs(rerank)
    distances = Index(trial.gallery).distances(trial.queries, rerank=rerank)
    assert len(pairs) == 6
    for (source, target), pair in pairs.items():
        scores = precisions(distances, query, gallery, lambda _, c, to=target: c.camera != to)
        own = np.array([s for s, c in zip(scores, query, strict=True) if s and c.camera == source])
        assert pair == pytest.approx((np.mean(own[:, 1] == 0), own[:, 0].mean(), len(own)))


@pytest.mark.parametrize("rerank", [None, END(t=2, m=3, c=1, pool_queries=True)])
def test_the_worst_queries_show_the_ranking_that_was_scored(trial, rerank):
    report = trial.score(rerank)
    failures = trial.worst(report, rerank, count=9, depth=70)
    assert [f.average_precision for f in failures] == list(np.sort(report.average_precision)[:9])
    for failure in failures:
        right = [crop.person == failure.query.person for crop, _ in failure.ranking]
        assert right.index(True) == failure.first_match
        assert {crop.person for crop, _ in failure.wanted} == {failure.query.person}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = [], [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def test_the_report_stands_alone_and_keeps_names_as_text(run):
    write_site(["<u>gate</u>", "$hall", '"&amp;'], lambda person: f"<u>{person}")
    result = run(f"{EVALUATE} site.csv --json --rerank auto --report report.html").json()
    page = Page("report.html")
    assert "u" not in page.tags and page.tags.count("polyline") == 2
    assert {"<u>gate</u>", "$hall", '"&amp;', "<u>person-01"} <= set(page.text)
    assert all(f"{each['mean_ap']:.1%}" in page.text for each in result["results"])
    precisions = [text for text in page.text if "average precision" in text]
    assert precisions and all(re.match(r"average precision [\d.]+%,", t) for t in precisions)
    assert page.sources and all(source.startswith("data:image/jpeg") for source in page.sources)


def test_the_report_without_cameras(run):
    assert run(f"{EVALUATE} . --report report.html").status == 0
    assert any("two cameras" in text for text in Page("report.html").text)
