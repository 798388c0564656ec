"""The settings of the re-rankers. docs/maths.md defines them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk import _core
from reidsdk.errors import InputError
from reidsdk.ranking.arrays import as_integer, host_vectors
from reidsdk.ranking.mahalanobis import Mahalanobis

Terms = tuple[NDArray[np.float32], NDArray[np.float32]]


def _weight(value: Any, name: str) -> float:
    if not isinstance(value, Real):
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


class _Settings(ABC):
    """Checked by the core when made, and pickled or copied without the core's form."""

    @cached_property
    @abstractmethod
    def native(self) -> _core.Rerank:
        """The core's form of these settings."""

    def __post_init__(self) -> None:
        _ = self.native

    def __reduce__(self: Any) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple(getattr(self, each.name) for each in fields(self))


@dataclass(frozen=True)
class END(_Settings):
    """The expanded neighbourhood distance, optionally fused with a Mahalanobis metric.

    A vector's neighbourhood is its `t` nearest rows, and the `m - j * c` nearest of the j-th of
    them. It assumes several pictures of each person, and hurts where there are only one or two.
    With `pool_queries`, neighbours come from the queries too, as in published benchmarks.

    Args:
        t: From 1 to 1,024.
        m: From `(t - 1) * c` to 1,024.
        c: How many fewer rows each further neighbour brings.
        mahalanobis: A learnt metric to mix in.
        end_weight: END's share of the distance, from 0 to 1, where there is a metric.
        pool_queries: Whether a query's result may depend on the others of its call.

    Raises:
        InputError: A setting is out of range.
    """

    t: int
    m: int
    c: int = 2
    mahalanobis: Mahalanobis | None = None
    end_weight: float = 0.9
    pool_queries: bool = False

    @cached_property
    def native(self) -> _core.Rerank:
        if not isinstance(self.mahalanobis, Mahalanobis | None):
            raise InputError(
                f"mahalanobis is a {type(self.mahalanobis).__name__}; wrap a factor as "
                "reidsdk.Mahalanobis(factor)"
            )
        return _core.Rerank.end(
            as_integer(self.t, "t"),
            as_integer(self.m, "m"),
            as_integer(self.c, "c"),
            None if self.mahalanobis is None else self.mahalanobis.factor,
            _weight(self.end_weight, "end_weight"),
            bool(self.pool_queries),
        )

    def row_terms(self, vectors: ArrayLike, means: ArrayLike) -> Terms:
        """Gallery rows for an inner-product engine: (rows, 2 * dimension) vectors and a bias each.

        `means` are the means of their expanded neighbourhoods, of the same (rows, dimension) shape
        as `vectors`, or it raises `InputError`. The distance is
        `query_bias + row_bias - query_vector @ row_vector`.
        """
        return self.native.row_terms(host_vectors(vectors, "vectors"), host_vectors(means, "means"))

    def query_terms(self, queries: ArrayLike, means: ArrayLike) -> Terms:
        """The queries' side of `row_terms`."""
        return self.native.query_terms(
            host_vectors(queries, "queries"), host_vectors(means, "means")
        )


@dataclass(frozen=True)
class KReciprocal(_Settings):
    """k-reciprocal re-ranking (Zhong et al. 2017) as published, so it always pools the queries.

    Each search does work in proportion to the whole gallery, so give it the queries in one batch.

    Args:
        k1: How many nearest rows are tested for being mutual, from 1 to 1,024.
        k2: Over how many nearest rows each encoding is averaged, from 1 to 1,024.
        original_weight: The cosine's share of the distance, from 0 to 1.

    Raises:
        InputError: A setting is out of range.
    """

    k1: int = 20
    k2: int = 6
    original_weight: float = 0.3
    pool_queries: ClassVar[bool] = True

    @cached_property
    def native(self) -> _core.Rerank:
        return _core.Rerank.k_reciprocal(
            as_integer(self.k1, "k1"),
            as_integer(self.k2, "k2"),
            _weight(self.original_weight, "original_weight"),
        )


Rerank = END | KReciprocal | Literal["auto"] | None

_AUTO = _core.Rerank.auto()
# "auto" reads only this many of a query's nearest rows, so an Index of those gives its distances.
AUTO_SHORTLIST = _core.AUTO_SHORTLIST


def needs_graph(rerank: Rerank) -> bool:
    """Whether it reads the whole gallery's neighbour graph."""
    return isinstance(rerank, END | KReciprocal)


def native_rerank(rerank: Rerank) -> _core.Rerank | None:
    """The core's form of any `rerank` argument."""
    if rerank is None:
        return None
    if isinstance(rerank, END | KReciprocal):
        return rerank.native
    if isinstance(rerank, str) and rerank == "auto":
        return _AUTO
    raise InputError(f'rerank must be None, "auto", END(...) or KReciprocal(...), not {rerank!r}')
