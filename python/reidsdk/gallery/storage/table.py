"""The labels of an index's rows, in memory, so that a search never waits for the disk."""

import threading
from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

from reidsdk.gallery.entries import CAMERA, KEY, NAME_COLUMNS, ORIGIN, TRACK, Entry
from reidsdk.gallery.origins import digest_of, place_of
from reidsdk.gallery.storage.segments import Segment


class Table:
    """Row i describes row i of the index. A removed row keeps its place, and only its serial."""

    def __init__(self) -> None:
        self.rows = 0
        self._serials = np.empty(0, np.int64)
        self._alive = np.empty(0, np.bool_)
        self._times = np.empty(0, np.float64)
        self._names = np.empty((0, len(NAME_COLUMNS)), object)
        # Opening does not pay for these: each is built at its first use.
        self._keys: dict[str, int] | None = None
        self._coded: dict[int, tuple[dict[object, int], NDArray[np.int32]]] = {}
        self._coding = threading.Lock()
        self._videos: dict[tuple[str | None, str], list[int]] = {}
        self._sorted_into_videos = 0

    @property
    def serials(self) -> NDArray[np.int64]:
        return self._serials[: self.rows]

    @property
    def alive(self) -> NDArray[np.bool_]:
        return self._alive[: self.rows]

    @property
    def times(self) -> NDArray[np.float64]:
        """NaN for dead rows, so that they are in no span of time."""
        return self._times[: self.rows]

    @property
    def names(self) -> NDArray[np.object_]:
        return self._names[: self.rows]

    def append(self, added: Segment) -> None:
        """Adds rows, whose keys no live row has."""
        start, end = self.rows, self.rows + len(added.serials)
        if end > len(self._serials):
            self.reserve(end + end // 2)
        self._serials[start:end] = added.serials
        self._alive[start:end] = True
        self._times[start:end] = added.times
        self._names[start:end] = added.names
        self.rows = end
        if self._keys is not None:
            self._keys.update(zip(added.names[:, KEY].tolist(), range(start, end), strict=True))

    def reserve(self, rows: int) -> None:
        """Makes room for this many rows in all."""
        for name in ("_serials", "_alive", "_times", "_names"):
            old = getattr(self, name)
            new = np.empty((rows, *old.shape[1:]), old.dtype)
            new[: self.rows] = old[: self.rows]
            setattr(self, name, new)

    def remove(self, rows: NDArray[np.intp]) -> None:
        """Forgets live rows."""
        if self._keys is not None:
            for key in self._names[rows, KEY].tolist():
                del self._keys[key]
        self._alive[rows] = False
        self._times[rows] = np.nan
        self._names[rows] = None

    def find(self, keys: Iterable[str]) -> NDArray[np.intp]:
        """The rows of those keys that are here, in the keys' order."""
        if self._keys is None:
            rows = np.flatnonzero(self.alive)
            self._keys = dict(zip(self._names[rows, KEY].tolist(), rows.tolist(), strict=True))
        return np.array([self._keys[key] for key in keys if key in self._keys], np.intp)

    def entries(self, rows: NDArray[np.intp]) -> list[Entry]:
        """The labels of live rows."""
        key, person, camera, track, stamp = self._names[rows, :ORIGIN].T.tolist()
        return list(map(Entry, key, person, camera, self._times[rows].tolist(), track, stamp))

    def having(self, column: int, names: Collection[str]) -> NDArray[np.bool_]:
        """Which rows have one of these names in a column. Dead rows may be among them."""
        numbers, codes = self._code(column)
        wanted = [numbers[name] for name in names if name in numbers]
        if len(wanted) > 16:
            return np.isin(codes, wanted)
        mask = np.zeros(self.rows, np.bool_)
        for number in wanted:
            mask |= codes == number
        return mask

    def groups(self, column: int) -> NDArray[np.int32]:
        """A row number for each row, shared by one person's, or one track's of one camera."""
        return self._code(column)[1]

    def videos(self) -> dict[tuple[str | None, str], list[int]]:
        """The rows, live or not, of each video's digest and file."""
        with self._coding:
            start = self._sorted_into_videos
            for row, origin in enumerate(self.names[start:, ORIGIN].tolist(), start):
                if place := place_of(origin):
                    self._videos.setdefault((digest_of(origin), place.file), []).append(row)
                self._sorted_into_videos = row + 1
            return self._videos

    def _code(self, column: int) -> tuple[dict[object, int], NDArray[np.int32]]:
        with self._coding:
            numbers, codes = self._coded.get(column) or ({}, np.empty(0, np.int32))
            if len(codes) < self.rows:
                new = self.names[len(codes) :]
                names = new[:, column].tolist()
                if column == TRACK:
                    tracks = zip(new[:, CAMERA].tolist(), names, strict=True)
                    names = [None if track[1] is None else track for track in tracks]
                more = [
                    row if name is None else numbers.setdefault(name, row)
                    for row, name in enumerate(names, len(codes))
                ]
                codes = np.concatenate([codes, np.array(more, np.int32)])
                self._coded[column] = numbers, codes
            return numbers, codes
