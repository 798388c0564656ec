"""Where to cut a tree of merges so that its clusters are people."""

import numpy as np

from reidsdk.calibration.sightings import spread, sums
from reidsdk.ranking.linkage import Floats, Tree

LOWEST = 0.2
_SAMPLE = 256
_SETTLED = 0.005


def choose_threshold(rows: Floats, tree: Tree) -> float:
    """The lowest cut that stands clear of how alike its own clusters are."""
    threshold = LOWEST
    while (wanted := _wanted(rows, tree, threshold)) > threshold + _SETTLED:
        threshold = wanted
    return threshold


def _wanted(rows: Floats, tree: Tree, threshold: float) -> float:
    cluster = tree.cut(threshold)
    sizes = np.bincount(cluster)
    means = sums(rows, cluster) / sizes[:, None].astype(np.float32)
    some = spread(len(means), _SAMPLE)
    scores = means[some] @ means.T
    scores[np.arange(len(some)), some] = -1
    strangers = min(threshold, np.median(scores.max(axis=1))) if len(means) > 1 else 0
    several = sizes > 1
    inside = (sizes * np.einsum("ij,ij->i", means, means) - 1)[several] / (sizes[several] - 1)
    own = np.median(inside) if several.any() else threshold
    return float(0.02 + 0.55 * strangers + 0.32 * own + 0.1 * (1 - several.mean()))
