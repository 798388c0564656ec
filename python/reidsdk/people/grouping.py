"""`group`: crops or tracks to people, with no labels and no settings."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.calibration.clusters import cluster
from reidsdk.calibration.sightings import Sightings
from reidsdk.labels import Names
from reidsdk.models.card import HasCard, ModelCard, Threshold, as_cosine, card_of
from reidsdk.ranking.linkage import Rows


@dataclass(frozen=True, eq=False)
class Grouping:
    """Who each row is.

    `people` holds numbers from 0 to `count - 1`, in the order of each person's first row.
    `threshold` is the score down to which groups were merged: their mean cosine with the cameras'
    casts taken out, eased between different cameras and stricter where several saw both groups.
    `doubtful` marks the rows that a slightly higher one would part from the rest of their person.
    """

    people: Rows = field(repr=False)
    count: int
    threshold: float
    doubtful: NDArray[np.bool_] = field(repr=False)


def group(
    vectors: ArrayLike,
    embedder: HasCard | ModelCard | None,
    cameras: Names = None,
    tracks: Names = None,
    spans: ArrayLike | None = None,
    threshold: float | Threshold | None = None,
    *,
    threads: int | None = None,
) -> Grouping:
    """Finds which vectors show the same person. No rows give no people.

    Args:
        vectors: (N, D), as `embedder` (or a model with that card) made them. The cameras' casts are
            learnt and taken out here.
        cameras, tracks: One name for each row, or one for all, with None where it is not known. The
            rows of a track stay together, and two cameras may use the same track name.
        spans: (N, 2) starts and ends, in seconds or as aware datetimes, with None where they are
            not known. Two tracks that one camera saw at the same moment are never one person; rows
            with no camera count as one camera's.
        threshold: By default, it is chosen from the data.
        threads: As for `Index`.

    Raises:
        InputError: A row is zero, NaN or of another width, or labels or spans have another length.
    """
    least = None if threshold is None else as_cosine(threshold)
    dimension = None if embedder is None else card_of(embedder).dimension
    found = cluster(Sightings.of(vectors, dimension, cameras, tracks, spans), least, threads)
    count = int(found.people.max(initial=-1)) + 1
    return Grouping(found.people, count, found.threshold, found.doubtful)
