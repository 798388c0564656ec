"""Derives a model's default thresholds, and with --store writes them into its card.

    python benchmarks/default_thresholds.py DATA MODEL [--store]

DATA is as for starter.py, and only the people held out of its training sets are read. Strangers
whom one camera saw are the most alike, so those pairs set the thresholds. Their cosine is measured
down to one pair in a thousand, and carried further along a straight line in atanh(cosine) against
log(rate). Intel's card is in models/named.py, where the printed values go.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from starter import held_out

from reidsdk import Embedder
from reidsdk.embedding.model_file import write_card
from reidsdk.models.card import DEFAULT_RATE, DEFAULT_SIZES, default_thresholds

MEASURED = np.geomspace(0.05, 0.001, 12)


def scores(embedder, dataset):
    """The cosines of strangers in one camera, and each crop's best with its person in another."""
    crops = list(dict.fromkeys(dataset.query + dataset.gallery))
    vectors = embedder.embed([crop.path for crop in crops])
    people, cameras = (np.array([getattr(c, name) for c in crops]) for name in ("person", "camera"))
    cosines, person, camera = (
        vectors @ vectors.T,
        people[:, None] == people,
        cameras[:, None] == cameras,
    )
    return cosines[camera & ~person], np.where(person & ~camera, cosines, -1).max(axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("--store", action="store_true", help="rewrite the model's file")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    with Embedder(options.model, threads=options.threads) as embedder:
        strangers, known = zip(*(scores(embedder, d) for d in held_out(options.data)), strict=True)
    tail = np.mean([np.arctanh(np.quantile(each, 1 - MEASURED)) for each in strangers], axis=0)
    line = np.polyfit(np.log(MEASURED), tail, 1)
    cosines = np.tanh(np.polyval(line, np.log(DEFAULT_RATE / np.array(DEFAULT_SIZES))))
    passing = (np.concatenate(known)[:, None] >= cosines).mean(axis=0)
    values = cosines.round(3).tolist(), passing.round(2).tolist()
    print(f"sizes {DEFAULT_SIZES}\nsimilarities {values[0]}\ntrue-match rates {values[1]}")
    if options.store:
        fitted = tuple(each for each in embedder.card.thresholds if not each.default)
        thresholds = fitted + default_thresholds(*values)
        write_card(embedder.path, replace(embedder.card, thresholds=thresholds))


if __name__ == "__main__":
    main()
