"""What a gallery says about each vector, and the checks on what callers give for it."""

import os
from collections.abc import Iterable
from datetime import datetime
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.card import Threshold
from reidsdk.errors import InputError
from reidsdk.ranking.arrays import host_vectors

MAX_NAME_LENGTH = 4096
# The year 10000. Today's time in milliseconds is past it, and would outlive every expiry.
_MAX_SECONDS = 253_402_300_800
EARLIEST = 1 - _MAX_SECONDS

Name: TypeAlias = str | int | os.PathLike[str]
Names: TypeAlias = Name | Iterable[Name | None] | None
Time: TypeAlias = float | datetime
Between: TypeAlias = tuple[Time | None, Time | None]


class Entry(NamedTuple):
    """One vector's labels. `time` is in Unix seconds, and `stamp` is the caller's own note."""

    key: str
    person: str | None
    camera: str | None
    time: float
    track: str | None
    stamp: str | None


class Hit(NamedTuple):
    """An entry that a search found. `distance` ranked it; `similarity` is the plain cosine."""

    key: str
    similarity: float
    distance: float
    person: str | None
    camera: str | None
    time: float
    track: str | None


# The columns of a table of names, which has a row for each entry.
NAME_COLUMNS = ("key", "person", "camera", "track", "stamp")
KEY, PERSON, CAMERA, TRACK, STAMP = range(len(NAME_COLUMNS))


def listed(values: object, copies: int = 1) -> list[Any]:
    """The items of a collection, or copies of the one value."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, Iterable) and not isinstance(values, str | bytes):
        return list(values)
    return [values] * copies


def as_name(value: object, what: str) -> str:
    """Names are text. Trackers give whole numbers, often as floats: 7 and 7.0 are "7"."""
    if not isinstance(value, str):
        if isinstance(value, os.PathLike):
            value = os.fsdecode(value)
        elif isinstance(value, int | np.integer) or (
            isinstance(value, float | np.floating) and value.is_integer()
        ):
            value = str(int(value))
        else:
            raise InputError(f"a {what} must be text or a whole number, not {value!r:.80}")
    if len(value) > MAX_NAME_LENGTH:
        raise InputError(
            f"the {what} {value[:40]!r}... has {len(value):,} characters; "
            f"the limit is {MAX_NAME_LENGTH:,}"
        )
    return str(value)


def as_names(values: object, what: str) -> list[str]:
    """One name or many, as text."""
    return [as_name(value, what) for value in listed(values)]


def as_distinct_names(values: object, what: str) -> list[str]:
    """As `as_names`, where a repeat is a mistake."""
    names = as_names(values, what)
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"the {what} {name!r} is given twice in one call; give each once")
        seen.add(name)
    return names


def as_seconds(value: object, what: str) -> float:
    """Unix seconds, from those or from an aware datetime."""
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise InputError(
                f"{what} is {value}, with no time zone; give one, as datetime.now(UTC) does"
            )
        return value.timestamp()
    if not isinstance(value, float | int | Real):  # The first two are much quicker to test.
        raise InputError(f"{what} must be Unix seconds or an aware datetime, not {value!r:.80}")
    if not abs(float(value)) < _MAX_SECONDS:
        raise InputError(f"{what} is {value}, which is not a time in seconds (is it milliseconds?)")
    return float(value)


def as_window(between: Between) -> tuple[float, float]:
    """The start and end of a span of time, infinite where it is open."""
    if not (isinstance(between, tuple | list) and len(between) == 2):
        raise InputError(f"between is {between!r:.80}; give (start, end), with None for open")
    start = -np.inf if between[0] is None else as_seconds(between[0], "the start of between")
    end = np.inf if between[1] is None else as_seconds(between[1], "the end of between")
    if start > end:
        raise InputError(f"between starts at {between[0]}, after its end at {between[1]}")
    return start, end


def as_cosine(threshold: object) -> float:
    """A threshold's value."""
    value = threshold.similarity if isinstance(threshold, Threshold) else threshold
    if not (isinstance(value, Real) and -1 <= float(value) <= 1):
        raise InputError(f"threshold is {value!r}; give a cosine from -1 to 1, or a Threshold")
    return float(value)


def as_vectors(values: ArrayLike, count: int, dimension: int | None) -> NDArray[np.float32]:
    """`count` float32 rows, each with a direction. A bad one must be caught before it is stored."""
    vectors = host_vectors(values, "vectors")
    if not (count or vectors.size):
        return np.empty((0, dimension or 1), np.float32)
    if len(vectors) != count or dimension not in (None, vectors.shape[1]):
        raise InputError(
            f"vectors have shape {vectors.shape}, where ({count}, {dimension or 'D'}) is needed: "
            "one row for each name, from one model"
        )
    largest = np.maximum(vectors.max(axis=1, initial=0), -vectors.min(axis=1, initial=0))
    if (bad := np.flatnonzero(~np.isfinite(largest) | (largest == 0))).size:
        raise InputError(
            f"vector {bad[0]} is zero, NaN or infinite; leave it out (embed_boxes gives a zero "
            "row for each box that is not .valid)"
        )
    return vectors


def label_table(
    keys: object, person: object, camera: object, time: object, track: object, stamp: object
) -> tuple[NDArray[np.object_], NDArray[np.float64]]:
    """Checks `Gallery.add`'s labels, and gives the table of names and the times."""
    distinct = as_distinct_names(keys, "key")

    def each(values: object, what: str) -> list[Any]:
        items = listed(values, len(distinct))
        if len(items) != len(distinct):
            raise InputError(
                f"{len(items)} values of {what} for {len(distinct)} keys; give one for each key, "
                "or a single value for all"
            )
        return items

    names = np.empty((len(distinct), len(NAME_COLUMNS)), object)
    names[:, KEY] = distinct
    for column, values in {PERSON: person, CAMERA: camera, TRACK: track, STAMP: stamp}.items():
        what = NAME_COLUMNS[column]
        names[:, column] = [None if v is None else as_name(v, what) for v in each(values, what)]
    return names, np.array([as_seconds(value, "time") for value in each(time, "time")], np.float64)
