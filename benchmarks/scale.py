"""Measures Ray and Milvus Lite on Market-1501's test split, beside one process and the Index.

python benchmarks/scale.py MARKET_1501 [--model MODEL] [--saved VECTORS.npz]
"""

import argparse
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from reidsdk import END, Embedder, Index, Mahalanobis, ModelCard
from reidsdk.datasets import Dataset, read_dataset
from reidsdk.evaluation.scoring import Trial
from reidsdk.evaluation.vectors import embed_paths
from reidsdk.integrations.milvus.gallery import INDEX_TYPES, MilvusGallery
from reidsdk.integrations.ray import embed_archive

DEPTH = 100
RAY_PICTURES = 4096


@contextmanager
def rate(what: str, count: int) -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(f"{what}: {count / (time.perf_counter() - start):,.0f} a second", flush=True)


def score(dataset: Dataset, rankings: Sequence[Sequence[int]]) -> str:
    """Rank-1 / mAP by the standard protocol. A match beyond the ranking's end counts as missed."""
    people = np.array([crop.person for crop in dataset.gallery])
    cameras = np.array([crop.camera for crop in dataset.gallery])
    scores = []
    for query, rows in zip(dataset.query, rankings, strict=True):
        same = people == query.person
        ignored = same & (cameras == query.camera)
        places = np.flatnonzero(same[rows][~ignored[rows]]) + 1
        precisions = np.arange(1, len(places) + 1) / places
        scores.append((1 in places, precisions.sum() / (same & ~ignored).sum()))
    return "{:.2f} / {:.2f}".format(*100 * np.mean(scores, axis=0))


def measure_ray(folder: Path, dataset: Dataset, model: Path | None) -> None:
    paths = [crop.path.absolute() for crop in dataset.gallery[:RAY_PICTURES]]
    (folder / "list.csv").write_text("\n".join(["path", *map(str, paths)]))
    steps: list[tuple[float, int]] = []
    start = time.perf_counter()
    archive = embed_archive(
        folder / "list.csv",
        folder / "archive",
        model,
        workers=2,
        progress=lambda done, _: steps.append((time.perf_counter(), done)),
    )
    (first, early), (last, all_rows) = steps[1], steps[-1]
    print(f"Ray, 2 workers: {(all_rows - early) / (last - first):,.0f} a second", end=", ")
    print(f"after {first - start:.0f} s to start")
    with rate("One process, 2 threads", len(paths)):
        expected = Embedder(model, threads=2).embed(paths)
    vectors = np.concatenate([vectors for _, vectors in archive.read()])
    size = sum(path.stat().st_size for path in archive.folder.iterdir()) / archive.rows
    print(f"Largest difference {np.abs(vectors - expected).max():.1e}; {size:,.0f} bytes a row")


def measure_milvus(folder: Path, trial: Trial, card: ModelCard, index_type: str) -> None:
    methods: dict[str, END | None] = {"cosine": None, "END(3, 8, 2)": END(3, 8, 2)}
    prepared = END(3, 8, 2)
    if card.mahalanobis is not None:
        prepared = methods["END fused"] = END(3, 8, 2, Mahalanobis(card.mahalanobis))
    index, count = Index(trial.gallery), len(trial.gallery)
    with MilvusGallery(folder / f"{index_type}.db", card, index_type=index_type) as gallery:
        with rate(f"{index_type}, rows added", count):
            gallery.add(range(count), trial.gallery)
        with rate(f"{index_type}, rows prepared", count):
            gallery.prepare(prepared)
        for name, rerank in methods.items():
            with rate(f"{index_type}, {name}, top-{DEPTH} queries", len(trial.queries)):
                found = gallery.search(trial.queries, DEPTH, rerank)
            remote = score(trial.dataset, [[int(hit.key) for hit in hits] for hits in found])
            local = score(
                trial.dataset, index.search(trial.queries, DEPTH, rerank).indices.tolist()
            )
            print(f"    Milvus {remote}, Index {local}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("market", type=Path)
    parser.add_argument("--model", type=Path, help="default: the starter model")
    parser.add_argument("--saved", type=Path, help="what `reidsdk embed` wrote for these pictures")
    parser.add_argument("--only", choices=["ray", *INDEX_TYPES])
    options = parser.parse_args()

    dataset = read_dataset(options.market)
    with tempfile.TemporaryDirectory() as folder:
        if options.only in (None, "ray"):
            measure_ray(Path(folder), dataset, options.model)
        if kinds := [kind for kind in INDEX_TYPES if options.only in (None, kind)]:
            embedder = Embedder(options.model)
            paths = [crop.path for crop in dataset.query + dataset.gallery]
            trial = Trial.of(dataset, embed_paths(embedder, paths, saved=options.saved))
            for kind in kinds:
                measure_milvus(Path(folder), trial, embedder.card, kind)


if __name__ == "__main__":
    main()
