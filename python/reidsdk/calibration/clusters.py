"""Which unlabelled tracks are one person: a tree of merges, and where to cut it.

A merge's score is the mean cosine between its two groups, corrected for their cameras. Groups from
different cameras may owe a low cosine to the view. Groups that several cameras each saw, and the
same ones, have no such excuse. Within one camera the score is the plain mean cosine.

No one threshold suits every site. The more people there are, the closer each one's nearest
look-alike, and the poorer the pictures, the weaker a person's own links. So a cut is judged by its
own clusters, and the lowest is taken that is at least

    _BASE + _STRANGERS * (median cosine of a cluster with its second nearest)
          + _OWN * (median score of a cluster's weakest merge)
          + _RARITY * log(clusters / clusters of several pictures)

The second nearest is a stranger even if the cut has parted a person in two. The last term raises
the cut where hardly anybody comes back, so that the few merges there are mostly look-alikes. The
weights were fitted on training sets alone, as sites of 1 to 600 people.
"""

import math
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from reidsdk.calibration.sightings import Sightings, spread, sums
from reidsdk.calibration.site import estimate_casts, remove_casts
from reidsdk.ranking import Index
from reidsdk.ranking.linkage import Floats, Rows, Tree, link, numbered

LOWEST, _HIGHEST = 0.25, 0.8
_BASE, _STRANGERS, _OWN, _RARITY = 0.14, 0.418, 0.291, 0.0725
# A merge's distance is scaled from the least factor, for one camera against another, up by these
# for the share of cameras in common and for the lesser group's number of cameras.
_LEAST_FACTOR, _COMMON, _SEVERAL = 5 / 6, 1 / 6, 1 / 3
_LEAST_COSINE = 0.2
_COPY = 0.995  # A copy of a picture says nothing of how alike a person's pictures are.
_SAMPLE = 256
_STEP, _SETTLED = 0.02, 0.003
# A cluster of at most this share of the usual size is more often someone's poor crops than a new
# person, so it joins a full-sized one at a cosine this much below what any other merge needs.
_STRAY_SIZE, _STRAY_ALLOWANCE = 0.3, 0.06
# A merge is doubtful if it clears the threshold by less than this.
_DOUBT = 0.08

_Values = TypeVar("_Values", float, NDArray[np.float64])


class Clusters(NamedTuple):
    """Each row's person from 0, the threshold, and the rows that only just joined theirs."""

    people: Rows
    threshold: float
    doubtful: NDArray[np.bool_]


def cluster(
    seen: Sightings,
    threshold: float | None,
    threads: int | None,
    margin: float = 0.0,
    device: str = "cpu",
) -> Clusters:
    """Takes the casts out of the tracks, and clusters them. `margin` raises a chosen threshold."""
    if not len(seen.rows):
        return Clusters(seen.track, threshold or LOWEST, np.empty(0, np.bool_))
    (rows, camera), apart = seen.pooled(), seen.apart
    rows = remove_casts(rows.copy(), estimate_casts(rows, camera, threads, device)[0], camera)
    tree = link(
        rows, least_cosine(LOWEST if threshold is None else threshold), apart, threads, device
    )
    tree = _scored(tree, camera)
    if threshold is None:
        threshold = LOWEST
        while (short := _wanted(rows, tree, threshold) - threshold) > _SETTLED:
            threshold += min(short, _STEP + short / 2)
        threshold = round(threshold + margin, 3)
    least = least_cosine(threshold, _STRAY_ALLOWANCE)
    people = _with_strays(rows, tree.cut(threshold), least, apart, threads, device)
    parts = tree.cut(threshold + _DOUBT)
    order = np.lexsort((parts, -np.bincount(parts)[parts], people))
    largest = parts[order[np.unique(people[order], return_index=True)[1]]]
    return Clusters(people[seen.track], threshold, (parts != largest[people])[seen.track])


def least_cosine(threshold: float, allowance: float = 0.0) -> float:
    """The lowest mean cosine at which a merge can pass."""
    return min(threshold, max(_LEAST_COSINE, 1 - (1 - threshold) / _LEAST_FACTOR - allowance))


def merge_score(cosine: _Values, both: _Values, either: _Values, fewer: _Values) -> _Values:
    """Corrects a mean cosine by how many cameras saw both groups, either, and the less seen."""
    factor = _LEAST_FACTOR + _COMMON * both / either + _SEVERAL * (1 - 1 / fewer)
    return 1 - (1 - cosine) * factor


def _scored(tree: Tree, camera: Rows) -> Tree:
    """The tree with scores for heights. A merge scores no higher than those beneath it."""
    parents, scores = tree.parent.tolist(), tree.height.tolist()
    cameras, lowest = [1 << code for code in camera.tolist()], [math.inf] * len(camera)
    for row in tree.order.tolist():
        parent = parents[row]
        one, other = cameras[row], cameras[parent]
        cameras[parent] |= one
        counts = (one & other).bit_count(), cameras[parent].bit_count()
        score = merge_score(scores[row], *counts, min(one.bit_count(), other.bit_count()))
        scores[row] = lowest[parent] = min(score, lowest[row], lowest[parent])
    return replace(tree, height=np.array(scores, np.float32))


def _wanted(rows: Floats, tree: Tree, threshold: float) -> float:
    label = tree.cut(threshold)
    sizes, means = _means(rows, label)
    strangers = 0.0
    if len(means) > 1:
        some = spread(len(means), _SAMPLE)
        scores = means[some] @ means.T
        scores[np.arange(len(some)), some] = -1
        place = -min(2, len(means) - 1)
        strangers = min(threshold, np.median(np.partition(scores, place)[:, place]))
    merged = tree.height >= threshold
    weakest = np.ones(len(sizes), np.float32)
    np.minimum.at(weakest, label[merged], tree.height[merged])
    several = weakest < _COPY
    if not several.any():
        return threshold
    rarity = math.log((len(sizes) + 1) / (np.count_nonzero(several) + 1))
    own = np.median(weakest[several])
    return min(_HIGHEST, float(_BASE + _STRANGERS * strangers + _OWN * own + _RARITY * rarity))


def _with_strays(
    rows: Floats, label: Rows, least: float, apart: Rows, threads: int | None, device: str
) -> Rows:
    sizes, means = _means(rows, label)
    small = sizes <= _STRAY_SIZE * np.quantile(sizes, 0.75)
    if not small.any():
        return label
    strays, full = np.flatnonzero(small), np.flatnonzero(~small)
    index = Index(means[full], device=device, threads=threads)
    nearest = full[index.search(means[strays], 1).indices[:, 0]]
    near = np.einsum("ij,ij->i", means[strays], means[nearest]) >= least
    target = np.arange(len(sizes))
    target[strays[near]] = nearest[near]
    pairs = label[apart]
    clashing = pairs[:, target[pairs[0]] == target[pairs[1]]]
    target[clashing] = clashing
    return numbered(target[label])


def _means(rows: Floats, label: Rows) -> tuple[Rows, Floats]:
    sizes, means = np.bincount(label), sums(rows, label)
    means /= sizes[:, None].astype(np.float32)
    return sizes, means
