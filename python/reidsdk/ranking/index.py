"""Exact search over a gallery of vectors."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk import _core
from reidsdk.devices import gpu_number
from reidsdk.errors import InputError
from reidsdk.ranking.arrays import as_array, as_integer, as_rows, as_vectors
from reidsdk.ranking.rerank import Rerank, native_rerank


class Matches(NamedTuple):
    """One row a query, nearest first. `similarities` is the plain cosine, whatever ranked them."""

    indices: NDArray[np.int64]
    distances: NDArray[np.float32]
    similarities: NDArray[np.float32]


class Index:
    """A gallery of vectors, on the CPU or on a GPU (`device="cuda"` or `"cuda:1"`).

    Give `vectors`, or `dimension` for an empty index. A cosine index normalises what it is given.
    Ties go to the lower row, and results never depend on the batch size, threads or device.
    Any number of threads may search while one adds or removes.
    """

    def __init__(
        self,
        vectors: ArrayLike | None = None,
        metric: Literal["cosine", "euclidean"] = "cosine",
        device: str = "cpu",
        threads: int | None = None,
        *,
        dimension: int | None = None,
    ) -> None:
        if metric not in ("cosine", "euclidean"):
            raise InputError(f'metric must be "cosine" or "euclidean", not {metric!r}')
        if threads is not None and as_integer(threads, "threads") < 1:
            raise InputError(f"threads must be at least 1, or None for all, not {threads}")
        rows = None if vectors is None else as_vectors(vectors, "vectors")
        if dimension is None:
            if rows is None:
                raise InputError("an index needs vectors, or a dimension if it starts empty")
            dimension = rows.shape[-1]
        gpu = gpu_number(device)
        self.metric = metric
        self.device = device
        self.native = _core.Index(
            as_integer(dimension, "dimension"),
            metric == "euclidean",
            -1 if gpu is None else gpu,
            as_integer(threads or 0, "threads"),
        )
        if rows is not None:
            self.native.add(rows)

    def __len__(self) -> int:
        """The number of live rows."""
        return self.native.size

    def __repr__(self) -> str:
        return f"<Index of {len(self)} x {self.dimension}, {self.metric}, on {self.device}>"

    @property
    def dimension(self) -> int:
        return self.native.dimension

    @property
    def rows(self) -> int:
        """The number of rows ever added. A removed row's number is not used again."""
        return self.native.rows

    def add(self, vectors: ArrayLike) -> NDArray[np.int64]:
        """Appends all of `vectors` or, if one is bad, none. Returns their row numbers."""
        rows = as_vectors(vectors, "vectors")
        first = self.native.add(rows)
        return np.arange(first, first + rows.shape[0], dtype=np.int64)

    def reserve(self, rows: int) -> None:
        """Makes room for this many rows in all, so that adding in batches copies nothing twice."""
        self.native.reserve(as_integer(rows, "rows"))

    def remove(self, rows: ArrayLike) -> None:
        """Removes live rows. The others keep their numbers."""
        self.native.remove(as_rows(rows, "rows"))

    def vectors(self, rows: ArrayLike | None = None) -> NDArray[np.float32]:
        """Some rows or all, as stored: of unit length in a cosine index, and zero once removed."""
        return self.native.vectors(as_rows(np.arange(self.rows) if rows is None else rows, "rows"))

    def prepare(self, rerank: Rerank) -> None:
        """Builds or repairs the neighbour graph now, rather than at the next re-ranked search."""
        self.native.prepare(native_rerank(rerank))

    def search(
        self, queries: ArrayLike, k: int = 10, rerank: Rerank = None, allow: ArrayLike | None = None
    ) -> Matches:
        """Each query's `min(k, rows allowed)` nearest rows.

        `allow` is a boolean mask over the rows, or row numbers. It restricts the results, and not
        the neighbourhoods that re-ranking uses.
        """
        return Matches._make(
            self.native.search(
                as_vectors(queries, "queries"),
                as_integer(k, "k"),
                native_rerank(rerank),
                None if allow is None else self._mask(allow),
            )
        )

    def distances(self, queries: ArrayLike, rerank: Rerank = None) -> NDArray[np.float32]:
        """The (queries, rows) matrix of distances, infinite for removed rows."""
        return self.native.distances(as_vectors(queries, "queries"), native_rerank(rerank))

    def graph(self) -> NDArray[np.int32]:
        """Each row's nearest other rows, for the rows and depth that re-ranking has needed so far.

        A missing or removed neighbour is -1.
        """
        return self.native.graph()

    def restore_graph(self, neighbours: ArrayLike) -> None:
        """Adopts a saved `graph()` of the first rows, which must hold the vectors they held then.

        Lists with a -1 in them are searched again, and later rows count as added since.
        """
        lists = as_array(neighbours, "neighbours")
        if lists.ndim != 2 or lists.dtype.kind != "i":
            raise InputError(f"a graph is a matrix of row numbers, not {lists.dtype} {lists.shape}")
        self.native.restore_graph(np.ascontiguousarray(lists, np.int32))

    def _mask(self, allow: ArrayLike) -> NDArray[np.bool_]:
        given, rows = as_array(allow, "allow"), self.rows
        if given.dtype == np.bool_:
            if given.shape != (rows,):
                raise InputError(f"allow needs a flag for each of {rows} rows, not {given.shape}")
            return np.ascontiguousarray(given)
        numbers = as_rows(given, "allow")
        outside = numbers[(numbers < 0) | (numbers >= rows)]
        if outside.size:
            raise InputError(f"allow names row {outside[0]}, and the index has {rows} rows")
        mask = np.zeros(rows, np.bool_)
        mask[numbers] = True
        return mask
