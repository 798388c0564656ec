"""Scores models on cameras that they were not trained on, and on Market-1501.

    python benchmarks/unseen.py DATA MODEL... [--sets four ward market] [--auto] [--store]

DATA holds PETA_dataset/ (for VIPeR, GRID, PRID and i-LIDS), WARD/ at any depth, and
Market-1501-v15.09.15/. "The four" are each the mean of ten seeded splits.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from reidsdk import Embedder, evaluate
from reidsdk.datasets import Crop, Dataset, read_dataset
from reidsdk.embedding import find_images
from reidsdk.embedding.model_file import read_card, write_card
from reidsdk.evaluation.scoring import Trial
from reidsdk.evaluation.vectors import embed_test_split

SPLITS = 10


def viper(people, random):
    """Half of the 632 people, camera 1 against camera 2."""
    pairs = [sorted(own, key=lambda path: path.stem[-1]) for own in people.values()]
    return [pairs[row] for row in random.permutation(len(pairs))[:316]], []


def grid(people, random):
    """125 of the 250 pairs, among all 775 distractors."""
    pairs = [own for person, own in people.items() if person <= 250]
    others = [own[0] for person, own in people.items() if person > 250]
    return [pairs[row] for row in random.permutation(len(pairs))[:125]], others


def prid(people, random):
    """100 of the 200 people whom both cameras saw, among the 549 whom only camera b saw."""
    others = [p for person, own in people.items() if person > 200 for p in own if p.stem[-1] == "b"]
    return [people[person] for person in random.permutation(200)[:100] + 1], others


def ilids(people, random):
    """60 of the 119 people, with one query and one gallery picture each."""
    chosen = random.permutation([person for person in people if person != 120])[:60]
    return [random.permutation(people[person])[:2] for person in chosen], []


THE_FOUR = {"VIPeR": viper, "GRID": grid, "PRID": prid, "i-LID": ilids}


def single_shot(embedder, folder, split):
    """Rank-1, as a mean over the splits."""
    paths, people = find_images(folder), defaultdict(list)
    for path in paths:
        people[int(path.name.partition("_")[0])].append(path)
    vectors, scores = dict(zip(paths, embedder.embed(paths), strict=True)), []
    for seed in range(SPLITS):
        pairs, others = split(people, np.random.default_rng(seed))
        gallery = [pair[1] for pair in pairs] + others
        report = evaluate(
            np.array([vectors[pair[0]] for pair in pairs]),
            np.array([vectors[path] for path in gallery]),
            query_ids=range(len(pairs)),
            gallery_ids=range(len(gallery)),
        )
        scores.append(float(report.cmc[0]))
    return np.mean(scores)


def ward(data):
    """Every second picture, with every third of those as a query."""
    paths = find_images(next(data.glob("**/WARD/")))[::2]
    crops = [Crop(path, path.name[:4], path.name[4:8]) for path in paths]
    gallery = (crop for row, crop in enumerate(crops) if row % 3)
    return Dataset("WARD", (), tuple(crops[::3]), tuple(gallery))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--sets", nargs="+", default=["four", "ward", "market"])
    parser.add_argument("--auto", action="store_true", help='also score with rerank="auto"')
    parser.add_argument("--store", action="store_true", help="put the scores in the card")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    data = options.data
    readers = {"ward": ward, "market": lambda data: read_dataset(data / "Market-1501-v15.09.15")}
    for model in options.models:
        embedder = Embedder(model, threads=options.threads)
        print(model)
        accuracy = dict(embedder.card.accuracy)
        if "four" in options.sets:
            scores = {
                name: single_shot(embedder, data / "PETA_dataset" / name, split)
                for name, split in THE_FOUR.items()
            }
            scores["mean"] = accuracy["unseen_rank1"] = np.mean(list(scores.values()))
            print("  Rank-1:", ", ".join(f"{name} {100 * s:.1f}" for name, s in scores.items()))
        for dataset in (readers[name](data) for name in options.sets if name != "four"):
            trial = Trial.of(dataset, embed_test_split(embedder, dataset))
            for rerank in (None, "auto")[: 1 + options.auto]:
                report = trial.score(rerank)
                scored = f"{100 * report.cmc[0]:.2f} / {100 * report.mean_ap:.2f}"
                print(f"  {dataset.name}, {rerank or 'cosine'}: {scored}", flush=True)
                if dataset.name != "WARD" and rerank is None:
                    accuracy |= {"rank1": float(report.cmc[0]), "mean_ap": report.mean_ap}
        if options.store:
            write_card(embedder.path, replace(read_card(embedder.path), accuracy=accuracy))


if __name__ == "__main__":
    main()
