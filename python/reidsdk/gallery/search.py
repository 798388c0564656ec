"""Searching a mirror: filters, grouping, and hits in place of row numbers."""

import operator
from functools import reduce
from itertools import repeat
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.errors import InputError
from reidsdk.gallery.entries import CAMERA, PERSON, STAMP, TRACK, Hit
from reidsdk.gallery.storage.mirror import Mirror
from reidsdk.gallery.storage.table import Table
from reidsdk.labels import Between, Names, as_names, as_window
from reidsdk.ranking import Matches, Rerank
from reidsdk.ranking.arrays import as_integer

GroupBy: TypeAlias = Literal["person", "track"]

_GROUPS = {"person": PERSON, "track": TRACK}
_FIRST_DEPTH = 16
_MAX_MATCHES = 2**22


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
    if (k := as_integer(k, "k")) < 1:
        raise InputError(f"k is {k!r}; give a whole number, 1 or more")
    table = mirror.table
    groups = None if group_by is None else table.groups(_GROUPS[group_by])
    if least is not None:
        # The plain cosine says how many hits each query has. A re-ranker may put them anywhere.
        plain = best_hits(mirror, queries, k, None, allow, group_by, None)
        passing = [[hit for hit in hits if hit.similarity >= least] for hits in plain]
        if rerank is None:
            return passing
        return _deepening(mirror, queries, list(map(len, passing)), rerank, allow, groups, least)
    if groups is not None:
        present = np.zeros(table.rows, np.bool_)
        present[groups[table.alive if allow is None else table.alive & allow]] = True
        k = min(k, int(np.count_nonzero(present)))
        return _deepening(mirror, queries, k, rerank, allow, groups, -np.inf)
    found = mirror.index.search(queries, k, rerank=rerank, allow=allow)
    hits = _hits(table, found, slice(None), slice(None))
    count, width = found.indices.shape
    return [hits[query * width : (query + 1) * width] for query in range(count)]


def _deepening(
    mirror: Mirror,
    queries: ArrayLike,
    counts: int | list[int],
    rerank: Rerank,
    allow: NDArray[np.bool_] | None,
    groups: NDArray[np.int32] | None,
    least: float,
) -> list[list[Hit]]:
    """Searches deeper until each query has its count of hits that pass, one a group."""
    table, index = mirror.table, mirror.index
    depth = max(1, min(int(np.max(counts, initial=0)) * _FIRST_DEPTH, len(index)))
    found = index.search(queries, depth, rerank=rerank, allow=allow)
    numbers = np.arange(len(found.indices))
    wanted = np.broadcast_to(counts, numbers.shape).tolist()
    results: dict[int, list[Hit]] = {}

    def collect(numbers: NDArray[np.intp], found: Matches) -> None:
        for at, number in enumerate(numbers.tolist()):
            ranks = np.flatnonzero(found.similarities[at] >= np.float64(least))
            if groups is not None:
                firsts = np.unique(groups[found.indices[at, ranks]], return_index=True)[1]
                ranks = ranks[np.sort(firsts)]
            if len(ranks) >= wanted[number] or depth >= len(index):
                results[number] = _hits(table, found, at, ranks[: wanted[number]])

    collect(numbers, found)
    # Pooled queries shape each other's results, so they cannot be searched again apart.
    apart = isinstance(queries, np.ndarray) and not getattr(rerank, "pool_queries", False)
    while len(results) < len(numbers):
        depth = min(4 * depth, len(index))
        if apart and len(numbers) > 1:
            short = np.setdiff1d(numbers, list(results))
            for part in np.array_split(
                short, min(len(short), len(short) * depth // _MAX_MATCHES + 1)
            ):
                again = np.asarray(queries)[part]
                collect(part, index.search(again, depth, rerank=rerank, allow=allow))
        else:
            collect(numbers, index.search(queries, depth, rerank=rerank, allow=allow))
    return [results[number] for number in numbers.tolist()]


def _hits(
    table: Table, found: Matches, queries: slice | int, ranks: slice | NDArray[np.intp]
) -> list[Hit]:
    rows = found.indices[queries, ranks].ravel()
    key, person, camera, track = table.names.take(rows, axis=0).T[:STAMP].tolist()
    similarity = found.similarities[queries, ranks].ravel().tolist()
    distance = found.distances[queries, ranks].ravel().tolist()
    time = table.times[rows].tolist()
    fields = zip(key, similarity, distance, person, camera, time, track, strict=True)
    return list(map(tuple.__new__, repeat(Hit), fields))  # Hit(...) takes three times as long.
