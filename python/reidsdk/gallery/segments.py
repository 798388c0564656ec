"""A run of entries, as one row of the gallery file holds it."""

import json
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Segment(NamedTuple):
    """Entries in the order they were added. Their serial numbers rise, and are never reused."""

    serials: NDArray[np.int64]
    labels: NDArray[np.object_]
    vectors: NDArray[np.float32]

    def take(self, rows: slice | NDArray[np.bool_]) -> "Segment":
        """Some of the entries."""
        return Segment(self.serials[rows], self.labels[rows], self.vectors[rows])

    def encode(self) -> tuple[int, bytes, bytes, bytes]:
        """The checksum, serials, labels and vectors that the file stores."""
        parts = (
            self.serials.astype("<i8", copy=False).tobytes(),
            json.dumps(self.labels.T.tolist(), separators=(",", ":")).encode(),
            self.vectors.astype("<f4", copy=False).tobytes(),
        )
        return checksum(*parts), *parts

    @classmethod
    def decode(cls, serials: bytes, labels: bytes, vectors: bytes) -> "Segment":
        """Reverses `encode`."""
        numbers = np.frombuffer(serials, "<i8")
        table = np.array(json.loads(labels), object).T
        return cls(numbers, table, np.frombuffer(vectors, "<f4").reshape(len(numbers), -1))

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


def checksum(*parts: bytes) -> int:
    """The CRC-32 of the parts, joined. SQLite notices damage to its trees but not to values."""
    value = 0
    for part in parts:
        value = zlib.crc32(part, value)
    return value
