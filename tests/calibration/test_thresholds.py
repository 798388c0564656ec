import re
from dataclasses import astuple, replace

import numpy as np
import pytest

from gallery_support import card
from reidsdk.errors import InputError
from reidsdk.gallery import measure_scores, threshold_for
from reidsdk.models.card import Threshold


def crowd(people, crops, seed, noise=0.6):
    random = np.random.default_rng(seed)
    rows = np.repeat(random.normal(size=(people, 32)), crops, axis=0)
    rows += noise * random.normal(size=rows.shape)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), np.repeat(np.arange(people), crops)


@pytest.mark.parametrize(("size", "rate"), [(1, 0.01), (20, 0.05), (150, 0.3)])
def test_the_rate_is_that_of_galleries_drawn_at_random(size, rate):
    rows, people = crowd(60, 4, seed=0)
    threshold = measure_scores(rows, people, gallery_size=size).threshold(rate)
    random, passes = np.random.default_rng(1), rows @ rows.T >= threshold.similarity
    drawn = [
        random.permuted(np.tile(passes[query, people != person], (400, 1)), axis=1)[:, :size]
        for query, person in enumerate(people)
    ]
    assert np.mean([each.any(axis=1) for each in drawn]) == pytest.approx(rate, rel=0.08)


@pytest.mark.parametrize(("size", "rate"), [(100, 0.01), (1000, 0.05), (4000, 0.2)])
def test_other_peoples_strangers_match_at_about_the_rate_asked_for(size, rate):
    threshold = measure_scores(*crowd(1000, 2, seed=0), gallery_size=size).threshold(rate)
    strangers = crowd(2000, 1, seed=1)[0]
    best = [(strangers @ crowd(size // 2, 2, seed)[0].T).max(axis=1) for seed in (2, 3, 4)]
    assert rate / 1.5 < np.mean(np.array(best) >= threshold.similarity) < rate * 1.5


def test_a_known_person_is_looked_for_in_other_cameras():
    rows, people = crowd(80, 4, seed=0, noise=1.0)
    rows[1::2] = rows[::2]
    cameras = np.tile(["a", "a", "b", "b"], 80)
    threshold = measure_scores(rows, people, cameras=cameras, gallery_size=20).threshold(0.05)
    across = np.sum(rows[::4] * rows[2::4], axis=1)
    assert threshold.true_match_rate == pytest.approx(np.mean(across >= threshold.similarity))
    assert 0.1 < threshold.true_match_rate < 0.9
    blind = measure_scores(rows, people, gallery_size=20).threshold(0.05)
    assert blind.true_match_rate == pytest.approx(1)


@pytest.mark.parametrize("cameras", [None, np.tile(["a", "a", "a", "b", "b", "b"], 80)])
def test_pooled_scores_are_those_of_each_tracks_mean(cameras):
    rows, people = crowd(80, 6, seed=0)
    means = rows.reshape(160, 3, -1).mean(axis=1)
    expected = measure_scores(means, people[::3], gallery_size=20).threshold(0.1)
    scaled = rows * np.arange(1, 481)[:, None]
    scores = measure_scores(scaled, people, cameras=cameras, gallery_size=20, pooled=True)
    wanted = astuple(replace(expected, pooled=True))
    assert astuple(scores.threshold(0.1)) == pytest.approx(wanted, abs=1e-4)


def test_a_rate_past_the_evidence_is_refused_and_the_one_offered_is_not():
    rows, people = crowd(60, 2, seed=0)
    scores = measure_scores(rows, people, gallery_size=50)
    with pytest.raises(InputError, match="120 crops of 60 people are too few") as refusal:
        scores.threshold(0.001)
    offered = float(re.search(r"rate of ([\d.]+) or more", str(refusal.value))[1])
    passing = np.argwhere(rows @ rows.T >= scores.threshold(offered).similarity)
    assert 28 <= len({(a, b) for a, b in people[passing].tolist() if a < b}) <= 34


def test_more_crops_of_the_same_few_people_are_no_evidence():
    rows, people = crowd(12, 2, seed=0)
    with pytest.raises(InputError, match="too few"):
        measure_scores(np.tile(rows, (50, 1)), np.tile(people, 50), gallery_size=10).threshold(0.01)


def test_a_model_that_tells_nobody_apart_gets_no_threshold():
    scores = measure_scores(np.ones((40, 8)), np.arange(40) // 2, gallery_size=10)
    with pytest.raises(InputError):
        scores.threshold(0.5)


def test_bad_samples_and_rates_are_refused():
    rows, people = crowd(20, 2, seed=0)
    for arguments, options, message in [
        ((rows[:8], people[:8]), {}, "4 people are too few"),
        ((rows[:0], []), {}, "0 people are too few"),
        ((rows, range(40)), {}, "several crops of each"),
        ((rows, people[:-1]), {}, r"\(40, 32\)"),
        ((rows, people), {"cameras": [1, 2]}, "2 values of camera for 40"),
        ((rows, people), {"gallery_size": 0}, "gallery size is 0"),
    ]:
        with pytest.raises(InputError, match=message):
            measure_scores(*arguments, **{"gallery_size": 5} | options)
    with pytest.raises(InputError, match=r"0\.01 for 1 %"):
        measure_scores(rows, people, gallery_size=5).threshold(1)


def test_a_card_gives_its_lowest_threshold_that_keeps_the_rate():
    loose, strict = Threshold(0.6, 0.01, 100, 0.9), Threshold(0.8, 0.001, 1000, 0.7)
    tracks = Threshold(0.5, 0.01, 100, 0.9, pooled=True)
    model = replace(card(), thresholds=(strict, loose, tracks))
    assert threshold_for(model, 100, pooled=True) == tracks
    assert threshold_for(model, 100) == loose
    assert threshold_for(model, 101) == threshold_for(model, 9000) == strict
    assert threshold_for(model, 5, 0.005) == strict
    with pytest.raises(
        InputError, match=r"reidsdk threshold DATA --rate 0\.01 --gallery-size 20000"
    ):
        threshold_for(model, 20000)


@pytest.mark.parametrize("size", [1, 20])
@pytest.mark.parametrize(("people", "crops"), [(12, 30), (200, 2), (100, 10)])
def test_many_crops_a_person_do_not_pass_for_separation(people, crops, size):
    scores = measure_scores(*crowd(people, crops, seed=0, noise=1e3), gallery_size=size)
    assert scores.separation == pytest.approx(0.5, abs=0.06)
    with pytest.raises(InputError, match="does not tell"):
        scores.threshold(0.3)


def test_a_gallery_too_large_for_the_model_gets_no_threshold():
    rows, people = crowd(1000, 2, seed=0, noise=2.0)
    assert measure_scores(rows, people, gallery_size=1).threshold(0.1).true_match_rate > 0.3
    with pytest.raises(InputError, match=r"10% of strangers and only \d\.\d% of known people"):
        measure_scores(rows, people, gallery_size=1000).threshold(0.1)
