"""Average-linkage clustering of unit vectors, in memory that grows with the rows alone.

The mean cosine between two clusters is the dot product of their mean vectors, so a cluster is its
mean and its size. Each pass asks the native index for every cluster's k nearest. The k-th score
bounds the cluster's score with all the others, and a merged cluster's bound is the mean of its
parts'. Two clusters merge when each is the other's best, and their score reaches both bounds. When
no pair does, the next pass searches again. The tree is that of the full matrix, except that
merges whose scores lie within `_SLACK` of each other may come in either order.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from reidsdk.ranking import Index

Rows: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float32]

_NEIGHBOURS = 12
_SLACK = 0.005
# In one round a cluster also takes in near-equal followers, up to this share of its size. One at
# a time, the thousands of crops of a person who stands still would need a round each.
_FOLLOWERS = 0.25
_BLOCK = 1024  # Rows gathered at once, so that they stay in the cache.
_SEARCH_BLOCK = 2**18


@dataclass(frozen=True, eq=False)
class Tree:
    """Row i's cluster joins that of row `parent[i]` at the mean cosine `height[i]`.

    A row that joins nothing is its own parent, at a height of minus infinity. `order` lists the
    other rows, each after those that joined it.
    """

    parent: Rows
    height: Floats
    order: Rows

    def cut(self, threshold: float) -> Rows:
        """Each row's cluster, numbered from 0 in the order of their first rows."""
        root = np.where(self.height >= threshold, self.parent, np.arange(len(self.parent)))
        while not np.array_equal(above := root[root], root):
            root = above
        return numbered(root)


def numbered(labels: Rows) -> Rows:
    """`labels` renumbered from 0, in the order in which each first occurs."""
    _, first, codes = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes]


