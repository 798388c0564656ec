"""Vectors for the ranking benchmarks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Labels = NDArray[np.int64]


class Split(NamedTuple):
    name: str
    queries: Floats
    gallery: Floats
    query_ids: Labels
    gallery_ids: Labels
    query_cameras: Labels
    gallery_cameras: Labels

    def title(self) -> str:
        return (
            f"{self.name}, {len(self.queries):,} x {len(self.gallery):,} x {self.queries.shape[1]}"
        )


def generated(kind: str, queries: int, rows: int, dimension: int) -> Split:
    """Unit vectors, made in blocks so that making them takes no memory beyond their own.

    noise       every value independent
    people      20 pictures around each centre, spread evenly over all the dimensions
    low-rank    the same within 96 directions, and 3 % of the variance outside them
    duplicates  copies of three vectors
    near-ties   those copies, moved by one part in 10,000
    """
    rng, count = np.random.default_rng(0), queries + rows
    inner = min(96, dimension) if kind == "low-rank" else dimension
    people = 3 if kind in ("duplicates", "near-ties") else max(rows // 20, 1)
    spread = {"duplicates": 0, "near-ties": 1e-4}.get(kind, 0.7)
    centres = rng.standard_normal((people, inner), np.float32) * (kind != "noise")
    directions = rng.standard_normal((inner, dimension), np.float32) if kind == "low-rank" else None
    ids, cameras = rng.integers(0, people, count), rng.integers(0, 6, count)
    vectors = np.empty((count, dimension), np.float32)
    for first in range(0, count, 1024):
        block = centres[ids[first : first + 1024]]
        block += spread * rng.standard_normal(block.shape, np.float32)
        if directions is not None:
            block = block @ directions
            block += 2.1 * rng.standard_normal(block.shape, np.float32)
        vectors[first : first + 1024] = block / np.linalg.norm(block, axis=1, keepdims=True)
    parts = (part for each in (vectors, ids, cameras) for part in np.split(each, [queries]))
    return Split(kind, *parts)


def enlarged(split: Split, rows: int) -> Split:
    """A gallery of this many rows, shuffled, from copies of a real one; or a generated one anew.

    Each further copy is mirrored along a random half of the principal axes. That keeps the spread
    of the vectors and the shape of each person's cluster, and makes everybody a stranger.
    """
    if split.name == "people":
        return generated(split.name, len(split.queries), rows, split.gallery.shape[1])
    rng, mean = np.random.default_rng(0), split.gallery.mean(axis=0)
    centred = split.gallery - mean
    axes = np.linalg.eigh(centred.T @ centred)[1]
    copy, source = np.divmod(rng.permutation(rows), len(centred))
    gallery = np.empty((rows, len(mean)), np.float32)
    for number in range(copy.max() + 1):
        signs = rng.choice(np.float32([-1, 1]), len(mean)) if number else 1
        block = mean + centred[source[copy == number]] @ (axes * signs @ axes.T)
        gallery[copy == number] = block / np.linalg.norm(block, axis=1, keepdims=True)
    ids = split.gallery_ids[source] + copy * (split.gallery_ids.max() + 1)
    return split._replace(
        queries=rng.permutation(split.queries),
        gallery=gallery,
        gallery_ids=ids,
        gallery_cameras=split.gallery_cameras[source],
    )
