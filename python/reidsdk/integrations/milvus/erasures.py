"""What was erased from a collection, kept so that loading an archive does not bring it back.

A mark is a row of a further collection. It holds a key's hash and a time, and no vector or name.
"""

import sys

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reidsdk.integrations.milvus.collection import Collection, row_id

ERASED = "__del"
FOR_EVER = sys.float_info.max


class Erasures:
    """The marks of one collection. Milvus wants a vector in every row, so each has (1, 1)."""

    def __init__(self, rows: Collection) -> None:
        self._marks = Collection(rows.client, rows.name + ERASED, 2)

    def record(self, ids: list[str], before: float) -> None:
        """Marks these ids as erased at all times earlier than `before`."""
        if ids:
            self._marks.create({})
            self._marks.load("FLAT")
            marks = [{"id": name, "key": "", "camera": None, "time": before} for name in ids]
            self._marks.upsert(marks, np.ones((len(ids), 2), np.float32))

    def cover(self, labels: pa.Table) -> NDArray[np.bool_]:
        """Whether each of an archive's rows, by its key and time, was erased."""
        if not self._marks.exists():
            return np.zeros(len(labels), bool)
        self._marks.load("FLAT")
        ids = [row_id(key) for key in labels["key"].to_pylist()]
        marks = self._marks.get(ids, ["time"])
        limits = [marks[name]["time"] if name in marks else -np.inf for name in ids]
        return np.asarray(labels["time"].to_numpy() < limits)
