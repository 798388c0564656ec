"""Scoring a trained network, and choosing END's settings, on people who were not trained on."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import product

import numpy as np

from reidsdk.calibration.trained import trained_people
from reidsdk.datasets import Crop, Dataset
from reidsdk.datasets.dataset import JUNK
from reidsdk.datasets.splits import shuffled
from reidsdk.errors import InputError
from reidsdk.evaluation.scoring import Trial, too_few_people
from reidsdk.progress import Progress
from reidsdk.ranking import END, Mahalanobis
from reidsdk.training.checkpoint import Checkpoint
from reidsdk.training.network import DualPyramidNetwork
from reidsdk.training.pictures import embed_crops

_NEIGHBOURHOODS = [
    (t, m, c)
    for t, m, c in product((1, 2, 3, 4, 6), (1, 2, 4, 8, 12), (0, 1, 2))
    if m >= (t - 1) * c and (t > 1 or c == 0)
]
_WEIGHTS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
_METRIC_CROPS = 20_000


def trial_of(
    network: DualPyramidNetwork, dataset: Dataset, progress: Progress | None = None
) -> Trial:
    """The data set's queries and gallery with the network's vectors, ready to score."""
    vectors = embed_crops(network, dataset.query + dataset.gallery, progress)
    return Trial(dataset, vectors[: len(dataset.query)], vectors[len(dataset.query) :])


def scored(
    checkpoint: Checkpoint,
    dataset: Dataset,
    part: Dataset,
    stage: Callable[[str], AbstractContextManager[Progress | None]],
) -> Checkpoint:
    """The checkpoint with its scores on `dataset`'s test split and on `part`'s held-out people.

    People whom this network or a forerunner has trained on are left out. A split that cannot then
    be trusted gets a reason in place of a score, since it must not cost the user their network.
    """
    network, provenance = checkpoint.network, checkpoint.provenance
    accuracy, end, reasons = {}, None, []
    trained = {crop.person for crop in part.train}
    for prefix, title, whole in (("", "test split", dataset), ("held_out_", "held out", part)):
        if not (whole.query and whole.gallery):
            continue
        crops = whole.query + whole.gallery
        known = trained | trained_people(checkpoint.card(), crops)
        split = whole.without({crop.path for crop in crops if crop.person in known})
        try:
            if reason := too_few_people(split):
                left_out = len(split.query) < len(whole.query)
                raise InputError(reason + " (people who were trained on do not count)" * left_out)
            with stage("Scoring") as progress:
                trial = trial_of(network, split, progress)
            report = trial.score()
            accuracy[f"{prefix}rank1"] = float(report.cmc[0])
            accuracy[f"{prefix}mean_ap"] = report.mean_ap
            if whole is part:
                with stage("Choosing END's settings") as progress:
                    best = choose_end(trial, fit_metric(network, part.train), progress)
                accuracy["held_out_end_mean_ap"] = trial.score(best).mean_ap
                end = {"t": best.t, "m": best.m, "c": best.c, "end_weight": best.end_weight}
        except InputError as error:
            reasons.append(f"{title}: {error}")
    told = replace(provenance, accuracy=accuracy, end=end, unscored="; ".join(reasons))
    return Checkpoint(network, told)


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
