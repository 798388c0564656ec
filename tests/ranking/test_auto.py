"""rerank="auto" against a slow twin written from its equations, and against its promises."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reidsdk import END, Index, evaluate

SHORTLIST = 384


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def slow_auto(query, gallery):
    """One query's distances, with the query as a last point that no row steps to."""
    plain = 1 - unit(gallery.astype(float)) @ unit(query)
    shortlist = np.argsort(plain)[:SHORTLIST]
    points, count = unit(np.vstack([gallery[shortlist], query]).astype(float)), len(shortlist)
    d = 1 - points @ points.T
    near = [[y for y in np.argsort(d[x, :count]) if y != x][:16] for x in range(count + 1)]
    radius = [d[x, rows[-1]] if rows else 0 for x, rows in enumerate(near)]
    step = np.eye(count + 1)
    for x, rows in enumerate(near):
        for y in rows:
            step[x, y] = 12 * max(0, 1 - d[x, y] / ((radius[x] + radius[y]) / 2)) ** 2
    step /= step.sum(axis=1, keepdims=True)
    drawn = unit(step @ step @ points)
    ratio = np.mean([d[y, near[y][0]] / radius[y] if near[y] else 1 for y in near[count]])
    share = np.interp(ratio, [0.55, 0.70], [0.9, 0])
    walked = np.minimum(1 - drawn[:count] @ drawn[count] + 1e-5, plain[shortlist])
    walked[0] = 0
    plain[shortlist] += share * (walked - plain[shortlist])
    return plain, share


def scene(seed, people, pictures, noise=0.6, dimension=24):
    """A query for each person, their gallery pictures, and whose those are."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((people, 1, dimension))
    spread = noise * rng.uniform(0.5, 1.5, (people, pictures + 1, 1))
    vectors = unit(centres + spread * rng.standard_normal((people, pictures + 1, dimension)))
    return vectors[:, 0], vectors[:, 1:].reshape(-1, dimension), np.arange(people).repeat(pictures)


def score(queries, gallery, people, rerank):
    ids = np.arange(len(queries))
    return evaluate(queries, gallery, query_ids=ids, gallery_ids=people, rerank=rerank)


@pytest.mark.parametrize(
    "people, pictures", [(1, 1), (2, 1), (3, 1), (4, 4), (17, 1), (9, 7), (10, 45)]
)
@pytest.mark.parametrize("dimension", [7, 24])
def test_equals_its_equations(device, people, pictures, dimension):
    queries, gallery, _ = scene(0, people, pictures, dimension=dimension)
    expected = [slow_auto(query, gallery)[0] for query in queries]
    found = Index(gallery, device=device).distances(queries, "auto")
    np.testing.assert_allclose(found, expected, atol=3e-6)


def test_equals_its_equations_from_no_share_to_the_most(device):
    shares = []
    for noise in (0.4, 1.1, 1.3, 1.6, 3):
        queries, gallery, _ = scene(1, 20, 4, noise, dimension=48)
        found = Index(gallery, device=device).distances(queries[:3], "auto")
        for query, row in zip(queries, found, strict=False):
            expected, share = slow_auto(query, gallery)
            np.testing.assert_allclose(row, expected, atol=3e-6)
            shares.append(share)
    assert {0, 0.9} < set(shares)


@pytest.mark.parametrize("k", [1, 5, 1000])
def test_search_is_the_top_of_the_distances(device, k):
    queries, gallery, _ = scene(2, 30, 8)
    index = Index(gallery, device=device)
    allow = np.random.default_rng(2).random(len(gallery)) < 0.5
    matrix = np.where(allow, index.distances(queries, "auto"), np.inf)
    order = np.argsort(matrix, kind="stable")[:, : min(k, allow.sum())]
    found = index.search(queries, k, "auto", allow)
    np.testing.assert_array_equal(found.indices, order)
    np.testing.assert_array_equal(found.distances, np.take_along_axis(matrix, order, 1))


def test_never_uses_the_other_queries(device):
    queries, gallery, _ = scene(3, 20, 6)
    index = Index(gallery, device=device)
    alone = np.vstack([index.distances(query, "auto") for query in queries])
    np.testing.assert_array_equal(index.distances(queries, "auto"), alone)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    people=st.integers(1, 12),
    pictures=st.integers(1, 30),
    noise=st.sampled_from([0, 1e-4, 0.01, 0.5, 3]),
)
def test_the_first_result_is_cosines(device, seed, people, pictures, noise):
    queries, gallery, _ = scene(seed, people, pictures, noise)
    index, asked = Index(gallery, device=device), np.vstack([queries, gallery])
    found = index.search(asked, 1, "auto")
    np.testing.assert_array_equal(found.indices, index.search(asked, 1).indices)
    assert np.all(found.similarities[people:] > 1 - 1e-6)
    assert np.isfinite(index.distances(queries, "auto")).all()


def test_every_exact_copy_comes_first(device):
    queries, gallery, _ = scene(4, 10, 20, noise=0.02)
    gallery[[3, 90, 150]] = queries[0]
    found = Index(gallery, device=device).search(queries[0], 3, "auto")
    assert found.indices.tolist() == [[3, 90, 150]]


@pytest.mark.parametrize("rows", [1, 2, 5, 17, 600])
def test_is_cosine_where_there_is_no_structure(device, rows):
    vectors = np.random.default_rng(5).standard_normal((rows + 20, 256))
    index, queries = Index(vectors[:rows], device=device), vectors[rows:]
    np.testing.assert_array_equal(index.distances(queries, "auto"), index.distances(queries))


def test_gains_with_several_pictures_a_person():
    case = scene(6, 80, 10, noise=0.7)
    assert score(*case, "auto").mean_ap > score(*case, None).mean_ap + 0.05


def test_is_harmless_where_end_is_not():
    case = scene(7, 300, 1, noise=0.7)
    cosine = score(*case, None).mean_ap
    assert score(*case, END(3, 8, 2)).mean_ap < cosine - 0.1
    assert score(*case, "auto").mean_ap > cosine - 0.01


def test_the_scale_of_scores_does_not_matter():
    queries, gallery, people = scene(8, 60, 10, noise=0.7)
    # A shared component divides every cosine distance by 50.
    squeezed = [np.column_stack([each, np.full(len(each), 7)]) for each in (queries, gallery)]
    gained = score(queries, gallery, people, "auto").mean_ap
    assert score(*squeezed, people, "auto").mean_ap == pytest.approx(gained, abs=0.015)
    assert gained > score(*squeezed, people, None).mean_ap + 0.05


def test_reads_only_the_shortlist_and_keeps_nothing(device):
    queries, gallery, _ = scene(9, 100, 8)
    index = Index(gallery, device=device)
    shortlist = index.search(queries[0], SHORTLIST).indices[0]
    alone = Index(gallery[shortlist], device=device).distances(queries[0], "auto")
    np.testing.assert_array_equal(index.distances(queries[0], "auto")[:, shortlist], alone)
    assert not index.graph().size
