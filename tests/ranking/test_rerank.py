"""The re-rankers against their literal definitions."""

import pickle

import numpy as np
import pytest

from reference import (
    assert_top_k,
    cosine_distances,
    end_distances,
    expanded_neighbourhood,
    k_reciprocal_distances,
    people_vectors,
    unit,
)
from reidsdk import END, Index, KReciprocal, Mahalanobis

VECTORS, PEOPLE = people_vectors(np.random.default_rng(0), 40, 6, 37, spread=0.9)
QUERIES, GALLERY = VECTORS[:7], VECTORS[7:]
METRIC = Mahalanobis.fit(VECTORS, PEOPLE, rank=13)


@pytest.mark.parametrize("rows", [1, 2, 5, 233])
@pytest.mark.parametrize("sizes", [(3, 8, 2), (1, 1, 0), (1, 0, 0), (4, 3, 1), (6, 2, 0)])
@pytest.mark.parametrize("pool", [False, True])
@pytest.mark.parametrize(("metric", "weight"), [(None, 0.5), (METRIC, 0.9), (METRIC, 0)])
def test_end_equals_the_literal_sums(device, rows, sizes, pool, metric, weight):
    end = END(*sizes, mahalanobis=metric, end_weight=weight, pool_queries=pool)
    index = Index(GALLERY[:rows], device=device)
    distances = index.distances(QUERIES, end)
    np.testing.assert_allclose(distances, end_distances(QUERIES, GALLERY[:rows], end), atol=1e-5)
    assert_top_k(index.search(QUERIES, 5, end), distances, 5)


def test_a_neighbourhood_has_the_size_of_equation_15():
    assert len(expanded_neighbourhood(unit(QUERIES[0]), None, unit(GALLERY), 3, 8, 2)) == 21


@pytest.mark.parametrize("rows", [1, 2, 5, 233])
@pytest.mark.parametrize("given", [(20, 6, 0.3), (5, 1, 0), (7, 3, 1), (1, 9, 0.5), (3, 2, 0.3)])
def test_k_reciprocal_equals_the_published_algorithm(device, rows, given):
    index = Index(GALLERY[:rows], device=device)
    distances = index.distances(QUERIES, KReciprocal(*given))
    expected = k_reciprocal_distances(QUERIES, GALLERY[:rows], *given)
    np.testing.assert_allclose(distances, expected, atol=1e-5)
    assert_top_k(index.search(QUERIES, 50, KReciprocal(*given)), distances, 50)


@pytest.mark.parametrize("rerank", [END(3, 8, 2), KReciprocal(), "auto"])
def test_a_gallery_of_one_repeated_vector_gives_finite_distances(device, rerank):
    same = np.ones((300, 8))
    distances = Index(same, device=device).distances(same[:3], rerank)
    assert ((distances >= 0) & (distances <= 1)).all()


@pytest.mark.parametrize("rerank", [END(3, 8, 2, METRIC), KReciprocal(), "auto"])
def test_allow_restricts_results_and_not_neighbourhoods(device, rerank):
    index, allow = Index(GALLERY, device=device), np.arange(len(GALLERY)) % 3 == 0
    matches = index.search(QUERIES, 12, rerank, allow)
    assert_top_k(matches, index.distances(QUERIES, rerank), 12, allow)
    cosines = 1 - np.take_along_axis(cosine_distances(QUERIES, GALLERY), matches.indices, 1)
    np.testing.assert_allclose(matches.similarities, cosines, atol=1e-6)


def test_an_index_serves_re_rankers_in_any_order(device):
    reranks = [END(2, 2, 1), "auto", END(3, 30, 2), END(2, 2, 1, METRIC), KReciprocal()]
    index = Index(GALLERY, device=device)
    for rerank in reranks + reranks[::-1]:
        expected = Index(GALLERY).distances(QUERIES, rerank)
        np.testing.assert_array_equal(index.distances(QUERIES, rerank), expected)


def test_terms_give_the_fused_distance_as_an_inner_product():
    end, pool = END(3, 8, 2, METRIC, 0.7), unit(GALLERY)
    means = [expanded_neighbourhood(g, j, pool, 3, 8, 2).mean(0) for j, g in enumerate(pool)]
    own = [expanded_neighbourhood(q, None, pool, 3, 8, 2).mean(0) for q in unit(QUERIES)]
    rows, row_bias = end.row_terms(GALLERY, means)
    queries, query_bias = end.query_terms(QUERIES, own)
    distances = query_bias[:, None] + row_bias - queries @ rows.T
    np.testing.assert_allclose(distances, end_distances(QUERIES, GALLERY, end), atol=1e-5)


@pytest.mark.parametrize("rerank", [END(3, 8, 2, METRIC, 0.5), KReciprocal(9, 2, 0.1)])
def test_settings_can_be_sent_to_another_process(rerank):
    index, copy = Index(GALLERY), pickle.loads(pickle.dumps(rerank))
    np.testing.assert_array_equal(index.distances(QUERIES, copy), index.distances(QUERIES, rerank))
