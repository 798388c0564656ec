"""Crops and tracks to people, with no labels."""

from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from generated_site import CARD, same_partition, site_of, unit
from reidsdk import group
from reidsdk.calibration.sightings import seen_at_once
from reidsdk.errors import InputError


@pytest.mark.parametrize("count", [1, 2, 5, 60, 400])
@pytest.mark.parametrize("tracked", [False, True])
def test_it_finds_the_people_of_a_site_of_any_size(count, tracked):
    vectors, people, cameras, tracks = site_of(count)
    found = group(vectors, CARD, cameras, tracks if tracked else None)
    assert found.count == count
    assert found.people.tolist() == people.tolist()


@pytest.mark.parametrize("count", [1, 2, 5, 300])
@pytest.mark.parametrize("copies", [1, 3])
def test_one_camera_where_everybody_is_different(count, copies):
    vectors = site_of(count, cameras=1, crops=1, cast=0.4)[0]
    found = group(np.tile(vectors, (copies, 1)), CARD)
    assert found.people.tolist() == list(range(count)) * copies


def test_copies_do_not_change_the_threshold():
    vectors, _, cameras, _ = site_of(80, crops=1, cameras=2, cast=0)
    once, twice = (
        group(np.tile(vectors[::3], (n, 1)), CARD, np.tile(cameras[::3], n)) for n in (1, 2)
    )
    assert twice.threshold == pytest.approx(once.threshold, abs=0.02)


def test_look_alikes_whom_the_same_cameras_saw_are_kept_apart_more_readily():
    vectors, people, cameras, _ = site_of(60, crops=1, cast=0, look=0.2, noise=0.2)
    vectors[3:6] = unit(vectors[3:6] + 0.65 * unit(vectors[:3].sum(axis=0)))
    assert same_partition(group(vectors, CARD, cameras, threshold=0.45).people, people)
    assert group(vectors, CARD, "door", threshold=0.45).count == 59


def test_a_poor_crop_joins_its_person_unless_a_camera_saw_both_at_once():
    vectors = site_of(40, cameras=1, crops=8, cast=0, look=0.1, noise=0.3)[0]
    poor = unit(0.44 * unit(vectors[:8].sum(axis=0)) + 0.9 * site_of(1, seed=1)[0][:1])
    vectors, spans = np.concatenate([vectors, poor]), np.arange(321).repeat(2).reshape(-1, 2)
    found = group(vectors, CARD, spans=spans, threshold=0.5)
    assert (found.count, found.people[-1], found.doubtful[-1]) == (40, 0, True)
    spans[-1] = spans[3]
    assert group(vectors, CARD, spans=spans, threshold=0.5).count == 41


def test_no_rows_are_no_people():
    found = group([], CARD, [], [], [])
    assert (found.count, found.people.shape, found.doubtful.shape) == (0, (0,), (0,))


def test_the_order_of_the_rows_does_not_matter():
    vectors, people, cameras, tracks = site_of(30)
    order = np.random.default_rng(0).permutation(len(vectors))
    found = group(vectors[order], CARD, cameras[order], tracks[order])
    assert same_partition(found.people, people[order])


def test_cameras_may_number_their_tracks_alike():
    vectors, people, cameras, _ = site_of(9)
    assert same_partition(group(vectors, CARD, cameras, (people + cameras) % 9).people, people)


def test_twins_seen_at_once_are_two_people_but_only_in_one_camera():
    twins, spans = site_of(1, cameras=1, crops=2)[0], [(0, 5), (5, 9)]
    assert group(twins, CARD, "door", spans=spans).count == 2
    assert group(twins, CARD, ["door", "yard"], spans=spans).count == 1
    assert group(twins, CARD, "door", spans=[(0, 5), (6, 9)]).count == 1
    assert group(twins, CARD, "door", spans=[(0, 5), (None, None)]).count == 1
    noon = datetime(2026, 5, 1, 12, tzinfo=UTC)
    assert group(twins, CARD, "door", spans=[(noon, noon)] * 2).count == 2


@settings(max_examples=25)
@given(seed=st.integers(0, 999), count=st.integers(1, 120))
def test_tracks_seen_at_once_are_never_one_person(seed, count):
    random = np.random.default_rng(seed)
    vectors = unit(np.eye(4)[random.integers(2, size=count)] + random.normal(0, 0.1, (count, 4)))
    cameras, starts = random.integers(2, size=count), random.integers(40, size=count)
    spans = np.column_stack([starts, starts + random.integers(4, size=count)])
    reaches = spans[:, None, 0] <= spans[:, 1]
    at_once = np.argwhere(np.triu(reaches & reaches.T & (cameras[:, None] == cameras), 1))
    listed = seen_at_once(spans.astype(float), cameras, np.arange(count))
    assert sorted(np.sort(listed.T).tolist()) == at_once.tolist()
    people = group(vectors, None, cameras, spans=spans).people
    assert not (people[at_once[:, 0]] == people[at_once[:, 1]]).any()


def test_a_given_threshold_is_used_and_a_narrow_merge_is_doubtful():
    vectors, people, _, _ = site_of(40, cameras=1, cast=0)
    stray = unit(0.56 * unit(vectors[:4].sum(axis=0)) + 0.83 * site_of(1, seed=1)[0][:1])
    vectors = np.concatenate([vectors, stray])
    found = group(vectors, CARD, threshold=0.45)
    assert (found.threshold, found.people.tolist()) == (0.45, [*people, 0])
    assert np.flatnonzero(found.doubtful).tolist() == [160]
    assert group(vectors, CARD, threshold=0.7).count == 41


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vectors": np.ones((2, 5))}, r"\(2, 128\) is needed"),
        ({"embedder": "starter"}, "give an Embedder"),
        ({"tracks": [1]}, "1 values of track for 2"),
        ({"spans": [(0, 1)]}, "for each of the 2 rows"),
        ({"spans": [(0, 1), (3, 2)]}, "span 1 is"),
        ({"threshold": 40}, "give a cosine"),
        ({"vectors": np.ones((9000, 128)), "spans": np.zeros((9000, 2))}, "check the times"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        group(**{"vectors": np.ones((2, 128)), "embedder": CARD} | arguments)
