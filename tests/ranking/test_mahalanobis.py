import numpy as np
import pytest

from reference import people_vectors, unit
from reidsdk import END, Mahalanobis, evaluate


def listed_pairs_metric(vectors, people, rank, shrinkage):
    points = unit(vectors)
    axes = np.linalg.svd(points - points.mean(0), full_matrices=False)[2][:rank].T
    a, b = np.triu_indices(len(points), 1)
    reduced, same = points @ axes, people[a] == people[b]
    differences = reduced[a] - reduced[b]
    near, far = (d.T @ d / len(d) for d in (differences[same], differences[~same]))
    ridge = shrinkage * np.trace(near) / rank * np.eye(rank)
    values, basis = np.linalg.eigh(np.linalg.inv(near + ridge) - np.linalg.inv(far + ridge))
    metric = basis * np.maximum(values, 0) @ basis.T
    learnt = np.sum(differences[~same] @ metric * differences[~same], axis=1)
    cosine = 1 - (points @ points.T)[a, b][~same]
    return axes @ metric @ axes.T * cosine.mean() / learnt.mean()


@pytest.mark.parametrize(("pictures", "dimension"), [(5, 30), (5, 1100), (90, 1100)])
def test_fit_equals_kissme_over_listed_pairs(pictures, dimension):
    vectors, people = people_vectors(np.random.default_rng(0), 12, pictures, dimension)
    vectors, people = vectors[7:], people[7:]
    expected = listed_pairs_metric(vectors, people, 11, 0.1)
    learnt = Mahalanobis.fit(vectors, people, rank=11)
    np.testing.assert_allclose(learnt.matrix, expected, atol=1e-4 * np.abs(expected).max())


def test_the_metric_learns_to_ignore_a_nuisance():
    rng = np.random.default_rng(1)
    vectors, people = people_vectors(rng, 80, 6, 24, spread=0.3)
    vectors[:, :3] += 6 * rng.standard_normal((len(vectors), 3))
    seen = people < 50
    learnt = Mahalanobis.fit(vectors[seen], people[seen].astype(str))
    vectors, people = vectors[~seen], people[~seen]
    plain, fused = (
        evaluate(
            vectors[:40], vectors[40:], query_ids=people[:40], gallery_ids=people[40:], rerank=each
        ).mean_ap
        for each in (None, END(1, 0, 0, learnt, end_weight=0))
    )
    assert fused > plain + 0.3
