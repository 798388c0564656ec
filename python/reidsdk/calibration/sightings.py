"""Unlabelled vectors with their cameras, tracks and times, checked and brought to one form."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.chunks import chunks
from reidsdk.errors import InputError
from reidsdk.labels import as_name, as_seconds, one_each
from reidsdk.ranking.arrays import as_array, as_storable, host_vectors
from reidsdk.ranking.linkage import Floats, Rows, numbered

MAX_CAMERAS = 4096
MAX_AT_ONCE = 20_000_000
"""Pairs of tracks seen at once: a million tracks with 40 people in view, say."""


@dataclass(frozen=True, eq=False)
class Sightings:
    """Unit `rows`, each with a `camera` (a place in `names`) and a `track`, numbered from 0.

    `apart` lists the (2, P) pairs of tracks that one camera saw at once.
    """

    rows: Floats
    names: list[str | None]
    camera: Rows
    track: Rows
    apart: Rows

    @classmethod
    def of(
        cls,
        vectors: ArrayLike,
        dimension: int | None,
        cameras: object,
        tracks: object,
        spans: ArrayLike | None = None,
    ) -> "Sightings":
        """Checks what a caller gave."""
        rows = unit_rows(vectors, dimension)
        names, camera = camera_codes(cameras, len(rows))
        if len(names) > MAX_CAMERAS:
            raise InputError(
                f"there are {len(names):,} cameras, and the limit is {MAX_CAMERAS:,}; check that "
                "these are cameras' names, or take a part of the site at a time"
            )
        track = track_codes(tracks, camera)
        apart = seen_at_once(as_spans(spans, len(rows)), camera, track)
        return cls(rows, names, camera, track, apart)

    def pooled(self) -> tuple[Floats, Rows]:
        """Each track's unit vector, and its camera."""
        tracks, first = pool(self.rows, self.track)
        return tracks, self.camera[first]


def unit_rows(vectors: ArrayLike, dimension: int | None) -> Floats:
    """A copy of `vectors` as (N, D) float32 rows of unit length."""
    rows = host_vectors(vectors, "vectors")
    rows = as_storable(rows, len(rows) if rows.size else 0, dimension)
    largest = np.maximum(rows.max(axis=1, initial=0), -rows.min(axis=1, initial=0))
    return normalise(rows / largest[:, None])


def normalise(rows: Floats) -> Floats:
    """Brings `rows` to unit length in place. A zero row gets the first axis."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    rows[lengths == 0, :1] = 1
    rows /= np.where(lengths == 0, np.float32(1), lengths)[:, None]
    return rows


def camera_codes(cameras: object, count: int) -> tuple[list[str | None], Rows]:
    """The distinct names in the order met, and each row's place among them."""
    return _codes(cameras, count, "camera")


def track_codes(tracks: object, camera: Rows) -> Rows:
    """Numbers the tracks of all cameras from 0. A row with no track is a track of its own."""
    names, track = _codes(tracks, len(camera), "track")
    keys = camera * len(names) + track
    if None in names:
        loose = np.flatnonzero(track == names.index(None))
        keys[loose] = -1 - loose
    return numbered(keys)


def pool(rows: Floats, track: Rows) -> tuple[Floats, Rows]:
    """Each track's mean as a unit vector, and its first row."""
    first = np.unique(track, return_index=True)[1]
    return (rows if len(first) == len(rows) else normalise(sums(rows, track))), first


def sums(rows: NDArray[np.floating], codes: Rows) -> Floats:
    """The sum of the rows that have each code, from 0 up."""
    totals = np.zeros((codes.max(initial=-1) + 1, rows.shape[1]), np.float32)
    for some in chunks(np.argsort(codes, kind="stable"), 4096):
        present, starts = np.unique(codes[some], return_index=True)
        totals[present] += np.add.reduceat(rows[some], starts)
    return totals


def spread(count: int, most: int) -> Rows:
    """Up to `most` of `count` rows, drawn with a fixed seed so that results repeat."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def as_spans(spans: ArrayLike | None, count: int) -> NDArray[np.float64]:
    """(count, 2) starts and ends in seconds. NaN, from NaN or None, means not known."""
    given = np.full((count, 2), np.nan) if spans is None else as_array(spans, "spans")
    if given.shape != (count, 2) and (count or given.size):
        raise InputError(
            f"spans have shape {given.shape}; give a (start, end) for each of the {count:,} rows"
        )
    if given.dtype.kind not in "fiu":
        given = np.array([np.nan if t is None else as_seconds(t, "a span") for t in given.flat])
    times = given.astype(np.float64).reshape(count, 2)
    if (bad := np.flatnonzero(np.isinf(times).any(axis=1) | (times[:, 0] > times[:, 1]))).size:
        start, end = times[bad[0]]
        raise InputError(f"span {bad[0]} is ({start}, {end}); give a start, and an end no earlier")
    times[np.isnan(times).any(axis=1)] = np.nan
    return times


def seen_at_once(spans: NDArray[np.float64], camera: Rows, track: Rows) -> Rows:
    """The (2, P) pairs of tracks that one camera saw at the same moment.

    A track lasts from the first start of its rows to their last end, and both ends count.
    """
    count = track.max(initial=-1) + 1
    start, end, where = np.full(count, np.nan), np.full(count, np.nan), np.zeros(count, np.int64)
    np.fmin.at(start, track, spans[:, 0])
    np.fmax.at(end, track, spans[:, 1])
    where[track] = camera
    timed = np.flatnonzero(~np.isnan(start))
    moments, ranks = np.unique([start[timed], end[timed]], return_inverse=True)
    starts, ends = ranks.reshape(2, -1) + where[timed] * len(moments)
    order = np.argsort(starts, kind="stable")
    later = np.searchsorted(starts[order], ends[order], "right") - np.arange(1, len(order) + 1)
    if later.sum() > MAX_AT_ONCE:
        raise InputError(
            f"the spans put {later.sum():,} pairs of tracks in one camera's view at once, and the "
            f"limit is {MAX_AT_ONCE:,}; check the times and the cameras, or leave spans out"
        )
    first = np.repeat(np.arange(len(order)), later)
    second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(later) - later, later)
    return timed[order][np.stack([first, second])]


def _codes(values: object, count: int, what: str) -> tuple[list[str | None], Rows]:
    given = one_each(values, count, what, "vector")
    places: dict[str | None, int] = {}
    names = (None if each is None else as_name(each, what) for each in given)
    codes = np.fromiter((places.setdefault(name, len(places)) for name in names), np.int64, count)
    return list(places), codes
