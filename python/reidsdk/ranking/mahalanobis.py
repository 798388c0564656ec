"""A Mahalanobis metric learnt from labelled vectors (KISSME, Koestinger et al. 2012)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.errors import InputError
from reidsdk.ranking.arrays import as_array, as_integer, as_labels, host_vectors

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Mahalanobis:
    """The metric M = L L' between unit vectors, kept as its factor L of shape (dimension, rank)."""

    factor: NDArray[np.float32]

    def __post_init__(self) -> None:
        if as_array(self.factor, "the factor").ndim != 2:
            raise InputError(f"the factor must be a (dimension, rank) matrix, not {self.factor!r}")
        factor = host_vectors(self.factor, "the factor").copy()
        factor.flags.writeable = False
        object.__setattr__(self, "factor", factor)

    def __repr__(self) -> str:
        return f"<Mahalanobis of dimension {self.factor.shape[0]}, rank {self.factor.shape[1]}>"

    @property
    def matrix(self) -> NDArray[np.float32]:
        """M, of shape (dimension, dimension)."""
        return self.factor @ self.factor.T

    @classmethod
    def fit(
        cls, vectors: ArrayLike, people: ArrayLike, *, rank: int = 128, shrinkage: float = 0.1
    ) -> "Mahalanobis":
        """Fits inv(cov of same-person differences) - inv(cov of different-person differences).

        Vectors are normalised and reduced to their `rank` principal components, and both
        covariances get `shrinkage` times the first one's mean variance on their diagonal. The
        metric is clipped to be positive semi-definite, and scaled so that different people are on
        average as far apart as under the cosine distance.

        Args:
            vectors: Of shape (rows, dimension), from people who will not be scored.
            people: Each row's person, as integers or text.
            rank: The most columns that the factor gets.
            shrinkage: Above 0. More trusts the data less.

        Raises:
            InputError: A row has no direction, or the rows do not tell any two people apart.
        """
        points = _unit_rows(host_vectors(vectors, "vectors"))
        labels = as_labels(people, "people", len(points))
        _, person, counts = np.unique(labels, return_inverse=True, return_counts=True)
        if len(counts) < 2 or counts.max() < 2:
            raise InputError(
                "fitting a metric needs two people or more, and two pictures of one of them; "
                f"there are {len(points)} pictures of {len(counts)} people"
            )
        if as_integer(rank, "rank") < 1 or not 0 < shrinkage < np.inf:
            raise InputError(f"rank and shrinkage must be positive, not {rank} and {shrinkage}")

        points -= points.mean(axis=0)
        axes = _principal_axes(points, rank)
        same, different = _difference_covariances(points @ axes, person, counts)
        ridge = shrinkage * max(np.trace(same), 1e-3 * np.trace(different)) / len(same)
        eye = np.eye(len(same)) * max(ridge, 1e-12)
        values, basis = np.linalg.eigh(np.linalg.inv(same + eye) - np.linalg.inv(different + eye))
        kept = values > max(1e-9 * values[-1], 0)
        if not kept.any() or np.trace(different) < 1e-10:
            raise InputError("different people are no farther apart than pictures of one person")
        factor = basis[:, kept] * np.sqrt(values[kept])

        # For unit vectors 1 - a.b = |a - b|^2 / 2, whose mean follows from the same sums.
        sums = _person_sums(points, person, counts)
        others = len(points) - counts
        squares = others[person] @ np.einsum("ij,ij->i", points, points)
        cosine = (squares + np.vdot(sums, sums)) / (others @ counts)
        factor *= np.sqrt(cosine / np.trace(factor.T @ different @ factor))
        return cls((axes @ factor).astype(np.float32))


def _unit_rows(vectors: NDArray[np.float32]) -> Floats:
    points = vectors.astype(np.float64)
    norms = np.sqrt(np.einsum("ij,ij->i", points, points))
    bad = np.flatnonzero(~np.isfinite(norms) | (norms == 0))
    if bad.size:
        raise InputError(f"row {bad[0]} is all zeros, or holds a NaN or an infinite value")
    points /= norms[:, None]
    return points


def _principal_axes(centred: Floats, rank: int) -> Floats:
    """Exact up to 1,024 rows or dimensions; past that, by subspace iteration from a fixed start."""
    rank = min(rank, len(centred) - 1)
    if centred.shape[1] <= max(1024, 2 * rank):
        return np.linalg.eigh(centred.T @ centred)[1][:, -rank:]
    if len(centred) <= 1024:
        basis = np.linalg.qr(centred.T)[0]
    else:
        basis = np.random.default_rng(0).standard_normal((centred.shape[1], 2 * rank))
        for _ in range(4):
            basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    inside = centred @ basis
    axes: Floats = basis @ np.linalg.eigh(inside.T @ inside)[1][:, -rank:]
    return axes


def _person_sums(points: Floats, person: NDArray[np.intp], counts: NDArray[np.intp]) -> Floats:
    sums = np.zeros((len(counts), points.shape[1]))
    for row, who in zip(points, person, strict=True):
        sums[who] += row
    return sums


def _difference_covariances(
    centred: Floats, person: NDArray[np.intp], counts: NDArray[np.intp]
) -> tuple[Floats, Floats]:
    """Over a set of n rows with sum s, the pairs' (a - b)(a - b)' add up to n X'X - s s'."""
    sums = _person_sums(centred, person, counts)
    same = (centred.T * counts[person]) @ centred - sums.T @ sums
    everyone = len(centred) * (centred.T @ centred)
    same_pairs = counts @ (counts - 1) / 2
    pairs = len(centred) * (len(centred) - 1) / 2
    return same / same_pairs, (everyone - same) / (pairs - same_pairs)
