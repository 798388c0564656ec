"""What a gallery says about each vector, and the checks on what callers give for it."""

import os
from time import time as now
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reidsdk.errors import InputError
from reidsdk.labels import as_distinct_names, as_name, as_seconds, one_each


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
NAME_COLUMNS = ("key", "person", "camera", "track", "stamp", "origin")
KEY, PERSON, CAMERA, TRACK, STAMP, ORIGIN = range(len(NAME_COLUMNS))


def as_path(path: object, what: str) -> str:
    """A file's path as text."""
    text = os.fsdecode(path) if isinstance(path, str | os.PathLike) else ""
    if not text or "\0" in text:
        raise InputError(f"{what} is {path!r:.80}; give the path of a file")
    return text


def label_table(
    keys: object, person: object, camera: object, time: object, track: object, stamp: object
) -> tuple[NDArray[np.object_], NDArray[np.float64]]:
    """Checks `Gallery.add`'s labels, and gives the table of names and the times, by default now."""
    distinct = as_distinct_names(keys, "key")
    names = np.empty((len(distinct), len(NAME_COLUMNS)), object)
    names[:, KEY] = distinct
    for column, values in {PERSON: person, CAMERA: camera, TRACK: track, STAMP: stamp}.items():
        what = NAME_COLUMNS[column]
        given = one_each(values, len(names), what, "key")
        names[:, column] = [None if each is None else as_name(each, what) for each in given]
    times = one_each(now() if time is None else time, len(names), "time", "key")
    return names, np.array([as_seconds(each, "time") for each in times], np.float64)


def unlabelled(key: str) -> Entry:
    """An entry with a key and nothing else."""
    return Entry(key, None, None, 0.0, None, None)
