"""Index.search beside FAISS IndexFlatIP and NumPy. Building the indexes is timed apart."""

from collections.abc import Iterator

import faiss
import numpy as np
from ranking_data import Floats, Labels, Split, generated
from timing import race, show

from reidsdk import Index


def numpy_top_k(queries: Floats, gallery: Floats, k: int) -> tuple[Floats, Labels]:
    scores = queries @ gallery.T
    rows = np.argpartition(scores, -k, axis=1)[:, -k:]
    each = np.arange(len(queries))[:, None]
    rows = rows[each, np.argsort(-scores[each, rows], axis=1)]
    return scores[each, rows], rows


def faiss_index(gallery: Floats) -> faiss.IndexFlatIP:
    index = faiss.IndexFlatIP(gallery.shape[1])
    index.add(gallery)
    return index


def compare(split: Split, ks: tuple[int, ...], threads: int) -> None:
    queries, gallery = split.queries, split.gallery
    built, indexes = race({"reidsdk": lambda: Index(gallery, threads=threads)}, 1, 0)
    ours, flat = indexes["reidsdk"], faiss_index(gallery)
    for k in ks:
        times, found = race(
            {
                "reidsdk": lambda k=k: ours.search(queries, k),
                "FAISS": lambda k=k: flat.search(queries, k),
                "NumPy": lambda k=k: numpy_top_k(queries, gallery, k),
            }
        )
        # Rank by rank the scores must agree; rows may swap only where rounding decides a tie.
        for peer in ("FAISS", "NumPy"):
            np.testing.assert_allclose(found["reidsdk"].similarities, found[peer][0], atol=1e-5)
        same = np.mean(found["reidsdk"].indices == found["FAISS"][1])
        note = f"same rows {same:.2%}; our build {1e3 * built['reidsdk']:,.0f} ms"
        show(f"top-{k}, {split.title()}", times, note)


def grid(kinds: tuple[str, ...], shapes: list[tuple[int, int, int]]) -> Iterator[Split]:
    return (generated(kind, *shape) for kind in kinds for shape in shapes)


def batches(real: list[Split], threads: int) -> None:
    for split in real:
        compare(split, (10, 100), threads)
    shapes = [(2000, 1000, 512), (1000, 100_000, 128), (500, 100_000, 512), (500, 20_000, 2048)]
    for split in grid(
        ("low-rank", "people"), [*shapes, (500, 10_000, 7680), (200, 1_000_000, 512)]
    ):
        compare(split, (10, 100), threads)


def single_queries(real: list[Split], threads: int) -> None:
    for split in real:
        compare(split._replace(queries=split.queries[:1]), (10,), threads)
    shapes = [(1, 100_000, 128), (1, 100_000, 960), (1, 1_000_000, 128), (1, 1_000_000, 512)]
    for split in grid(("low-rank", "people"), shapes):
        compare(split, (10,), threads)


def small_calls(threads: int) -> None:
    shapes = [(q, rows, d) for d in (128, 960) for rows in (100, 1000) for q in (1, 8, 50)]
    for split in grid(("people",), shapes):
        compare(split, (10,), threads)


def hard_data(threads: int) -> None:
    shapes = [(1, 100_000, 512), (1000, 20_000, 512), (500, 10_000, 7680)]
    for split in grid(("noise", "duplicates", "near-ties"), shapes):
        compare(split, (10, 100), threads)
