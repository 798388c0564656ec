"""Choosing END's settings, which its paper does not give, on people who were not trained on."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from reidsdk.datasets import Crop
from reidsdk.datasets.dataset import JUNK
from reidsdk.datasets.splits import shuffled
from reidsdk.evaluation.scoring import Trial
from reidsdk.progress import Progress
from reidsdk.ranking import END, Mahalanobis
from reidsdk.training.network import DualPyramidNetwork
from reidsdk.training.pictures import embed_crops

_NEIGHBOURHOODS = [
    (t, m, c)
    for t, m, c in product((1, 2, 3, 4, 6), (1, 2, 4, 8, 12), (0, 1, 2))
    if m >= (t - 1) * c and (t > 1 or c == 0)
]
_WEIGHTS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
_METRIC_CROPS = 20_000


def fit_metric(
    network: DualPyramidNetwork, crops: Sequence[Crop], progress: Progress | None = None
) -> Mahalanobis:
    """Fits the Mahalanobis metric to the network's vectors of 20,000 of the crops at most."""
    crops = [crop for crop in crops if crop.person != JUNK]
    turn = {person: n for n, person in enumerate(shuffled((crop.person for crop in crops), 0))}
    chosen = sorted(crops, key=lambda crop: turn[crop.person])[:_METRIC_CROPS]
    vectors = embed_crops(network, chosen, progress)
    return Mahalanobis.fit(vectors, np.array([crop.person for crop in chosen]))


def choose_end(
    trial: Trial, mahalanobis: Mahalanobis | None = None, progress: Progress | None = None
) -> END:
    """The t, m, c and weight with the best mAP on `trial`, which must not be the test split.

    Neighbourhoods are compared alone and at equal weight with the metric, and then every weight
    is tried with the best. Of equals, the smaller neighbourhood wins. The choice suits galleries
    with about as many pictures of a person as the trial's.
    """
    scores: dict[END, float] = {}
    first = (1.0,) if mahalanobis is None else (0.5, 1.0)
    others = [] if mahalanobis is None else [each for each in _WEIGHTS if each not in first]
    total = len(_NEIGHBOURHOODS) * len(first) + len(others)

    def best_after(candidates: list[END]) -> END:
        for candidate in candidates:
            scores[candidate] = trial.score(candidate).mean_ap
            if progress:
                progress(len(scores), total)
        return max(scores, key=scores.__getitem__)

    best = best_after([END(*size, mahalanobis, each) for size in _NEIGHBOURHOODS for each in first])
    return best_after([replace(best, end_weight=each) for each in others])
