"""Fits thresholds on half of a data set's test people, and counts the other half's false matches.

python benchmarks/gallery_thresholds.py Market-1501-v15.09.15
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reidsdk import Embedder, Gallery, ModelCard
from reidsdk.calibration.thresholds import calibration_crops
from reidsdk.datasets import read_dataset
from reidsdk.evaluation.vectors import embed_paths
from reidsdk.gallery import measure_scores

SIZES, RATES, FOLDS = (100, 1000, 5000), (0.001, 0.01, 0.05, 0.1), 5


def strangers_best(
    vectors: NDArray[np.float32], people: NDArray[np.str_], size: int, random: np.random.Generator
) -> NDArray[np.float64]:
    """Each fifth of the people in turn is searched for in galleries drawn from the rest."""
    card, best = ModelCard("any", "any", 1, 1, vectors.shape[1]), []
    for fold in np.array_split(random.permutation(np.unique(people)), FOLDS):
        strange = np.isin(people, fold)
        for _ in range(max(1, 1000 // size)):
            rows = random.choice(np.flatnonzero(~strange), size, replace=False)
            with Gallery(":memory:", card) as gallery:
                gallery.add(rows, vectors[rows])
                best += [hit.similarity for (hit,) in gallery.search(vectors[strange], 1)]
    return np.array(best)


def report(
    vectors: NDArray[np.float32], people: NDArray[np.str_], cameras: NDArray[np.str_], splits: int
) -> None:
    results = defaultdict(list)
    for seed in range(splits):
        random, names = np.random.default_rng(seed), np.unique(people)
        fit = np.isin(people, random.permutation(names)[: len(names) // 2])
        for size in (size for size in SIZES if size < 0.7 * np.sum(~fit)):
            scores = measure_scores(
                vectors[fit], people[fit], cameras=cameras[fit], gallery_size=size
            )
            best = strangers_best(vectors[~fit], people[~fit], size, random)
            for rate in RATES:
                rows = results[size, rate]
                if rate >= scores.lowest_rate:
                    fitted = scores.threshold(rate)
                    ratio = np.mean(best >= fitted.similarity) / rate
                    rows.append((fitted.similarity, fitted.true_match_rate, ratio))
    print("gallery   rate  refused  cosine  known  measured / asked: mean, range, within 1.5x")
    for (size, rate), rows in results.items():
        line = f"{size:7,} {rate:6.1%} {splits - len(rows):4} of {splits}"
        if rows:
            cosine, known, ratio = np.array(rows).T
            line += (
                f" {cosine.mean():6.3f} {known.mean():6.1%}  {ratio.mean():.2f}  "
                f"{ratio.min():.2f} to {ratio.max():.2f}  "
                f"{np.sum((ratio >= 1 / 1.5) & (ratio <= 1.5))} of {len(rows)}"
            )
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--vectors", type=Path, help="a file from `reidsdk embed`")
    parser.add_argument("--splits", type=int, default=10)
    given = parser.parse_args()
    crops = calibration_crops(read_dataset(given.data))
    found = embed_paths(Embedder(given.model), [crop.path for crop in crops], saved=given.vectors)
    people, cameras = np.array([(crop.person, crop.camera or "") for crop in crops]).T
    report(found.vectors, people, cameras, given.splits)


if __name__ == "__main__":
    main()
