"""How closely two sets of vectors of the same crops agree, as vectors and as rankings."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from reidsdk.errors import InputError

# The largest 1 - cosine between a crop's vector and its FP32 vector that each precision explains.
# FP32 leaves room for TF32, the 10-bit products that recent GPUs use by default.
TOLERANCE = {"fp32": 1e-4, "fp16": 1e-3, "int8": 5e-2}
NEIGHBOURS = 10
_RANKED_CROPS = 1024
_TIE = 1e-6


@dataclass(frozen=True)
class Agreement:
    """Compares each crop's two vectors; `worst` is the row with the lowest cosine.

    `neighbours_kept` is the share of each crop's ten nearest other crops that stay among its ten
    nearest. `loss` is the mean cosine distance between a crop's two vectors over that between
    different crops: noise over signal, which compares across models as a cosine does not.
    """

    crops: int
    min_cosine: float
    mean_cosine: float
    max_difference: float
    neighbours_kept: float
    loss: float
    worst: int

    def within(self, precision: str) -> bool:
        """Whether rounding at `precision` explains every crop's difference."""
        tolerance = TOLERANCE[precision]
        # Unit vectors at that cosine are this far apart; further means that a length is wrong.
        distance = (2 * tolerance) ** 0.5
        return self.min_cosine >= 1 - tolerance and self.max_difference <= distance

    def __str__(self) -> str:
        return (
            f"on {self.crops} crops the cosine is {self.mean_cosine:.6f} on average and "
            f"{self.min_cosine:.6f} at worst, the loss is {self.loss:.2g}, and "
            f"{self.neighbours_kept:.1%} of nearest neighbours stay"
        )


def compare(reference: ArrayLike, candidate: ArrayLike) -> Agreement:
    """Compares two (N, D) arrays row by row. A NaN, infinite or zero row has cosine 0."""
    pair = np.asarray(reference, np.float64), np.asarray(candidate, np.float64)
    if pair[0].ndim != 2 or pair[0].shape != pair[1].shape or not pair[0].size:
        raise InputError(
            f"vectors of shapes {pair[0].shape} and {pair[1].shape} cannot be compared; "
            "give two (N, D) arrays of the same crops"
        )
    both = np.stack(pair)
    both[~np.isfinite(both).all(axis=2)] = 0
    difference = np.abs(both[0] - both[1]).max()
    both /= np.maximum(np.linalg.norm(both, axis=2, keepdims=True), np.finfo(np.float64).tiny)
    cosines = np.einsum("nd,nd->n", *both)

    ranked = both[:, :_RANKED_CROPS]
    count = ranked.shape[1]
    kept = spread = 1.0
    if k := min(NEIGHBOURS, count - 1):
        before, after = ranked @ ranked.transpose(0, 2, 1) - 3 * np.eye(count)
        spread = max(1 - before[~np.eye(count, dtype=bool)].mean(), _TIE)
        cut = np.partition(before, -k, axis=1)[:, [-k]]
        chosen = np.argpartition(after, -k, axis=1)[:, -k:]
        kept = float(np.mean(np.take_along_axis(before, chosen, axis=1) >= cut - _TIE))
    return Agreement(
        crops=len(cosines),
        min_cosine=float(cosines.min()),
        mean_cosine=float(cosines.mean()),
        max_difference=float(difference),
        neighbours_kept=kept,
        loss=float(max(1 - cosines.mean(), 0) / spread),
        worst=int(cosines.argmin()),
    )
