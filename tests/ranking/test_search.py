"""The pruned scan equals brute force, bit for bit, at every instruction level."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reference import assert_top_k, cosine_distances, euclidean_distances, people_vectors, unit
from reidsdk import END, Index, Mahalanobis, _core
from reidsdk.errors import InputError


def clustered(rng, rows, dimension):
    return people_vectors(rng, rows // 8 + 1, 8, dimension)[0][:rows]


def isotropic(rng, rows, dimension):
    return rng.standard_normal((rows, dimension))


def low_rank(rng, rows, dimension):
    basis = rng.standard_normal((6, dimension))
    return clustered(rng, rows, 6) @ basis + 0.02 * isotropic(rng, rows, dimension)


def duplicates(rng, rows, dimension):
    return isotropic(rng, 3, dimension)[rng.integers(0, 3, rows)]


def near_ties(rng, rows, dimension):
    return duplicates(rng, rows, dimension) + 1e-6 * isotropic(rng, rows, dimension)


def one_huge_component(rng, rows, dimension):
    vectors = isotropic(rng, rows, dimension)
    vectors[np.arange(rows), rng.integers(0, min(dimension, 3), rows)] *= 1e4
    return vectors


def signs(rng, rows, dimension):
    """Constant magnitudes and parallel rows fill the 16-bit sums as far as they can be."""
    flips = np.where(rng.random((rows, dimension)) < 0.01, -1, 1)
    return flips * rng.choice([-1, 1], (rows, 1)) * rng.choice([-1, 1], dimension)


def mixed_scales(rng, rows, dimension):
    return isotropic(rng, rows, dimension) * 10.0 ** rng.integers(-9, 9, (rows, 1))


def far_from_the_origin(rng, rows, dimension):
    return 1e4 + isotropic(rng, rows, dimension)


def duplicates_then_people(rng, rows, dimension):
    vectors = clustered(rng, rows, dimension)
    vectors[: rows // 2] = vectors[0]
    return vectors


KINDS = [
    clustered,
    isotropic,
    low_rank,
    duplicates,
    near_ties,
    one_huge_component,
    signs,
    mixed_scales,
    far_from_the_origin,
    duplicates_then_people,
]


@pytest.fixture(params=[*_core.simd_levels(), "cuda"])
def where(request, monkeypatch):
    """The device of one instruction level, or the GPU."""
    if request.param == "cuda":
        return request.getfixturevalue("gpu")
    monkeypatch.setenv("REIDSDK_SIMD", request.param)
    assert _core.simd_level() == request.param
    return "cpu"


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=12)
@given(
    seed=st.integers(0, 2**32),
    rows=st.sampled_from([1, 3, 17, 97, 700, 2501]),
    dimension=st.sampled_from([1, 3, 7, 64, 97, 130, 515]),
    count=st.sampled_from([1, 2, 7, 13]),
    k=st.sampled_from([1, 3, 10, 100, 5000]),
    metric=st.sampled_from(["cosine", "euclidean"]),
    share=st.sampled_from([None, 0.5, 0.01]),
)
def test_search_equals_brute_force(where, kind, seed, rows, dimension, count, k, metric, share):
    rng = np.random.default_rng(seed)
    vectors = kind(rng, rows + count, dimension).astype(np.float32)
    gallery, queries = vectors[:rows], vectors[rng.integers(0, len(vectors), count)]
    allow = None if share is None else rng.random(rows) < share
    index = Index(gallery, metric, where)
    distances = index.distances(queries)
    matches = index.search(queries, k, allow=allow)

    assert_top_k(matches, distances, k, allow)
    cosine = cosine_distances(queries, gallery)
    if metric == "cosine":
        np.testing.assert_allclose(distances, cosine, atol=3e-6)
    else:
        np.testing.assert_allclose(distances, euclidean_distances(queries, gallery), rtol=3e-6)
    similarities = 1 - np.take_along_axis(cosine, matches.indices, 1)
    np.testing.assert_allclose(matches.similarities, similarities, atol=3e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_batches_large_enough_for_every_strategy_equal_brute_force(device, kind, metric):
    vectors = kind(np.random.default_rng(1), 9200, 392).astype(np.float32)
    index, queries = Index(vectors[:9000], metric, device, threads=2), vectors[-450::2]
    distances = index.distances(queries)
    for k in (1, 10, 100):
        assert_top_k(index.search(queries, k), distances, k)


@pytest.mark.parametrize("count", [1, 50])
def test_a_long_scan_passes_between_the_bound_and_the_product(device, count):
    rng = np.random.default_rng(8)
    vectors = clustered(rng, 150_000, 8)
    queries = vectors[0] + 0.01 * isotropic(rng, count, 8)
    vectors[17_000:36_000] = vectors[0] + 1e-5 * isotropic(rng, 19_000, 8)
    vectors[140_000::10] = vectors[0]
    index, allow = Index(vectors, device=device, threads=1), rng.random(len(vectors)) < 0.9
    assert_top_k(index.search(queries, 30, allow=allow), index.distances(queries), 30, allow)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_rows_and_queries_outside_the_fitted_basis_are_still_found(where, metric):
    rng = np.random.default_rng(7)
    vectors = low_rank(rng, 4500, 400)
    outside = vectors[:200] + rng.uniform(0, 3, (200, 1)) * isotropic(rng, 200, 400)
    index = Index(vectors, metric, where)
    index.add(outside)
    queries = np.vstack([outside[:20] + 0.5 * isotropic(rng, 20, 400), vectors[:5], -vectors[:5]])
    for k in (1, 20):
        assert_top_k(index.search(queries, k), index.distances(queries), k)


@cache
def large_table(dimension):
    """Past the size at which the sketch gets its narrow levels, with some rows of every kind."""
    rng = np.random.default_rng(9)
    vectors = rng.standard_normal((2**24 // dimension + 77, dimension), np.float32)
    for i, kind in enumerate(KINDS):
        if kind not in (mixed_scales, far_from_the_origin, one_huge_component):
            vectors[i::400] = kind(rng, len(vectors[i::400]), dimension)
    vectors[20::400, 3] *= 30
    # Their cosines with row 399 are so close that a bound that errs at all would lose some.
    vectors[398::400] = vectors[399] + 0.3 * vectors[398::400]
    return vectors


def assert_each_alone_equals_brute_force(index, queries):
    rng, distances = np.random.default_rng(10), index.distances(queries)
    masks = [None, rng.random(index.rows) < 0.3, np.arange(index.rows) > index.rows - 300]
    for query, row in zip(queries, distances, strict=True):
        for k, allow in zip((1, 10, 40, 5, 150, 7), masks * 2, strict=True):
            assert_top_k(index.search(query, k, allow=allow), row[None], k, allow)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_one_query_through_the_narrow_levels_equals_brute_force(where, metric):
    vectors = large_table(208)
    index = Index(vectors[:-70], metric, where, threads=2)
    index.add(vectors[-70:])
    index.remove([398, 800])
    assert_each_alone_equals_brute_force(index, vectors[[399, *range(11), 20, -1]])


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_one_query_through_a_basis_and_a_narrow_level_equals_brute_force(device, metric):
    vectors = large_table(256) * np.geomspace(1, 0.03, 256, dtype=np.float32)
    assert_each_alone_equals_brute_force(Index(vectors, metric, device), vectors[[399, 0, 3, 50]])


def test_one_query_by_end_in_a_large_table_equals_brute_force(device):
    vectors = large_table(208)[:, :200].ravel()[: 2100 * 4000].reshape(2100, 4000)
    index, end = Index(vectors, device=device), END(1, 1, 0, Mahalanobis(np.eye(4000, 8)))
    assert_top_k(index.search(vectors[3], 2, end), index.distances(vectors[3], end), 2)


def test_groups_of_one_query_in_a_large_table(device):
    vectors = large_table(208)
    index = Index(vectors, device=device)
    for groups in (np.arange(len(vectors)) % 400, np.arange(len(vectors)) % 3):
        order = np.argsort(index.distances(vectors[399])[0], kind="stable")
        firsts = order[np.sort(np.unique(groups[order], return_index=True)[1])][:5]
        found = index.search(vectors[399], 5, groups=groups).indices[0]
        np.testing.assert_array_equal(found[found >= 0], firsts)


def test_wide_rows_carry_their_sums_across_column_blocks(where):
    vectors = clustered(np.random.default_rng(2), 150, 7680)
    index = Index(vectors[:-5], device=where)
    distances = index.distances(vectors[-5:])
    np.testing.assert_allclose(distances, cosine_distances(vectors[-5:], vectors[:-5]), atol=3e-6)
    assert_top_k(index.search(vectors[-5:], 3), distances, 3)


@pytest.mark.parametrize("rerank", [None, END(3, 8, 2)])
def test_every_level_gives_the_same_bits(where, monkeypatch, rerank):
    vectors = clustered(np.random.default_rng(3), 400, 77)
    found = Index(vectors[20:], device=where).search(vectors[:20], 15, rerank)
    monkeypatch.setenv("REIDSDK_SIMD", "plain")
    np.testing.assert_array_equal(found, Index(vectors[20:]).search(vectors[:20], 15, rerank))


@pytest.mark.parametrize("rerank", [None, END(3, 8, 2), "auto"])
def test_batch_size_and_threads_change_nothing(device, rerank):
    vectors = clustered(np.random.default_rng(4), 6100, 256)
    gallery, queries = vectors[100:], vectors[:100]
    whole = Index(gallery, device=device, threads=1).search(queries, 20, rerank)
    index = Index(gallery, device=device, threads=5)
    for size in (1, 40, 100):
        parts = [index.search(queries[i : i + size], 20, rerank) for i in range(0, 100, size)]
        np.testing.assert_array_equal(np.concatenate(parts, axis=1), whole)


def test_ties_go_to_the_lower_row(device):
    index = Index(np.tile([[1, 0], [0, 1]], (500, 1)), device=device)
    assert index.search([0, 2], 4).indices.tolist() == [[1, 3, 5, 7]]


def test_any_layout_and_type_of_array_gives_the_same_result(device):
    vectors = np.random.default_rng(5).integers(-9, 9, (40, 12))
    expected = Index(vectors.astype(np.float32)).search(vectors[:3].astype(np.float32))
    spaced = np.repeat(vectors.astype(np.float32), 2, axis=1)[:, ::2]
    for form in (vectors, vectors.tolist(), np.asfortranarray(vectors, np.float16), spaced):
        np.testing.assert_array_equal(Index(form, device=device).search(form[:3]), expected)
    np.testing.assert_array_equal(Index(vectors.astype(">f4")).search(spaced[:3]), expected)


def test_results_have_no_padding(device):
    vectors = isotropic(np.random.default_rng(6), 5, 4)
    index = Index(vectors, device=device)
    assert index.search(vectors[0], 10**30).indices.shape == (1, 5)
    assert index.search(vectors, allow=[3, 1, 3]).indices.shape == (5, 2)
    assert index.search(vectors, allow=[]).indices.shape == (5, 0)
    assert index.search(vectors[:0], 2, "auto").indices.shape == (0, 2)
    assert Index(dimension=4, device=device).search(vectors, rerank="auto").indices.shape == (5, 0)
    np.testing.assert_allclose(index.vectors(), unit(vectors), atol=1e-7)


def test_an_unsupported_level_is_refused(monkeypatch):
    monkeypatch.setenv("REIDSDK_SIMD", "mmx")
    with pytest.raises(InputError, match=r"'mmx'.*plain"):
        Index(dimension=3)