def link(
    vectors: Floats,
    floor: float,
    apart: Rows | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Tree:
    """Merges clusters down to a mean cosine of `floor`. `apart` lists (2, P) rows never to join."""
    clusters = _Clusters(vectors, floor, np.empty((2, 0), np.int64) if apart is None else apart)
    live, k = np.arange(len(vectors)), _NEIGHBOURS
    while len(live) > 1:
        clusters.search(live, k, threads, device)
        merged = False
        while clusters.merge():
            merged = True
        live = clusters.unfinished(live)
        if not merged:  # Every neighbour found is one that must be kept apart.
            k *= 4
    return Tree(clusters.parent, clusters.height, np.concatenate(clusters.order))


class _Clusters:
    """A cluster has the number of one of its rows. Edges `a`, `b` hold the scores known."""

    def __init__(self, vectors: Floats, floor: float, apart: Rows) -> None:
        self.count = len(vectors)
        self.floor, self.apart = np.float32(floor), apart
        self.means = vectors.copy()
        self.sizes = np.ones(self.count, np.float32)
        self.bound = np.zeros(self.count, np.float32)
        self.lowest = np.full(self.count, np.inf, np.float32)
        self.parent = np.arange(self.count)
        self.order = [self.parent[:0]]
        self.height = np.full(self.count, -np.inf, np.float32)

    def search(self, live: Rows, k: int, threads: int | None, device: str) -> None:
        """Finds the edges and the bounds of the `live` clusters afresh."""
        lengths = np.sqrt(np.einsum("ij,ij->i", self.means, self.means))
        # The index ranks by cosine. One more value brings each mean to unit length, and leaves
        # its dot product with a query that has a zero there.
        padded = bool((self.sizes[live] > 1).any())
        step = max(1, _SEARCH_BLOCK // max(k, 64))
        blocks = [live[at : at + step] for at in range(0, len(live), step)]

        def extended(rows: Rows, last: Floats) -> Floats:
            return np.column_stack([self.means[rows], last]) if padded else self.means[rows]

        index = Index(dimension=self.means.shape[1] + padded, device=device, threads=threads)
        index.reserve(len(live))
        for rows in blocks:
            index.add(extended(rows, np.sqrt(np.maximum(0, 1 - lengths[rows] ** 2))))
        edges = []
        for rows in blocks:
            found = index.search(extended(rows, np.zeros(len(rows), np.float32)), k + 1)
            scores, others = found.similarities * lengths[rows, None], live[found.indices]
            self.bound[rows] = scores[:, -1] if k + 1 < len(live) else -np.inf
            wanted = (scores >= self.floor) & (others != rows[:, None])
            edges.append((rows[wanted.nonzero()[0]], others[wanted], scores[wanted]))
        a, b, scores = map(np.concatenate, zip(*edges, strict=True))
        kept = self._allowed(a, b, self.apart)
        self.a, self.b, self.scores = a[kept], b[kept], scores[kept]

    def merge(self) -> bool:
        """One round, of all the merges that are certain. False if there are none."""
        a, b, scores = self.a, self.b, self.scores
        best = np.full(self.count, -np.inf, np.float32)
        edge = np.full(self.count, len(a))
        for end in (a, b):
            np.maximum.at(best, end, scores)
        for end in (a, b):
            tops = np.flatnonzero(scores == best[end])
            np.minimum.at(edge, end[tops], tops)
        gone = np.flatnonzero((edge < len(a)) & (best >= self.bound - _SLACK))
        kept = a[edge[gone]] + b[edge[gone]] - gone
        mutual = (edge[kept] == edge[gone]) & (best[kept] >= self.bound[kept] - _SLACK)
        sizes = self.sizes
        pairs = mutual & np.where(
            sizes[gone] == sizes[kept], gone > kept, sizes[gone] < sizes[kept]
        )
        if not pairs.any():
            return False
        target = np.arange(self.count)
        target[gone[pairs]] = kept[pairs]
        hubs = np.zeros(self.count, np.bool_)
        hubs[kept[pairs]] = True
        near = ~mutual & hubs[kept] & (best[gone] >= best[kept] - _SLACK)
        self._follow(target, gone[near], kept[near])
        self._join(target, best)
        return True

    def unfinished(self, live: Rows) -> Rows:
        """Those of `live` that may yet reach the floor with another."""
        waiting = self.bound >= self.floor
        waiting[self.a] = waiting[self.b] = True
        return live.compress(waiting[live] & (self.parent[live] == live))

    def _follow(self, target: Rows, followers: Rows, hubs: Rows) -> None:
        order = np.argsort(hubs, kind="stable")
        followers, hubs = followers[order], hubs[order]
        sizes = self.sizes[followers].astype(np.float64)
        total = np.cumsum(sizes)
        total -= (total - sizes)[np.searchsorted(hubs, hubs)]
        fit = total <= _FOLLOWERS * self.sizes[hubs]
        followers = followers[fit]
        target[followers] = hubs[fit]
        if len(followers):
            clashing = self.apart[:, target[self.apart[0]] == target[self.apart[1]]]
            waiting = followers[np.isin(followers, clashing)]
            target[waiting] = waiting

    def _join(self, target: Rows, best: Floats) -> None:
        gone = np.flatnonzero(target != np.arange(self.count))
        gone = gone[np.argsort(target[gone], kind="stable")]
        kept, starts = np.unique(target[gone], return_index=True)
        self.parent[gone] = target[gone]
        self.order.append(gone[np.argsort(-best[gone], kind="stable")])
        # No merge may stand higher than one beneath it, or a cut would split it wrongly.
        heights = np.minimum(best[gone], self.lowest[gone])
        self.height[gone] = np.minimum(heights, self.lowest[target[gone]])
        self.lowest[kept] = np.minimum.reduceat(self.height[gone], starts)
        totals = self.sizes[kept] + np.add.reduceat(self.sizes[gone], starts)
        for values in (self.means, self.bound[:, None]):
            added = np.add.reduceat(values[gone] * self.sizes[gone, None], starts)
            values[kept] = (values[kept] * self.sizes[kept, None] + added) / totals[:, None]
        self.sizes[kept] = totals

        changed = np.zeros(self.count, np.bool_)
        changed[kept] = True
        self.apart = target[self.apart]
        a, b = target[self.a], target[self.b]
        stale = changed[a] | changed[b]
        new = np.flatnonzero(stale & (a != b))
        touched = self.apart[:, changed[self.apart].any(axis=0)]
        new = new[self._allowed(a[new], b[new], touched)]
        for at in range(0, len(new), _BLOCK):
            some = new[at : at + _BLOCK]
            self.scores[some] = np.einsum("ij,ij->i", self.means[a[some]], self.means[b[some]])
        # An edge below both its ends' bounds says nothing that they do not.
        least = np.maximum(self.floor, np.minimum(self.bound[a[new]], self.bound[b[new]]) - _SLACK)
        stale[new[self.scores[new] >= least]] = False
        self.a, self.b, self.scores = a[~stale], b[~stale], self.scores[~stale]

    def _allowed(self, a: Rows, b: Rows, apart: Rows) -> Rows:
        """Where each edge first occurs, unless its ends must be kept apart."""
        keys = np.minimum(a, b) * self.count + np.maximum(a, b)
        keys, first = np.unique(keys, return_index=True)
        banned = apart.min(axis=0) * self.count + apart.max(axis=0)
        return first[~np.isin(keys, banned)]
