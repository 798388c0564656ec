"""Re-ranking and evaluation from cold, beside the same closed form on FAISS, and torchreid."""

import importlib.util
import multiprocessing
import re
import time
from pathlib import Path
from types import ModuleType

import numpy as np
from ranking_data import Floats, Labels, Split, generated
from ranking_search import faiss_index
from timing import race, show

from reidsdk import END, Index, KReciprocal, Report, evaluate
from reidsdk.ranking import Rerank

PAPER = END(3, 8, 2)


def load(checkout: Path, pattern: str) -> ModuleType:
    """One file of torchreid, without the package's own imports."""
    (path,) = checkout.glob(f"torchreid/{pattern}")
    spec = importlib.util.spec_from_file_location(path.name.split(".")[0], path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def faiss_end(queries: Floats, gallery: Floats, k: int) -> tuple[Floats, Labels]:
    flat = faiss_index(gallery)
    graph = flat.search(gallery, PAPER.m + 1)[1][:, 1:]

    def means(nearest: Labels) -> Floats:
        further = (graph[nearest[:, j], : PAPER.m - j * PAPER.c] for j in range(PAPER.t))
        members = np.hstack([nearest, *further])
        total = np.zeros((len(members), gallery.shape[1]), np.float32)
        for column in members.T:
            total += gallery[column]
        return total / members.shape[1]

    joined = faiss_index(np.hstack([gallery, means(graph[:, : PAPER.t])]))
    scores, rows = joined.search(np.hstack([means(flat.search(queries, PAPER.t)[1]), queries]), k)
    return 1 - scores / 2, rows


def reranking(splits: list[Split], checkout: Path | None, threads: int) -> None:
    for split in splits:
        compare_reranking(split, checkout, threads)


def compare_reranking(split: Split, checkout: Path | None, threads: int) -> None:
    queries, gallery = split.queries, split.gallery
    times, found = race(
        {
            "END": lambda: Index(gallery, threads=threads).search(queries, 100, PAPER),
            "FAISS": lambda: faiss_end(queries, gallery, 100),
            "auto": lambda: Index(gallery, threads=threads).search(queries, 100, "auto"),
            "KReciprocal": lambda: Index(gallery, threads=threads).distances(
                queries, KReciprocal()
            ),
        },
        rounds=2,
    )

    def agreement(ours: Floats, theirs: Floats) -> str:
        return f"{np.mean(np.abs(ours - theirs) <= 1e-5):.4%} of distances within 1e-5"

    def line(ours: str, peers: list[str], note: str = "") -> None:
        show(f"{ours}, {split.title()}", {name: times[name] for name in (ours, *peers)}, note)

    line("END", ["FAISS"], agreement(found["END"].distances, found["FAISS"][0]))
    line("auto", [])
    if checkout is None:
        return line("KReciprocal", [])
    re_ranking = load(checkout, "**/utils/rerank.py").re_ranking
    pairs = [(queries, gallery), (queries, queries), (gallery, gallery)]
    slow, theirs = race({"torchreid": lambda: re_ranking(*(1 - a @ b.T for a, b in pairs))}, 1)
    times |= slow
    line("END", ["torchreid"])
    line("KReciprocal", ["torchreid"], agreement(found["KReciprocal"], theirs["torchreid"]))


def score(split: Split, threads: int) -> Report:
    labels = {name: getattr(split, name) for name in Split._fields[3:]}
    return evaluate(split.queries, split.gallery, threads=threads, **labels)


def evaluation(splits: list[Split], checkout: Path | None, threads: int) -> None:
    for split in splits:
        calls = {"reidsdk": lambda split=split: score(split, threads)}
        if checkout:
            cython = load(checkout, "metrics/rank_cylib/rank_cy*.so").evaluate_cy
            calls["torchreid"] = lambda split=split, cython=cython: cython(
                1 - split.queries @ split.gallery.T, *split[3:], 50
            )
        times, found = race(calls, rounds=2)
        report = found["reidsdk"]
        if checkout:
            np.testing.assert_allclose(report.cmc, found["torchreid"][0], atol=1e-6)
            np.testing.assert_allclose(report.mean_ap, found["torchreid"][1], atol=1e-5)
        show(split.title(), times, str(report))


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-6


def measure(name: str, shape: tuple[int, int, int], rerank: Rerank, threads: int) -> None:
    split = generated("people", *shape)
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    before, start = megabytes("VmRSS"), time.perf_counter()
    if rerank is None:
        score(split, threads)
    else:
        Index(split.gallery, threads=threads).search(split.queries, 100, rerank)
    note = f"peak {megabytes('VmHWM') - before:,.0f} MB beyond the caller's vectors"
    show(f"{name}, {split.title()}", {"reidsdk": time.perf_counter() - start}, note)


def memory(threads: int) -> None:
    """Each case runs in a process of its own. It needs Linux."""
    reranks = {"END": PAPER, "KReciprocal": KReciprocal(), "auto": "auto"}
    shapes = [(3368, 15_913, 512), (11_659, 82_161, 512)]
    cases = [(name, shape, rerank) for shape in shapes for name, rerank in reranks.items()]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for case in [*cases, ("evaluate", (3368, 520_000, 512), None)]:
            pool.apply(measure, (*case, threads))
