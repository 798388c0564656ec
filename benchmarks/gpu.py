"""Times the CUDA core beside PyTorch on the same GPU, and prints Markdown tables.

    python benchmarks/gpu.py [--queries QUERIES.npy --gallery GALLERY.npy]

Without files, the first rows use made-up people at Market-1501's size. Times are those of whole
calls by the host's clock, with the inputs on the GPU unless the row says otherwise.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from timing import race
from torch import Tensor
from torch.nn.functional import normalize

import reidsdk
from reidsdk import _core

END = reidsdk.END(t=3, m=8, c=2)


def milliseconds(*calls: Callable[[], object]) -> list[float]:
    def finished(call: Callable[[], object]) -> Callable[[], object]:
        return lambda: (call(), torch.cuda.synchronize())

    times, _ = race({str(i): finished(call) for i, call in enumerate(calls)}, seconds=0.05)
    return [1000 * taken for taken in times.values()]


def noise(rows: int, dimension: int) -> Tensor:
    return torch.randn(rows, dimension, device="cuda")


def people(queries: int, rows: int, dimension: int) -> tuple[Tensor, Tensor]:
    """Twenty rows a person, which vary mostly in 64 directions and share a large mean."""
    centres, basis = noise(rows // 20, 64), noise(64, dimension) / 8

    def pictures(count: int) -> Tensor:
        who = torch.randint(len(centres), (count,), device="cuda").sort().values
        looks = centres[who] + 0.7 * noise(count, 64)
        return normalize((looks @ basis + 0.3 * noise(count, dimension) + 0.5).relu())

    return pictures(queries), pictures(rows)


def compare_search(name: str, queries: Tensor, gallery: Tensor, k: int) -> None:
    index = reidsdk.Index(gallery, device="cuda")

    def peer() -> tuple[Tensor, Tensor]:
        return (queries @ gallery.T).topk(k)

    # Sums taken in another order may swap rows that tie to float32's precision, and nothing more.
    found, (their_scores, their_rows) = index.search(queries, k), peer()
    rows = torch.from_numpy(found.indices).cuda()
    gap = ((queries @ gallery.T).gather(1, rows) - their_scores).abs().max().item()
    if gap > 5e-6:
        raise SystemExit(f"{name}: the results differ, by up to {gap:.1e} in cosine")

    ours, theirs, unfetched = milliseconds(
        lambda: index.search(queries, k), lambda: [part.cpu() for part in peer()], peer
    )
    print(
        f"| {name} | {len(queries):,} x {len(gallery):,} x {gallery.shape[1]:,} | {k} | {ours:.2f} "
        f"| {theirs:.2f} | {theirs / ours:.1f}x | {unfetched:.2f} "
        f"| {100 * (rows == their_rows).double().mean().item():.2f} % |"
    )


def search_table(name: str, queries: Tensor, gallery: Tensor) -> None:
    print("| Vectors | Queries x rows x dimension | k | reidsdk, ms | PyTorch, ms | Ratio ", end="")
    print("| PyTorch, results left on the GPU | Same row at the same rank |")
    print("|---" * 8 + "|")
    for k in (10, 100):
        compare_search(name, queries, gallery, k)
    compare_search(name, queries[:1], gallery, 10)
    compare_search("people", *people(3368, 15_913, 7680), 10)
    compare_search("people", *people(1000, 100_000, 2048), 1000)
    asked, million = people(1000, 1_000_000, 512)
    for count in (1, 32, 1000):
        compare_search("people", asked[:count], million, 10)
    asked, million = normalize(noise(1000, 512)), normalize(noise(1_000_000, 512))
    for count in (1, 1000):
        compare_search("Gaussian", asked[:count], million, 10)
    copies = million[:1].repeat(100_000, 1)
    compare_search("one, repeated", asked, copies, 10)


def other_table(queries: Tensor, gallery: Tensor) -> None:
    def row(job: str, call: Callable[[], object]) -> None:
        print(f"| {job} | {milliseconds(call)[0]:.2f} |")

    def cold(asked: object, rows: object, rerank: object) -> Callable[[], object]:
        return lambda: reidsdk.Index(rows, device="cuda").search(asked, 10, rerank)

    print("| Job | ms |\n|---|---|")
    on_host = queries.cpu().numpy(), gallery.cpu().numpy()
    size = f"{len(queries):,} x {len(gallery):,}"
    row(f"END(3, 8, 2) from cold, {size}: new index, graph, top 10", cold(queries, gallery, END))
    row("The same from NumPy arrays", cold(*on_host, END))
    row('`"auto"` from cold', cold(queries, gallery, "auto"))
    row("k-reciprocal from cold", cold(queries, gallery, reidsdk.KReciprocal()))
    index = reidsdk.Index(gallery, device="cuda")
    row(f"END(3, 8, 2) with the graph built, {size}", lambda: index.search(queries, 10, END))
    row("Its whole matrix of cosine distances, to NumPy", lambda: index.distances(queries))

    asked, million = people(1, 1_000_000, 512)
    index, query = reidsdk.Index(million, device="cuda"), asked.cpu().numpy()
    row("One NumPy query on 1,000,000 x 512", lambda: index.search(query, 10))
    start = time.perf_counter()
    index.prepare(END)
    print(
        f"| The neighbour graph of those rows, once | {1000 * (time.perf_counter() - start):.0f} |"
    )
    row("One query on them with END(3, 8, 2)", lambda: index.search(query, 10, END))

    frame = torch.randint(256, (1080, 1920, 3), dtype=torch.uint8, device="cuda")
    corners = np.random.default_rng(0).uniform(0, (1800, 780), (32, 2))
    boxes = np.hstack([corners, corners + np.array([120, 300])])
    crops = torch.empty((32, 384, 128, 3), dtype=torch.uint8, device="cuda")

    def cut(picture: object) -> Callable[[], object]:
        return lambda: _core.CudaFrame(picture, 0, 0).crop(boxes, 384, 128, False, crops.data_ptr())

    row("32 crops of 384 x 128 from a 1080p frame", cut(frame))
    row("The same from a NumPy frame", cut(frame.cpu().numpy()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--queries", type=Path, help="a .npy matrix of vectors")
    parser.add_argument("--gallery", type=Path, help="another, of the same dimension")
    arguments = parser.parse_args()
    if (arguments.queries is None) != (arguments.gallery is None):
        parser.error("give both --queries and --gallery, or neither")
    torch.manual_seed(0)
    if arguments.queries is None:
        name, (queries, gallery) = "people", people(3368, 15_913, 512)
    else:
        name = arguments.gallery.stem
        queries, gallery = (
            normalize(torch.from_numpy(np.load(path)).float().cuda())
            for path in (arguments.queries, arguments.gallery)
        )
    print(f"{_core.cuda_devices()[0]}, PyTorch {torch.__version__} in float32\n")
    search_table(name, queries, gallery)
    print()
    other_table(queries, gallery)


if __name__ == "__main__":
    main()
