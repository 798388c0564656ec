"""Masks, thresholds and groups apply before the k nearest are chosen, whatever ranks them."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reference import people_vectors
from reidsdk import END, Index, KReciprocal, Mahalanobis
from reidsdk.errors import InputError

VECTORS, PEOPLE = people_vectors(np.random.default_rng(0), 90, 10, 20, spread=0.9)
QUERIES = VECTORS[:7] + 0.5 * np.random.default_rng(1).standard_normal((7, 20))
RERANKS = [
    None,
    "auto",
    END(3, 8),
    END(2, 3, 1, Mahalanobis.fit(VECTORS, PEOPLE, rank=5)),
    END(2, 4, 1, pool_queries=True),
    KReciprocal(6, 3),
]


def assert_selects(index, queries, k, rerank=None, allow=None, threshold=None, groups=None):
    found = index.search(queries, k, rerank, allow, threshold=threshold, groups=groups)
    distances = index.distances(queries, rerank)
    eligible = np.isfinite(distances) & (True if allow is None else allow)
    assert found.indices.shape == (len(queries), min(k, eligible[0].sum()))
    cosines = 1 - index.distances(queries)
    if threshold is not None:
        eligible &= cosines.astype(float) >= threshold
    for i, (rows, nearest, similarities) in enumerate(zip(*found, strict=True)):
        order = np.argsort(distances[i], kind="stable")
        order = order[eligible[i, order]]
        if groups is not None:
            order = order[np.sort(np.unique(groups[order], return_index=True)[1])]
        order = order[:k]
        empty = len(rows) - len(order)
        assert rows.tolist() == [*order, *[-1] * empty]
        assert nearest.tolist() == [*distances[i, order], *[np.inf] * empty]
        if index.metric == "cosine":
            assert similarities.tolist() == [*cosines[i, order], *[-np.inf] * empty]


@pytest.mark.parametrize("rerank", RERANKS, ids=str)
@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    rows=st.sampled_from([2, 40, 900]),
    distinct=st.sampled_from([5, 900, 900]),
    k=st.sampled_from([1, 3, 30, 400]),
    share=st.sampled_from([None, 0.5, 0.03]),
    threshold=st.sampled_from([None, -1, 0.2, 0.7, 0.85, 1]),
    groups=st.sampled_from([None, 1, 4, 100, 10**6]),
)
def test_a_search_is_the_top_of_what_is_eligible(
    device, rerank, seed, rows, distinct, k, share, threshold, groups
):
    rng = np.random.default_rng(seed)
    index = Index(VECTORS[rng.permutation(rows) % distinct], device=device)
    index.remove(rng.integers(rows))
    allow = share and rng.random(rows) < share
    groups = groups and rng.integers(-groups, 0, rows)
    assert_selects(index, QUERIES, k, rerank, allow, threshold, groups)


def test_whoever_passes_by_cosine_is_found_by_end_at_k_1(device):
    index, end = Index(VECTORS[np.unique(PEOPLE, return_index=True)[1]], device=device), END(3, 8)
    passes = index.search(VECTORS, 1).similarities >= 0.8
    assert np.any(passes & (index.search(VECTORS, 1, end).similarities < 0.8))
    np.testing.assert_array_equal(index.search(VECTORS, 1, end, threshold=0.8).indices >= 0, passes)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("count", [1, 3, 50])
@pytest.mark.parametrize("merged", [1, 100, 1000])
def test_groups_in_a_long_scan_on_several_threads(device, metric, count, merged):
    vectors, people = people_vectors(np.random.default_rng(2), 2000, 20, 32)
    vectors[20_000:30_000] = vectors[0]
    index = Index(vectors, metric, device, threads=3)
    assert_selects(index, vectors[:count], 10, groups=people // merged)


def test_groups_beyond_32_bits_stay_apart():
    groups = np.array([0, 2**32, 2**32, 2**33])
    assert Index(np.eye(4)).search(np.ones(4), groups=groups).indices.tolist() == [[0, 1, 3, -1]]


@pytest.mark.parametrize(
    "mask",
    [
        np.array([0, 0, 1, 1], np.uint8),
        np.array([0, 0, 255, 255], np.uint8),
        np.array([0, 0, 1, 1], np.int64),
        [0, 0, 1, 1],
    ],
)
def test_a_mask_of_numbers_is_never_read_as_rows(mask):
    index = Index(np.eye(4))
    assert index.search(np.ones(4), allow=mask).indices.tolist() == [[2, 3]]
    with pytest.raises(InputError, match="a flag for each of 4 rows"):
        index.search(np.ones(4), allow=mask[1:])
    for call in (index.remove, index.vectors):
        with pytest.raises(InputError, match="not a mask"):
            call(mask)
    assert index.search(np.ones(4), allow=[0, 1]).indices.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_a_pickled_index_has_the_same_rows_bits_and_graph(device, clone, metric):
    vectors = VECTORS[:, :3]  # Normalising such short rows again would change some.
    index, rerank = Index(vectors, metric, device), END(3, 8) if metric == "cosine" else None
    index.prepare(rerank)
    index.remove([0, 5, 899])
    other = clone(index)
    assert (repr(other), other.rows) == (repr(index), 900)
    np.testing.assert_array_equal(other.vectors(), index.vectors())
    assert other.graph().shape == index.graph().shape
    np.testing.assert_array_equal(
        other.search(vectors, 5, rerank), index.search(vectors, 5, rerank)
    )
    other.remove(1)
    assert len(index) == 897
    assert clone(Index(dimension=3)).dimension == 3
