"""Average linkage from neighbour lists, against the full matrix."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from generated_site import same_partition, site_of, unit
from reidsdk.ranking import linkage


def slow_clusters(vectors, threshold, apart):
    scores = (vectors @ vectors.T).astype(np.float64)
    scores[apart[0], apart[1]] = scores[apart[1], apart[0]] = -np.inf
    np.fill_diagonal(scores, -np.inf)
    cluster, sizes = np.arange(len(vectors)), np.ones(len(vectors))
    while scores.max() >= threshold:
        a, b = np.unravel_index(scores.argmax(), scores.shape)
        merged = (sizes[a] * scores[a] + sizes[b] * scores[b]) / (sizes[a] + sizes[b])
        scores[a] = scores[:, a] = merged
        scores[b] = scores[:, b] = -np.inf
        sizes[a] += sizes[b]
        cluster[cluster == b] = a
    return cluster


@settings(max_examples=30)
@given(
    seed=st.integers(0, 999),
    count=st.sampled_from([1, 2, 3, 13, 14, 97, 200]),
    width=st.sampled_from([3, 7, 32]),
    bans=st.sampled_from([0, 5, 2000]),
)
def test_with_no_slack_every_cut_is_that_of_the_full_matrix(monkeypatch, seed, count, width, bans):
    monkeypatch.setattr(linkage, "_SLACK", 1e-6)
    random = np.random.default_rng(seed)
    vectors = unit(random.normal(size=(count, width)) + 0.5)
    apart = random.integers(count, size=(2, bans))
    apart = apart[:, apart[0] != apart[1]]
    tree = linkage.link(vectors, 0.1, apart)
    for threshold in (0.1, 0.4, 0.8):
        assert same_partition(tree.cut(threshold), slow_clusters(vectors, threshold, apart))


def test_people_with_more_crops_than_neighbours_are_found_whole():
    vectors, people, _, _ = site_of(6, crops=40, cast=0)
    assert linkage.link(vectors, 0.2).cut(0.4).tolist() == people.tolist()


@pytest.mark.parametrize("noise", [0, 0.03])
def test_one_person_standing_still_takes_few_rounds(monkeypatch, noise):
    random, rounds, merge = np.random.default_rng(0), [], linkage._Clusters.merge
    monkeypatch.setattr(linkage._Clusters, "merge", lambda self: rounds.append(1) or merge(self))
    jitter = random.normal(size=(3000, 64)) * random.uniform(0, noise, (3000, 1))
    assert not linkage.link(unit(np.eye(64)[0] + jitter), 0.2).cut(0.5).any()
    assert len(rounds) < 300


def test_copies_that_must_stay_apart_do_so_among_many_that_need_not():
    apart = np.array(np.triu_indices(40, 1)) * 5
    cluster = linkage.link(unit(np.ones((300, 8))), 0.5, apart).cut(0.5)
    assert len(set(cluster[:200:5])) == len(set(cluster)) == 40
