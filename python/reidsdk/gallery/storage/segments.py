"""A run of entries, as one row of the gallery file holds it."""

import json
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reidsdk.gallery.entries import NAME_COLUMNS

# An entry's names are places in its segment's list of distinct names.
_RECORD = np.dtype([("serial", "<i8"), ("time", "<f8"), ("names", "<u2", len(NAME_COLUMNS))])


class Segment(NamedTuple):
    """Entries in the order they were added. Their serial numbers rise, and are never reused."""

    serials: NDArray[np.int64]
    names: NDArray[np.object_]
    times: NDArray[np.float64]
    vectors: NDArray[np.float32]

    def take(self, rows: slice | NDArray[np.bool_]) -> "Segment":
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
    def decode(cls, records: bytes, names: bytes, vectors: bytes) -> "Segment":
        """Reverses `encode`."""
        table = np.frombuffer(records, _RECORD)
        return cls(
            table["serial"],
            np.fromiter(json.loads(names), object).take(table["names"]),
            table["time"],
            np.frombuffer(vectors, "<f4").reshape(len(table), -1),
        )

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
