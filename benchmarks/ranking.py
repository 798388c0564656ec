"""Times search, re-ranking and evaluation beside FAISS, USearch, NumPy and torchreid.

    python benchmarks/ranking.py [--vectors SAVED.npz ...] [--torchreid CHECKOUT] [--only PART ...]

Each SAVED.npz holds a real test split: `queries`, `gallery`, `query_ids`, `gallery_ids`,
`query_cameras` and `gallery_cameras`. CHECKOUT is torchreid's source with its Cython evaluator
built. Without them, the vectors are generated and torchreid is left out.
"""

import argparse
from pathlib import Path

import numpy as np
import ranking_live
import ranking_peers
import ranking_rerank
import ranking_search
from ranking_data import Split, generated
from threadpoolctl import threadpool_limits

from reidsdk import _core

PARTS = ["batch", "single", "small", "hard", "rerank", "evaluate", "memory"]
PARTS += ["fast-scan", "hnsw", "live", "features"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--vectors", type=Path, nargs="*", default=[])
    parser.add_argument("--torchreid", type=Path)
    parser.add_argument("--only", choices=PARTS, nargs="*", default=PARTS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--hnsw-rows", type=int, default=300_000, help="the largest graph")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the HNSW graphs")
    given = parser.parse_args()
    threads = given.threads
    real = [Split(path.stem, **np.load(path)) for path in given.vectors]
    people = generated("people", 3368, 15_913, 256)
    splits = real or [people]
    parts = {
        "batch": lambda: ranking_search.batches(real, threads),
        "single": lambda: ranking_search.single_queries(real, threads),
        "small": lambda: ranking_search.small_calls(threads),
        "hard": lambda: ranking_search.hard_data(threads),
        "rerank": lambda: ranking_rerank.reranking(splits, given.torchreid, threads),
        "evaluate": lambda: ranking_rerank.evaluation(splits, given.torchreid, threads),
        "memory": lambda: ranking_rerank.memory(threads),
        "fast-scan": lambda: ranking_peers.approximate_scans([*real, people], threads),
        "hnsw": lambda: ranking_peers.hnsw(splits[0], threads, given.hnsw_rows, given.cache),
        "live": lambda: ranking_live.changing([*real, people], threads),
        "features": lambda: ranking_live.every_feature(people, threads),
    }
    print(f"{threads} threads, {_core.simd_level()}. A ratio is the fastest peer's time over ours.")
    with threadpool_limits(threads):
        for part in given.only:
            print(f"\n{part}")
            parts[part]()


if __name__ == "__main__":
    main()
