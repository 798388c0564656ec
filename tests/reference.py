"""Slow, obvious twins of the core, written from the equations in float64."""

import numpy as np


def unit(vectors):
    vectors = np.asarray(vectors, np.float64)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def people_vectors(rng, people, pictures, dimension, spread=0.6):
    """Shuffled vectors around one centre a person, with a mean in common, and their people."""
    who = rng.permutation(np.repeat(np.arange(people), pictures))
    centres = rng.standard_normal((people, dimension)) + rng.standard_normal(dimension)
    vectors = centres[who] + spread * rng.standard_normal((len(who), dimension))
    return vectors.astype(np.float32), who


def cosine_distances(queries, gallery):
    return 1 - unit(queries) @ unit(gallery).T


def euclidean_distances(queries, gallery):
    return np.linalg.norm(np.float64(queries)[:, None] - np.float64(gallery), axis=-1)


def expanded_neighbourhood(x, own_row, pool, t, m, c):
    """The vectors of E(x), equations 12 to 15. `own_row` is x's row in `pool`, or None."""

    def nearest(vector, row, k):
        return [j for j in np.argsort(1 - pool @ vector, kind="stable") if j != row][:k]

    first = nearest(x, own_row, t)
    rows = first + [j for n, row in enumerate(first) for j in nearest(pool[row], row, m - n * c)]
    return pool[rows] if rows else x[None]


def end_distances(queries, gallery, end):
    """The literal sums of equations 16 to 18."""
    queries, gallery = unit(queries), unit(gallery)
    pool = np.vstack([gallery, queries]) if end.pool_queries else gallery
    sizes = end.t, end.m, end.c
    around = [expanded_neighbourhood(g, j, pool, *sizes) for j, g in enumerate(gallery)]
    result = np.empty((len(queries), len(gallery)))
    for i, q in enumerate(queries):
        own = expanded_neighbourhood(
            q, len(gallery) + i if end.pool_queries else None, pool, *sizes
        )
        for j, g in enumerate(gallery):
            result[i, j] = (np.mean(1 - own @ g) + np.mean(1 - around[j] @ q)) / 2
    if end.mahalanobis is not None:
        factor = np.float64(end.mahalanobis.factor)
        differences = queries[:, None] - gallery
        learnt = np.einsum("ijk,kl,ijl->ij", differences, factor @ factor.T, differences)
        result = end.end_weight * result + (1 - end.end_weight) * learnt
    return result


def k_reciprocal_distances(queries, gallery, k1, k2, original_weight):
    """Zhong et al. (2017) with sets and dense matrices, and their code's conventions."""
    pool = np.vstack([queries, gallery])
    original = cosine_distances(pool, pool) ** 2
    original /= original.max(axis=1, keepdims=True)
    order = np.argsort(original, axis=1, kind="stable")

    def reciprocal(x, k):
        return {y for y in order[x, : k + 1] if x in order[y, : k + 1]}

    halves = [reciprocal(x, round(k1 / 2)) for x in range(len(pool))]
    encoding = np.zeros_like(original)
    for x in range(len(pool)):
        own = reciprocal(x, k1)
        joined = [halves[y] for y in own if 3 * len(halves[y] & own) > 2 * len(halves[y])]
        members = list(own.union(*joined))
        encoding[x, members] = np.exp(-original[x, members])
    encoding /= encoding.sum(axis=1, keepdims=True)
    encoding = encoding[order[:, :k2]].mean(axis=1)
    left, right = encoding[: len(queries), None], encoding[len(queries) :]
    jaccard = 1 - np.minimum(left, right).sum(-1) / np.maximum(left, right).sum(-1)
    base = original[: len(queries), len(queries) :]
    return (1 - original_weight) * jaccard + original_weight * base


def query_scores(distances, person, camera, people, cameras):
    """First match, step AP, trapezoid AP and INP from one sorted ranking; None if it is skipped."""
    ranking = [
        people[j] == person
        for j in np.argsort(distances, kind="stable")
        if people[j] != -1 and not (people[j] == person and camera == cameras[j])
    ]
    total = sum(ranking)
    if not total:
        return None
    found, step, trapezoid, previous = 0, 0, 0, 1
    for rank, match in enumerate(ranking, 1):
        found += match
        step += match * found / rank / total
        trapezoid += match * (previous + found / rank) / 2 / total
        previous = found / rank
        if found == total:
            return ranking.index(True), step, trapezoid, total / rank
    raise AssertionError("unreachable")


def assert_top_k(matches, distances, k, allowed=None):
    """`matches` are exactly the first k of a stable sort of `distances`."""
    distances = distances if allowed is None else np.where(allowed, distances, np.inf)
    k = min(k, int(np.isfinite(distances[0]).sum()))
    # Distances are not negative, so their bits and the row make one key, which sorts quickly.
    assert distances.dtype == np.float32 and not np.signbit(distances).any()
    keys = distances.view(np.int32).astype(np.int64) << 32 | np.arange(distances.shape[1])
    order = np.sort(keys, axis=1)[:, :k] & 0xFFFFFFFF
    np.testing.assert_array_equal(matches.indices, order)
    np.testing.assert_array_equal(matches.distances, np.take_along_axis(distances, order, 1))
