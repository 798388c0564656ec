"""Times search, re-ranking and evaluation beside FAISS, NumPy and torchreid, on the same threads.

    python benchmarks/ranking.py [--vectors SAVED.npz ...] [--torchreid CHECKOUT] [--only PART ...]

Each SAVED.npz holds a real test split: `queries`, `gallery`, `query_ids`, `gallery_ids`,
`query_cameras` and `gallery_cameras`. CHECKOUT is torchreid's source with its Cython evaluator
built. Without them, the vectors are generated and torchreid is left out.
"""

import argparse
from pathlib import Path

import numpy as np
import ranking_rerank
import ranking_search
from ranking_data import Split, generated
from threadpoolctl import threadpool_limits

from reidsdk import _core

PARTS = ["batch", "single", "small", "hard", "rerank", "evaluate", "memory"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--vectors", type=Path, nargs="*", default=[])
    parser.add_argument("--torchreid", type=Path)
    parser.add_argument("--only", choices=PARTS, nargs="*", default=PARTS)
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    threads = given.threads
    real = [Split(path.stem, **np.load(path)) for path in given.vectors]
    splits = real or [generated("people", 3368, 15_913, 512)]
    parts = {
        "batch": lambda: ranking_search.batches(real, threads),
        "single": lambda: ranking_search.single_queries(real, threads),
        "small": lambda: ranking_search.small_calls(threads),
        "hard": lambda: ranking_search.hard_data(threads),
        "rerank": lambda: ranking_rerank.reranking(splits, given.torchreid, threads),
        "evaluate": lambda: ranking_rerank.evaluation(splits, given.torchreid, threads),
        "memory": lambda: ranking_rerank.memory(threads),
    }
    print(f"{threads} threads, {_core.simd_level()}. A ratio is the fastest peer's time over ours.")
    with threadpool_limits(threads):
        for part in given.only:
            print(f"\n{part}")
            parts[part]()


if __name__ == "__main__":
    main()
