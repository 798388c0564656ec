"""What the rows of the gallery file hold: its header, runs of entries, and the graph."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reidsdk.gallery.entries import NAME_COLUMNS


@dataclass
class Header:
    """The model; counts of entries held, and of entries, changes and identities ever made; and
    what `Ledger` keeps. `site` says whether one is stored."""

    model_name: str
    fingerprint: str
    dimension: int
    entries: int = 0
    serials: int = 0
    revision: int = 0
    identities: int = 0
    salt: str = ""
    token: int = 0
    site: bool = False
    erased: int = 0
    expiries: list[tuple[float, int]] = field(default_factory=list)

    @property
    def changes(self) -> int:
        """How many entries were ever added or removed."""
        return 2 * self.serials - self.entries


def _record(columns: int) -> np.dtype[np.void]:
    """An entry's names are places in its segment's list of distinct names."""
    return np.dtype([("serial", "<i8"), ("time", "<f8"), ("names", "<u2", columns)])


_RECORD = _record(len(NAME_COLUMNS))
_RECORD_1 = _record(len(NAME_COLUMNS) - 1)  # Format 1 wrote no origins, and its segments stay.


class Segment(NamedTuple):
    """Entries in the order they were added. Their serial numbers rise, and are never reused."""

    serials: NDArray[np.int64]
    names: NDArray[np.object_]
    times: NDArray[np.float64]
    vectors: NDArray[np.float32]

    @classmethod
    def new(
        cls, names: NDArray[np.object_], times: NDArray[np.float64], vectors: NDArray[np.float32]
    ) -> "Segment":
        """Entries that are yet to be given their serials."""
        return cls(np.zeros(len(names), np.int64), names, times, vectors)

    def take(self, rows: slice | NDArray[np.bool_] | NDArray[np.intp]) -> "Segment":
        """Some of the entries."""
        return Segment(self.serials[rows], self.names[rows], self.times[rows], self.vectors[rows])

    def encode(self) -> tuple[int, bytes, bytes, bytes]:
        """The checksum, records, names and vectors that the file stores."""
        distinct: dict[str | None, int] = {}
        places = [distinct.setdefault(name, len(distinct)) for name in self.names.ravel().tolist()]
        records = np.empty(len(self.serials), _RECORD)
        records["serial"], records["time"] = self.serials, self.times
        records["names"] = np.reshape(places, self.names.shape)
        parts = (
            records.tobytes(),
            json.dumps(list(distinct), separators=(",", ":")).encode(),
            self.vectors.astype("<f4", copy=False).tobytes(),
        )
        return checksum(*parts), *parts

    @classmethod
    def decode(cls, records: bytes, names: bytes, vectors: bytes, dimension: int) -> "Segment":
        """Reverses `encode`."""
        rows = np.frombuffer(vectors, "<f4").reshape(-1, dimension)
        old = len(records) == len(rows) * _RECORD_1.itemsize
        table = np.frombuffer(records, _RECORD_1 if old else _RECORD)
        places = table["names"]
        if old:
            places = np.column_stack([places, np.full(len(rows), -1)])
        distinct = np.fromiter([*json.loads(names), None], object)
        return cls(table["serial"], distinct.take(places), table["time"], rows)

    @classmethod
    def join(cls, segments: Sequence["Segment"]) -> "Segment":
        """One segment of several, given in order."""
        if len(segments) == 1:
            return segments[0]
        return cls(*(np.concatenate(parts) for parts in zip(*segments, strict=True)))


class Graph(NamedTuple):
    """Each entry's nearest neighbours, as positions in `serials`, or -1."""

    serials: NDArray[np.int64]
    neighbours: NDArray[np.int32]

    def equals(self, other: "Graph") -> bool:
        """Whether the other has the same entries, with the same neighbours."""
        same_entries = np.array_equal(self.serials, other.serials)
        return same_entries and np.array_equal(self.neighbours, other.neighbours)


def checksum(*parts: bytes) -> int:
    """The CRC-32 of the parts, joined. SQLite notices damage to its trees but not to values."""
    value = 0
    for part in parts:
        value = zlib.crc32(part, value)
    return value
