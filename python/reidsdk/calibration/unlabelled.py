"""Thresholds for a false-match rate, with no person labels.

Strangers come free: two tracks that one camera saw at once are different people, and so are nearly
all random pairs. The few pairs that are one person have the highest scores, just where the
threshold lies, so clustering sets them aside, and the rest are measured as labelled crops would be.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from reidsdk.calibration.clusters import cluster
from reidsdk.calibration.sightings import Sightings, pool, spread
from reidsdk.calibration.site import Site
from reidsdk.calibration.thresholds import (
    MIN_PEOPLE,
    Scores,
    check_rate,
    check_size,
    measure_scores,
)
from reidsdk.errors import InputError
from reidsdk.labels import Names
from reidsdk.models.card import Threshold

# Rarer false matches come from the very look-alikes that clustering takes for one person.
LOWEST_RATE = 0.025
# Cutting this much higher than for grouping leaves more of them among the strangers.
_MARGIN = 0.04
# At least this many people's worth of searches must match falsely.
_LEAST_MATCHED = 1.5
_MAX_ROWS = 8192
_RATES = (LOWEST_RATE, 0.035, 0.05, 0.07, 0.1, 0.14, 0.2)


def estimate_threshold(
    vectors: ArrayLike,
    cameras: Names = None,
    tracks: Names = None,
    spans: ArrayLike | None = None,
    *,
    gallery_size: int,
    false_match_rate: float = 0.05,
    site: Site | None = None,
    pooled: bool = False,
    threads: int | None = None,
) -> Threshold:
    """The cosine that a stranger reaches in about `false_match_rate` of searches, with no labels.

    Its `true_match_rate` is on the hopeful side, as only easy matches are found unaided.

    Args:
        vectors, cameras, tracks, spans, threads: As for `group`.
        gallery_size: How many such vectors will be searched.
        site: Places it for vectors after `site.apply`.
        pooled: Places it for whole tracks.

    Raises:
        InputError: The rate is under 2.5 %, which needs labels, or there are too few people.
    """
    check_rate(false_match_rate)
    check_size(gallery_size)
    if false_match_rate < LOWEST_RATE:
        raise InputError(
            f"a false-match rate of {false_match_rate:g} cannot be placed with no labels; ask for "
            f"{LOWEST_RATE:g} or more, or fit it on labelled crops with `reidsdk threshold`"
        )
    seen = Sightings.of(vectors, site.dimension if site else None, cameras, tracks, spans)
    scores = _scores(seen, gallery_size, site, pooled, threads)
    if scores is None or not _supports(scores, false_match_rate):
        raise InputError(
            f"these {len(seen.rows):,} vectors show too few people for a false-match rate of "
            f"{false_match_rate:g} in a gallery of {gallery_size:,}; give more (at least "
            f"{max(MIN_PEOPLE, _LEAST_MATCHED / false_match_rate):.0f} people, some seen twice), "
            "or ask for a higher rate or a smaller gallery"
        )
    return _threshold(scores, false_match_rate, site)


def site_thresholds(
    seen: Sightings, gallery_size: int, site: Site, threads: int | None
) -> tuple[Threshold, ...]:
    """The thresholds for each of several rates that `seen` can support, after `site.apply`."""
    scores = _scores(seen, gallery_size, site, False, threads)
    found = []
    for rate in _RATES:
        with suppress(InputError):  # Known people would pass hardly more often than strangers.
            if scores and _supports(scores, rate):
                found.append(_threshold(scores, rate, site))
    return tuple(found)


def _scores(
    seen: Sightings, gallery_size: int, site: Site | None, pooled: bool, threads: int | None
) -> Scores | None:
    rows, camera = seen.rows, seen.camera
    people = cluster(seen, None, threads, _MARGIN).people
    if site is not None:
        rows = site.apply(rows, [seen.names[code] for code in camera.tolist()])
    if pooled:
        rows, first = pool(rows, seen.track)
        people, camera = people[first], camera[first]
    some = spread(len(rows), _MAX_ROWS)
    if np.count_nonzero(np.bincount(people[some]) > 1) < MIN_PEOPLE:
        return None
    scores = measure_scores(
        rows[some], people[some], cameras=camera[some], gallery_size=gallery_size, threads=threads
    )
    # The count of pairs that guards a labelled fit gives way to `_supports`.
    return replace(scores, pooled=pooled, evidence=len(scores.strangers) - 1)


def _supports(scores: Scores, rate: float) -> bool:
    return scores.people * rate / scores.rate_scale >= _LEAST_MATCHED and rate >= scores.lowest_rate


def _threshold(scores: Scores, rate: float, site: Site | None) -> Threshold:
    found = scores.threshold(rate)
    if site is None:
        return found
    # Taking out the mean of n people lowers their cosines with each other by 1 / n, but not those
    # of a stranger, who had no part in it.
    return replace(found, similarity=found.similarity + (1 - found.similarity) / scores.people)
