"""Searching a mirror: filters, grouping, and hits in place of row numbers."""

import operator
from functools import reduce
from itertools import islice, repeat
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.errors import InputError
from reidsdk.gallery.entries import CAMERA, PERSON, STAMP, TRACK, Hit
from reidsdk.gallery.storage.mirror import Mirror
from reidsdk.gallery.storage.table import Table
from reidsdk.labels import Between, Names, as_names, as_window
from reidsdk.ranking import Rerank

GroupBy: TypeAlias = Literal["person", "track"]

_GROUPS = {"person": PERSON, "track": TRACK}


def allowed(table: Table, cameras: Names, between: Between | None) -> NDArray[np.bool_] | None:
    """The rows, live or not, that pass the filters, or None if there are no filters."""
    masks = [] if cameras is None else [table.having(CAMERA, as_names(cameras, "camera"))]
    start, end = as_window((None, None) if between is None else between)
    if start > -np.inf:
        masks.append(table.times >= start)
    if end < np.inf:
        masks.append(table.times < end)
    return reduce(operator.iand, masks) if masks else None


def best_hits(
    mirror: Mirror,
    queries: ArrayLike,
    k: int,
    rerank: Rerank,
    allow: NDArray[np.bool_] | None,
    group_by: GroupBy | None,
    least: float | None,
) -> list[list[Hit]]:
    """Each query's k best entries, or groups, among the rows with a cosine of at least `least`."""
    if group_by not in (None, *_GROUPS):
        raise InputError(f"group_by is {group_by!r}; give 'person', 'track' or None")
    table = mirror.table
    groups = None if group_by is None else table.groups(_GROUPS[group_by])
    found = mirror.index.search(queries, k, rerank, allow, threshold=least, groups=groups)
    filled = found.indices >= 0
    rows = found.indices[filled]
    key, person, camera, track = table.names.take(rows, axis=0).T[:STAMP].tolist()
    similarity, distance = found.similarities[filled].tolist(), found.distances[filled].tolist()
    time = table.times[rows].tolist()
    fields = zip(key, similarity, distance, person, camera, time, track, strict=True)
    hits = map(tuple.__new__, repeat(Hit), fields)  # Hit(...) takes three times as long.
    return [list(islice(hits, count)) for count in filled.sum(axis=1).tolist()]
