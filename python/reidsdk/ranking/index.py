"""Exact search over a gallery of vectors."""

from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk import _core
from reidsdk.devices import gpu_number
from reidsdk.errors import InputError
from reidsdk.ranking.arrays import as_array, as_integer, as_rows, as_vectors, is_mask
from reidsdk.ranking.rerank import Rerank, native_rerank


class Matches(NamedTuple):
    """A search's results, as (queries, k) matrices with the nearest first.

    Where `threshold` or `groups` leave a query too few rows, its last places hold row -1, an
    infinite distance and a similarity of minus infinity.

    Attributes:
        indices: Row numbers.
        distances: What the rows were ranked by. After re-ranking, they only order one query's rows.
        similarities: The plain cosine, whatever ranked the rows.
    """

    indices: NDArray[np.int64]
    distances: NDArray[np.float32]
    similarities: NDArray[np.float32]


class Index:
    """A gallery of vectors in memory, searched exactly.

    Ties go to the lower row, and results never depend on the batch size, threads or device. Any
    number of threads may search while one adds or removes. It can be pickled and copied.

    Args:
        vectors: The first rows, of shape (rows, dimension). They are copied as float32.
        metric: "cosine" normalises what it is given, and ranks by 1 - cosine.
        device: "cpu", "cuda" or "cuda:1".
        threads: The most that one call uses. By default, one for each usable processor.
        dimension: The width of an index that starts empty.

    Raises:
        InputError: A row is zero, NaN or infinite, or an argument is out of range.
        DeviceError: The GPU cannot be used.
        ResourceError: The rows do not fit in memory.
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
        self._threads = threads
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

    def __getstate__(self) -> dict[str, Any]:
        graph = self.graph()  # First, so that it names no row that the vectors lack.
        made_with = {"metric": self.metric, "device": self.device, "threads": self._threads}
        return {"made_with": made_with, "vectors": self.vectors(), "graph": graph}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Index.__init__(self, dimension=state["vectors"].shape[1], **state["made_with"])
        self.native.restore_rows(state["vectors"])
        if state["graph"].size:
            self.restore_graph(state["graph"])

    @property
    def dimension(self) -> int:
        """The number of values in a row."""
        return self.native.dimension

    @property
    def rows(self) -> int:
        """The number of rows ever added. A removed row's number is not used again."""
        return self.native.rows

    def add(self, vectors: ArrayLike) -> NDArray[np.int64]:
        """Appends (rows, dimension) `vectors`, and returns their (rows,) row numbers.

        Raises:
            InputError: A row is zero, NaN, infinite or of another width. Nothing is added.
            ResourceError: They do not fit in memory. Nothing is added.
        """
        rows = as_vectors(vectors, "vectors")
        first = self.native.add(rows)
        return np.arange(first, first + rows.shape[0], dtype=np.int64)

    def reserve(self, rows: int) -> None:
        """Makes room for this many `rows` in all, so that adding in batches copies none twice."""
        self.native.reserve(as_integer(rows, "rows"))

    def remove(self, rows: ArrayLike) -> None:
        """Removes rows, given as one row number or several. The others keep their numbers.

        Raises:
            InputError: A row is not there, or `rows` is a mask. Nothing is removed.
        """
        self.native.remove(self._numbers(rows))

    def vectors(self, rows: ArrayLike | None = None) -> NDArray[np.float32]:
        """A (rows, dimension) copy of the rows with these numbers, or of all.

        They are as stored: of unit length in a cosine index, and zero once removed.

        Raises:
            InputError: A row was never added, or `rows` is a mask.
        """
        return self.native.vectors(np.arange(self.rows) if rows is None else self._numbers(rows))

    def prepare(self, rerank: Rerank) -> None:
        """Builds or repairs the graph that `rerank` reads, ahead of its next search.

        Plain searches, adds and removals go on meanwhile. `"auto"` needs no preparing.
        """
        self.native.prepare(native_rerank(rerank))

    def search(
        self,
        queries: ArrayLike,
        k: int = 10,
        rerank: Rerank = None,
        allow: ArrayLike | None = None,
        *,
        threshold: float | None = None,
        groups: ArrayLike | None = None,
    ) -> Matches:
        """Finds each query's nearest rows.

        `allow`, `threshold` and `groups` apply before the k nearest are chosen. They restrict the
        results, and not the neighbourhoods that re-ranking uses.

        Args:
            queries: Of shape (queries, dimension), or (dimension,) for one.
            k: How many rows to return for each.
            rerank: None, `"auto"`, an `END` or a `KReciprocal`. It needs a cosine index.
            allow: The rows that may be returned: a mask with a flag for each row, or row numbers.
            threshold: The least plain cosine of a result. It needs a cosine index.
            groups: An integer for each row, such as its person. Of the rows that share one, only
                the nearest is returned.

        Returns:
            Matrices of shape (queries, min(k, rows allowed)).

        Raises:
            InputError: A query is zero, NaN, infinite or of another width, or an argument is bad.
            ResourceError: The result does not fit in memory.
        """
        if not (threshold is None or (isinstance(threshold, Real) and -1 <= threshold <= 1)):
            raise InputError(f"threshold must be a cosine from -1 to 1, not {threshold!r}")
        return Matches._make(
            self.native.search(
                as_vectors(queries, "queries"),
                as_integer(k, "k"),
                native_rerank(rerank),
                None if allow is None else self._mask(allow),
                None if threshold is None else float(threshold),
                None if groups is None else self._groups(groups),
            )
        )

    def distances(self, queries: ArrayLike, rerank: Rerank = None) -> NDArray[np.float32]:
        """The (queries, rows) matrix of distances, infinite for removed rows.

        `queries`, `rerank` and the errors are those of `search`.
        """
        return self.native.distances(as_vectors(queries, "queries"), native_rerank(rerank))

    def graph(self) -> NDArray[np.int32]:
        """Each row's nearest other rows, for the rows and depth that re-ranking has needed so far.

        The shape is (rows, depth), nearest first. A missing or removed neighbour is -1.
        """
        return self.native.graph()

    def restore_graph(self, neighbours: ArrayLike) -> None:
        """Adopts a saved `graph()` of the first rows, which must hold the vectors they held then.

        Lists with a -1 in them are searched again, and later rows count as added since.

        Raises:
            InputError: `neighbours` is not a (rows, depth) matrix of this index's row numbers.
        """
        lists = as_array(neighbours, "neighbours")
        if lists.ndim != 2 or lists.dtype.kind != "i":
            raise InputError(f"a graph is a matrix of row numbers, not {lists.dtype} {lists.shape}")
        self.native.restore_graph(np.ascontiguousarray(lists, np.int32))

    def _numbers(self, rows: ArrayLike) -> NDArray[np.int64]:
        given = as_array(rows, "rows")
        if given.shape == (self.rows,) and is_mask(given):
            raise InputError("rows must be row numbers, not a mask; give np.flatnonzero(mask)")
        return as_rows(given, "rows")

    def _groups(self, groups: ArrayLike) -> NDArray[np.int32]:
        given = as_array(groups, "groups")
        if given.shape != (self.rows,) or (given.size and given.dtype.kind not in "iu"):
            raise InputError(
                f"groups needs an integer for each of {self.rows} rows, not {given.dtype} of shape "
                f"{given.shape}"
            )
        narrow = np.ascontiguousarray(given, np.int32)
        if given.itemsize > narrow.itemsize and not np.array_equal(narrow, given):
            return np.unique(given, return_inverse=True)[1].astype(np.int32)
        return narrow

    def _mask(self, allow: ArrayLike) -> NDArray[np.bool_]:
        given, rows = as_array(allow, "allow"), self.rows
        if given.ndim and is_mask(given):
            if given.shape != (rows,):
                raise InputError(f"allow needs a flag for each of {rows} rows, not {given.shape}")
            return np.ascontiguousarray(given, np.bool_)
        numbers = as_rows(given, "allow")
        outside = numbers[(numbers < 0) | (numbers >= rows)]
        if outside.size:
            raise InputError(f"allow names row {outside[0]}, and the index has {rows} rows")
        mask = np.zeros(rows, np.bool_)
        mask[numbers] = True
        return mask
