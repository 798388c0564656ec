"""Thresholds with no person labels, against rates counted on other people with labels."""

from dataclasses import replace

import numpy as np
import pytest

from generated_site import CARD, site_of, unit
from reidsdk import Site
from reidsdk.errors import InputError
from reidsdk.gallery import estimate_threshold, threshold_for
from reidsdk.models.card import Threshold
from reidsdk.models.named import MODELS


@pytest.mark.parametrize("kind", ["crops", "calibrated", "tracks"])
@pytest.mark.parametrize("rate", [0.05, 0.1])
def test_the_rate_holds_for_other_people(kind, rate):
    vectors, people, cameras, tracks = site_of(500, crops=2)
    seen = vectors[people < 100], cameras[people < 100], tracks[people < 100]
    site = Site.fit(*seen) if kind == "calibrated" else None
    found = estimate_threshold(
        *seen, gallery_size=100, false_match_rate=rate, site=site, pooled=kind == "tracks"
    )
    if kind == "tracks":
        vectors, people = unit(vectors[::2] + vectors[1::2]), people[::2]
    elif site:
        vectors = site.apply(vectors, cameras)
    strangers, known = vectors[people >= 300], vectors[(people >= 100) & (people < 300)]
    galleries = np.random.default_rng(0).permutation(known).reshape(-1, 100, CARD.dimension)
    matched = (galleries @ strangers.T).max(axis=1) >= found.similarity
    assert 0.6 < matched.mean() / rate < 1.6
    assert found.pooled == (kind == "tracks")


def test_look_alikes_seen_at_once_count_as_strangers():
    vectors, people, _, tracks = site_of(120, cameras=1, crops=2, cast=0)
    vectors[2:40:4], vectors[3:40:4] = vectors[0:40:4], vectors[1:40:4]
    vectors += np.random.default_rng(0).normal(0, 0.05, (120, CARD.dimension))[people]
    spans = np.column_stack([people // 2, people // 2])
    unknown, known = (
        estimate_threshold(vectors, "door", tracks, given, gallery_size=100).similarity
        for given in (None, spans)
    )
    assert unknown < 0.5 < 0.6 < known


@pytest.mark.parametrize(
    ("people", "size", "rate", "message"),
    [
        (0, 10, 0.1, "too few people"),
        (12, 10, 0.05, "too few people"),
        (60, 10**6, 0.05, "smaller gallery"),
        (60, 10, 0.01, "with no labels"),
    ],
)
def test_what_the_vectors_cannot_support_is_refused(people, size, rate, message):
    vectors, _, cameras, _ = site_of(people)
    with pytest.raises(InputError, match=message):
        estimate_threshold(vectors, cameras, gallery_size=size, false_match_rate=rate)


def test_a_fitted_threshold_takes_the_place_of_the_defaults():
    default, fitted = Threshold(0.5, 0.001, 1000, 0.9, default=True), Threshold(0.7, 0.01, 100, 0.8)
    assert threshold_for(replace(CARD, thresholds=(default,)), 100) == default
    card = replace(CARD, thresholds=(default, fitted))
    assert threshold_for(card, 100) == fitted
    with pytest.raises(InputError, match="no threshold"):
        threshold_for(card, 1000)


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.card])
def test_each_named_model_has_defaults_that_rise_with_the_gallery(name):
    """A new starter gets them from benchmarks/default_thresholds.py --store."""
    found = [threshold_for(MODELS[name].card, size) for size in (1, 100, 10**4, 10**6)]
    cosines = [each.similarity for each in found]
    assert all(each.default for each in found)
    assert 0.3 < cosines[0] < cosines[1] < cosines[2] < cosines[3] < 1
