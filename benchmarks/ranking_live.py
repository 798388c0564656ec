"""A gallery that changes while it is searched, and each feature at a small size and a large one."""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from ranking_data import Split, enlarged

import reidsdk
from reidsdk import END, Embedder, Gallery, Index, ModelCard
from reidsdk.folders import find_images

START = 1_700_000_000
BATCH = 8


def timed(call: Callable[..., object], *arguments: object, **options: object) -> float:
    """In milliseconds."""
    start = time.perf_counter()
    call(*arguments, **options)
    return 1e3 * (time.perf_counter() - start)


def fill(gallery: Gallery, split: Split, first: int, end: int) -> None:
    rows = np.arange(first, end)
    people, cameras = split.gallery_ids[rows], split.gallery_cameras[rows]
    gallery.add(rows, split.gallery[first:end], person=people, camera=cameras, time=START + rows)


def live(split: Split, threads: int, rows: int = 150_000, turns: int = 60) -> None:
    """Each turn adds and expires a few entries, and then asks one query in every way."""
    split = enlarged(split, rows + 2 * turns * BATCH)
    ways = {
        "auto": {"rerank": "auto"},
        "plain": {},
        "one camera": {"cameras": [1]},
        "half the time": {"between": (START + rows // 2, None)},
        "by person": {"group_by": "person"},
    }
    card, times = ModelCard("any", "0" * 64, 32, 16, split.gallery.shape[1]), defaultdict(list)
    with (
        TemporaryDirectory() as folder,
        Gallery(f"{folder}/g.db", card, threads=threads) as gallery,
    ):
        fill(gallery, split, 0, rows)
        for turn, query in enumerate(split.queries[:turns]):
            fill(gallery, split, rows + turn * BATCH, rows + (turn + 1) * BATCH)
            gallery.expire(START + (turn + 1) * BATCH)
            for name in np.roll(list(ways), turn):  # The first after a write finds cold caches.
                times[str(name)].append(timed(gallery.search, query, **ways[name]))
    plain = np.median(times["plain"])
    print(f"{split.title()}: plain {plain:.2f} ms")
    for name, taken in times.items():
        ratios = np.array(taken) / plain
        print(f"  {name}: median {np.median(ratios):.2f}x, slowest {ratios.max():.1f}x")


def beside_a_build(split: Split, threads: int, rows: int = 100_000) -> None:
    split, waits = enlarged(split, rows), defaultdict(list)
    index = Index(split.gallery, threads=threads)
    itself = timed(index.search, split.gallery)
    index.add(split.queries[0])  # It grows now, and not during the build.
    with ThreadPoolExecutor(1) as pool:
        build = pool.submit(timed, index.prepare, END(3, 8))
        while not build.done():
            waits["add"].append(timed(index.add, split.queries[len(waits["add"])]))
            waits["search"].append(timed(index.search, split.queries[0]))
            time.sleep(0.02)
    print(f"{split.title()}: every row's top 10 {itself:,.0f} ms, END {build.result():,.0f} ms")
    for name, taken in waits.items():
        print(f"  {name} meanwhile: median {np.median(taken):.1f} ms, slowest {max(taken):.1f} ms")


def changing(splits: list[Split], threads: int) -> None:
    for split in splits:
        live(split, threads)
    beside_a_build(splits[0], threads)


def features(split: Split, threads: int, rows: int) -> dict[str, float]:
    """What ranking_host.cpp times through C++."""
    split = enlarged(split, rows)
    index, queries = Index(dimension=split.gallery.shape[1], threads=threads), split.queries[:500]
    times = {"build": timed(index.add, split.gallery), "500 queries": timed(index.search, queries)}
    allow, groups = split.gallery_cameras == 1, split.gallery_ids.astype(np.int32)
    for name, call in {
        "one query": index.search,
        "filtered": lambda query: index.search(query, allow=allow),
        "grouped": lambda query: index.search(query, groups=groups),
        "threshold": lambda query: index.search(query, threshold=0.6),
        "auto": lambda query: index.search(query, rerank="auto"),
        "add one": index.add,
        "remove one": lambda _: index.remove(len(index) - 1),
    }.items():
        times[name] = float(np.median([timed(call, query) for query in queries[:31]]))
    return times


def command(split: Split, rows: int) -> float:
    """`reidsdk search` of one picture in a stored gallery, from start to exit."""
    picture = find_images(Path(reidsdk.__file__).parent)[0]
    with TemporaryDirectory() as folder, Embedder() as embedder:
        width, split = embedder.card.dimension, enlarged(split, rows)
        split = split._replace(gallery=np.resize(split.gallery, (rows, width)))
        with Gallery(f"{folder}/g.db", embedder) as gallery:
            fill(gallery, split, 0, rows)
        words = [Path(sys.executable).with_name("reidsdk"), "search", picture, f"{folder}/g.db"]
        return timed(subprocess.run, words, check=True, capture_output=True)


def every_feature(split: Split, threads: int) -> None:
    for rows in (1000, 1_000_000):
        times = features(split, threads, rows) | {"command": command(split, rows)}
        print(f"{rows:,} rows, ms:", ", ".join(f"{name} {t:.3f}" for name, t in times.items()))
