"""Exact search beside the approximate kinds: FAISS's fast-scan and HNSW, and USearch's 8 bits."""

import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import faiss
import numpy as np
from ranking_data import Floats, Labels, Split, enlarged
from ranking_search import faiss_index, numpy_top_k
from timing import race, show
from usearch.index import MetricKind, search

from reidsdk import Index

K = 10
QUERIES = 500
RECALL = 0.999


def recall(found: Labels, truth: Labels) -> float:
    return float((found[:, :, None] == truth[:, None]).any(axis=1).mean())


def tune(attempt: Callable[[int], Labels], truth: Labels, least: float, first: int) -> int | None:
    """About the least setting, to a quarter, at which a peer reaches this recall."""
    setting = first
    while recall(attempt(setting), truth) < least:
        setting += max(1, setting // 4)
        if setting > 4096:
            return None
    return setting


def one_at_a_time(call: Callable[[Floats], object], queries: Floats) -> Callable[[], object]:
    """Each call takes the next 20 queries, singly, so that easy and hard ones both count."""
    runs = cycle(np.split(queries[:, None], len(queries) // 20))
    return lambda: [call(query) for query in next(runs)]


def scans(split: Split, threads: int) -> None:
    queries, gallery = split.queries[:QUERIES], split.gallery
    ours, flat = Index(gallery, threads=threads), faiss_index(gallery)
    truth = ours.search(queries, K)
    np.testing.assert_allclose(truth.similarities[:20], flat.search(queries[:20], K)[0], atol=1e-5)

    width = gallery.shape[1]
    codes = faiss.IndexPQFastScan(width, width // 2, 4, faiss.METRIC_INNER_PRODUCT)
    codes.train(gallery[:4096])
    codes.add(gallery)
    fast = faiss.IndexRefine(codes, flat)

    def refined(factor: int) -> Labels:
        fast.k_factor = factor
        return fast.search(queries, K)[1]

    factor = tune(refined, truth.indices, RECALL, 1)
    scale = 127 / np.abs(gallery).max()
    narrow = np.rint(scale * gallery).astype(np.int8)

    def usearch(some: Floats) -> Labels:
        asked = np.rint(scale * some).clip(-127, 127).astype(np.int8)
        return search(narrow, asked, K, MetricKind.Cos, exact=True, threads=threads).keys

    calls = {
        "reidsdk": lambda some: ours.search(some, K),
        "fast-scan": lambda some: fast.search(some, K),
        "USearch": usearch,
        "flat": lambda some: flat.search(some, K),
    }
    batch, found = race({name: lambda c=call: c(queries) for name, call in calls.items()}, 2)
    calls["NumPy"] = lambda some: numpy_top_k(some, gallery, K)
    single, _ = race({name: one_at_a_time(call, queries) for name, call in calls.items()}, 2, 0.3)
    single["flat"] = min(single["flat"], single.pop("NumPy"))
    notes = {
        "fast-scan": f"k_factor {factor}",
        "USearch": f"recall {recall(found['USearch'], truth.indices):.1%}",
    }
    for peer in ("fast-scan", "USearch", "flat"):
        pair = ("reidsdk", peer)
        show(f"{QUERIES} queries", {name: batch[name] for name in pair}, notes.get(peer, ""))
        show("one query", {name: single[name] / 20 for name in pair})


def approximate_scans(splits: list[Split], threads: int, rows: int = 300_000) -> None:
    for split in splits:
        large = enlarged(split, rows)
        print(large.title())
        scans(large, threads)


def hnsw(split: Split, threads: int, most: int, cache: Path | None = None) -> None:
    """Grows one graph, and compares it at each size. `cache` keeps the graphs between runs."""
    graph, built = faiss.IndexHNSWFlat(split.gallery.shape[1], 32, faiss.METRIC_INNER_PRODUCT), 0.0
    queries, gallery = split.queries[:QUERIES], enlarged(split, most).gallery
    for rows in (size for size in (10**4, 3 * 10**4, 10**5, 3 * 10**5, 10**6) if size <= most):
        saved = cache and cache / f"{split.name}-{rows}-of-{most}.hnsw"
        if saved and saved.exists():
            graph = faiss.read_index(str(saved))
        else:
            start = time.process_time()
            graph.add(gallery[graph.ntotal : rows])
            built += time.process_time() - start
            print(f"HNSW of {rows:,} rows built in {built:.1f} CPU-seconds", flush=True)
            if saved:
                faiss.write_index(graph, str(saved))
        start = time.process_time()
        ours = Index(gallery[:rows], threads=threads)
        print(f"Index of {rows:,} rows built in {time.process_time() - start:.2f} CPU-seconds")
        compare_hnsw(ours, graph, queries)


def compare_hnsw(ours: Index, graph: faiss.IndexHNSWFlat, queries: Floats) -> None:
    def walked(breadth: int) -> Labels:
        graph.hnsw.efSearch = breadth
        return graph.search(queries, K)[1]

    truth, breadth = ours.search(queries, K).indices, 16
    calls = {"reidsdk": lambda q: ours.search(q, K), "HNSW": lambda q: graph.search(q, K)}
    for least in (0.95, 0.99, RECALL):
        if not (breadth := tune(walked, truth, least, breadth)):
            return print(f"HNSW does not reach {least:.1%}")
        batch, _ = race({name: lambda c=call: c(queries) for name, call in calls.items()}, 1)
        single, _ = race({name: one_at_a_time(call, queries) for name, call in calls.items()}, 1)
        note = f"recall {least:.1%}, efSearch {breadth}"
        show(f"{QUERIES} queries, {len(ours):,} rows", batch, note)
        show(f"one query, {len(ours):,} rows", {name: t / 20 for name, t in single.items()}, note)
    return None
