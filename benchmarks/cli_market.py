"""Runs `reidsdk evaluate` on Market-1501, and checks its figures with torchreid's evaluator."""

import argparse
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

from reidsdk import END, Index

END_OPTION = "end:t=3,m=8,c=2"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("market", type=Path, help="the folder that holds query/")
    parser.add_argument("torchreid", type=Path, help="its source, with the Cython evaluator built")
    parser.add_argument("--vectors", default="market.npz", help="made, or reused if it exists")
    arguments = parser.parse_args()
    sys.path.append(str(arguments.torchreid / "torchreid" / "metrics" / "rank_cylib"))
    evaluate_cy = import_module("rank_cy").evaluate_cy

    command = [sys.executable, "-c", "from reidsdk.cli import main; main()", "evaluate", "--json"]
    command += [str(arguments.market), "--vectors", arguments.vectors, "--rerank", END_OPTION]
    ours = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    # The labels are read again here, so that the check covers the data set's reader too.
    with np.load(arguments.vectors) as saved:
        paths, vectors = [Path(path) for path in saved["paths"]], saved["vectors"]
    people = np.array([int(path.name.split("_")[0]) for path in paths])
    cameras = np.array([int(path.name.split("_")[1][1]) for path in paths])
    folders = np.array([path.parent.name for path in paths])
    query, gallery = folders == "query", (folders == "bounding_box_test") & (people != -1)
    matrices = [
        1 - vectors[query] @ vectors[gallery].T,
        Index(vectors[gallery]).distances(vectors[query], rerank=END(t=3, m=8, c=2)),
    ]

    print(f"{ours['model']} {ours['fingerprint']}, {query.sum()} x {gallery.sum()}")
    gaps = []
    for result, matrix in zip(ours["results"], matrices, strict=True):
        labels = people[query], people[gallery], cameras[query], cameras[gallery]
        cmc, mean_ap = evaluate_cy(matrix, *labels, len(result["cmc"]))
        gaps += [np.abs(cmc - result["cmc"]).max(), abs(mean_ap - result["mean_ap"])]
        print(
            f"{result['ranking']:16} Rank-1 / mAP: reidsdk {result['cmc'][0]:.4%} / "
            f"{result['mean_ap']:.4%}, torchreid {cmc[0]:.4%} / {mean_ap:.4%}"
        )
    print(f"Largest difference in mAP or at any rank: {max(gaps):.1e}")
    if max(gaps) > 1e-5:
        sys.exit("The two evaluators disagree.")


if __name__ == "__main__":
    main()
