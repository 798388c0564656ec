"""Scores rerank="auto" beside cosine, END and k-reciprocal, on full and on thin galleries.

python benchmarks/auto.py MARKET_1501 CUHK01 [--model MODEL] [--saved VECTORS.npz]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from reidsdk import END, Embedder, KReciprocal
from reidsdk.datasets import Crop, Dataset, read_dataset
from reidsdk.evaluation.scoring import Trial
from reidsdk.evaluation.vectors import embed_paths
from reidsdk.ranking import Rerank

METHODS: dict[str, Rerank] = {
    "cosine": None,
    "END(3, 8, 2)": END(3, 8, 2),
    "k-reciprocal": KReciprocal(),
    "auto": "auto",
}


def thinned(dataset: Dataset, pictures: int, distractors: bool, seed: int) -> Dataset:
    """Keeps at most `pictures` gallery crops of each person who is asked for."""
    rng, asked = np.random.default_rng(seed), {crop.person for crop in dataset.query}
    crops: dict[str, list[Crop]] = defaultdict(list)
    for row in rng.permutation(len(dataset.gallery)):
        crop = dataset.gallery[row]
        if len(crops[crop.person]) < pictures if crop.person in asked else distractors:
            crops[crop.person].append(crop)
    return replace(dataset, gallery=tuple(crop for each in crops.values() for crop in each))


def galleries(market: Dataset, cuhk01: list[Dataset]) -> Iterator[tuple[str, list[Dataset]]]:
    """Each row of the table, and its random draws."""
    yield "Market-1501", [market]
    for distractors in (False, True):
        for pictures in (1, 2, 4):
            name = f"{pictures} a person" + (", with distractors" if distractors else "")
            yield name, [thinned(market, pictures, distractors, seed) for seed in range(3)]
    yield "CUHK01, 100 people", cuhk01
    crops = cuhk01[0].train + cuhk01[0].query + cuhk01[0].gallery
    first, second = (tuple(crop for crop in crops if crop.camera == name) for name in "12")
    yield "CUHK01, all people", [Dataset("CUHK01", (), first, second)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("market", type=Path)
    parser.add_argument("cuhk01", type=Path)
    parser.add_argument("--model", type=Path, help="default: the starter model")
    parser.add_argument("--saved", type=Path, help="what `reidsdk embed` wrote for these pictures")
    options = parser.parse_args()

    market = read_dataset(options.market)
    cuhk01 = [read_dataset(options.cuhk01, seed=seed) for seed in range(10)]
    crops = market.query + market.gallery + cuhk01[0].train + cuhk01[0].query + cuhk01[0].gallery
    found = embed_paths(Embedder(options.model), [crop.path for crop in crops], saved=options.saved)

    print(f"| Gallery | {' | '.join(METHODS)} | auto - cosine, worst draw |")
    print("|---" * (len(METHODS) + 2) + "|")
    for name, draws in galleries(market, cuhk01):
        trials = (Trial.of(draw, found) for draw in draws)
        reports = [[trial.score(rerank) for rerank in METHODS.values()] for trial in trials]
        scores = 100 * np.array([[(r.cmc[0], r.mean_ap) for r in row] for row in reports])
        cells = ["{:.1f} / {:.1f}".format(*mean) for mean in scores.mean(axis=0)]
        worst = "{:+.1f} / {:+.1f}".format(*(scores[:, -1] - scores[:, 0]).min(axis=0))
        print(f"| {name} | {' | '.join(cells)} | {worst} |", flush=True)


if __name__ == "__main__":
    main()
