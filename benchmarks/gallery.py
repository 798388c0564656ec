"""Times `Gallery` beside the bare `Index`, and watches memory and file size under expiry.

python benchmarks/gallery.py speed --rows 100000
python benchmarks/gallery.py growth --rows 1000000
python benchmarks/gallery.py expiry --updates 1000000
"""

import argparse
import itertools
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from timing import race

from reidsdk import END, Gallery, Index, ModelCard

BATCH = 10_000


def batches(rows: int, dimension: int, seed: int = 0) -> Iterator[NDArray[np.float32]]:
    """People of twenty crops each, on a decaying spectrum as a trained model's are."""
    random = np.random.default_rng(seed)
    spectrum = (1 + np.arange(dimension, dtype=np.float32)) ** -0.5
    for start in range(0, rows, BATCH):
        people = random.standard_normal((BATCH // 20, dimension), np.float32).repeat(20, axis=0)
        noise = random.standard_normal((BATCH, dimension), np.float32)
        yield ((people + 0.6 * noise) * spectrum)[: rows - start]


def card(dimension: int) -> ModelCard:
    return ModelCard("generated", "generated", 128, 64, dimension)


def add(gallery: Gallery, first: int, vectors: NDArray[np.float32]) -> None:
    """Adds entries with every label filled in."""
    numbers = np.arange(first, first + len(vectors))
    keys = [f"/archive/camera-{number % 8}/{number:09}.jpg" for number in numbers.tolist()]
    gallery.add(keys, vectors, numbers // 20, numbers % 8, 1.7e9 + numbers, numbers // 5)


def seconds(*calls: Callable[[], object], rounds: int = 5) -> list[float]:
    """Each call's time, in a race. A race of one round makes each call once."""
    named = {str(number): call for number, call in enumerate(calls)}
    return list(race(named, rounds, 0.2 if rounds > 1 else 0)[0].values())


def report(work: str, ours: float, beside: float, what: str) -> None:
    print(f"{work:<34}{ours * 1e3:9.2f} ms {ours / beside:5.2f}x {what}, {beside * 1e3:.2f} ms")


def speed(path: Path, rows: int, dimension: int, repair: bool) -> None:
    vectors = np.concatenate(list(batches(rows, dimension)))
    random = np.random.default_rng(1)
    queries = vectors[random.choice(rows, 1000)] + 0.3 * vectors[random.choice(rows, 1000)]
    with Gallery(path, card(dimension)) as gallery:
        (filling,) = seconds(partial(add, gallery, 0, vectors), rounds=1)
    size = path.stat().st_size
    print(f"{rows:,} x {dimension}: added in {filling:.2f} s; {size / vectors.nbytes:.2f}x on disk")

    ours, read, built = seconds(partial(Gallery, path), path.read_bytes, partial(Index, vectors))
    report("Opening", ours, read + built, "reading the file and building an Index")

    index = Index(vectors)
    with Gallery(path) as gallery:
        for count, k in [(1, 10), (1, 100), (200, 10), (200, 100)]:
            calls = [partial(each.search, queries[:count], k) for each in (gallery, index)]
            report(f"{count} x top-{k}", *seconds(*calls), "Index.search")
        allow = (np.arange(rows) % 8 < 2) & (np.arange(rows) >= rows // 2)
        filtered, masked, grouped, plain = seconds(
            lambda: gallery.search(queries[0], cameras=[0, 1], between=(1.7e9 + rows // 2, None)),
            lambda: index.search(queries[0], allow=allow),
            lambda: gallery.search(queries[0], group_by="person"),
            lambda: index.search(queries[0]),
        )
        report("1 x top-10, by camera and time", filtered, masked, "Index.search, mask ready")
        report("1 x top-10 people", grouped, plain, "Index.search")
        if repair:
            adding(gallery, rows, queries)


def adding(gallery: Gallery, rows: int, queries: NDArray[np.float32]) -> None:
    rerank, numbers = END(3, 8, 2), itertools.count()
    (building,) = seconds(partial(gallery.prepare, rerank), rounds=1)

    def add_and_repair() -> None:
        number = next(numbers)
        add(gallery, rows + number, queries[[number % len(queries)]])
        gallery.prepare(rerank)

    with closing(sqlite3.connect(f"{gallery.path}.bare", isolation_level=None)) as bare:
        bare.executescript("PRAGMA synchronous = EXTRA; CREATE TABLE vectors (vector)")
        ours, plain, reranked, commit = seconds(
            add_and_repair,
            lambda: gallery.search(queries[-1]),
            lambda: gallery.search(queries[-1], rerank=rerank),
            lambda: bare.execute("INSERT INTO vectors VALUES (?)", (queries[0].tobytes(),)),
        )
    report("One add and its repair", ours, 3 * plain + commit, "3 searches and a bare commit")
    report("", ours, 3 * reranked + commit, "3 END searches and a bare commit")
    gallery.close()
    with Gallery(gallery.path) as reopened:
        (restoring,) = seconds(lambda: reopened.search(queries[0], rerank=rerank), rounds=1)
    report("First END search after opening", restoring, building, "building the graph")


def growth(path: Path, rows: int, dimension: int) -> None:
    held, first = 0, None
    source = batches(rows, dimension)
    for size in (rows // 10, 3 * rows // 10, rows):
        with Gallery(path, card(dimension)) as gallery:
            while held < size:
                add(gallery, held, batch := next(source))
                held += len(batch)
        (opening,) = seconds(partial(Gallery, path), rounds=2)
        with Gallery(path) as gallery:
            (search,) = seconds(partial(gallery.search, batch[0]))
        first = first or (opening / held, search / held)
        print(
            f"{held:>9,} rows: opening {opening:.2f} s ({opening / held / first[0]:.2f}x a row), "
            f"search {search * 1e3:.2f} ms ({search / held / first[1]:.2f}x a row)"
        )


def expiry(path: Path, updates: int, dimension: int) -> None:
    """Keeps the last 20,000 entries. Reads the resident size from /proc, so needs Linux."""
    done, memory, size, start = 0, 0, 0, time.perf_counter()
    with Gallery(path, card(dimension)) as gallery:
        for batch in batches(updates, dimension):
            for part in np.array_split(batch, 20):
                add(gallery, done, part)
                done += len(part)
                gallery.expire(before=1.7e9 + done - 20_000)
                gallery.search(part[0], cameras=[0], group_by="track")
                status = Path("/proc/self/status").read_text()
                memory = max(memory, int(status.split("VmRSS:")[1].split()[0]) * 1024)
                size = max(size, path.stat().st_size)
            if done % max(BATCH, updates // 10) == 0:
                print(
                    f"{done:>9,} updates: at most {memory / 1e6:.0f} MB, file {size / 1e6:.1f} MB"
                )
                memory = size = 0
    print(f"{done / (time.perf_counter() - start):,.0f} updates a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "growth", "expiry"])
    parser.add_argument("--rows", "--updates", type=int, default=100_000)
    parser.add_argument("--dimension", type=int, default=512)
    parser.add_argument("--no-graph", action="store_true", help="skip what needs the graph built")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run = {
            "speed": partial(speed, repair=not given.no_graph),
            "growth": growth,
            "expiry": expiry,
        }
        run[given.what](Path(folder) / "site.db", given.rows, given.dimension)


if __name__ == "__main__":
    main()
