"""Each camera has its own clock, and `Identities` finds the same people whatever it says."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gallery_support import card
from live_support import ADA, BO, CY, partition, recordings, watch
from reidsdk import Gallery, Identities
from reidsdk.people import Correction

TODAY, HOUR = 1.8e9, 3600


@pytest.fixture
def gallery():
    with Gallery(":memory:", card(), threads=1) as gallery:
        yield gallery


@pytest.fixture
def machine(monkeypatch):
    """The machine's clock, which stands still until a test moves `now`."""
    clock = SimpleNamespace(now=TODAY, time=lambda: clock.now)
    monkeypatch.setattr("reidsdk.people.identities.machine", clock)
    monkeypatch.setattr("reidsdk.people.live.tracks.time", clock)
    return clock


def people_of(films, turns, offsets, threshold=None):
    """Plays the next frame of each camera in `turns`. Gives the people as the caller knows them."""
    frames, answers, changes = [iter(film) for film in films], {}, []

    def follow():
        while changes:
            change = changes.pop(0)
            for name in [change.track] if isinstance(change, Correction) else answers:
                if answers.get(name) == change.old:
                    answers[name] = change.into

    with Gallery(":memory:", card(64), threads=1) as gallery:
        with Identities(
            gallery, threshold, on_merge=changes.append, on_correction=changes.append
        ) as identities:
            for camera in turns:
                time, tracks = next(frames[camera])
                rows = list(tracks.values())
                said = identities.observe(camera, tracks, rows, time + offsets[camera])
                follow()
                answers |= {name: each.identity for name, each in zip(tracks, said, strict=True)}
        follow()
        stored = {entry.track: int(entry.person) for entry in gallery.entries()}
    assert all(number in (None, stored[name]) for name, number in answers.items())
    return partition(stored)


def in_sequence(films):
    return [camera for camera, film in enumerate(films) for _ in film]


def true_people(films):
    return partition({t: t.split("/")[0] for film in films for _, tracks in film for t in tracks})


@settings(max_examples=30)
@given(
    st.integers(0, 1000),
    st.sampled_from([None, 0.6]),
    st.lists(st.floats(-48 * HOUR, 48 * HOUR) | st.just(-TODAY), min_size=3, max_size=3),
    st.permutations(range(3)),
    st.integers(0, 1000) | st.none(),
)
def test_the_people_are_the_same_whatever_the_cameras_order_and_offsets(
    seed, threshold, offsets, order, shuffle
):
    films = recordings(seed, cast=0.4)
    turns = sorted(in_sequence(films), key=order.index)
    if shuffle is not None:
        turns = np.random.default_rng(shuffle).permutation(turns).tolist()
    assert people_of(films, turns, np.add(offsets, TODAY), threshold) == true_people(films)


@pytest.mark.parametrize("seed", range(3))
def test_order_and_offsets_change_nothing_even_where_people_are_hard_to_tell_apart(seed):
    films = recordings(seed, people=20, cast=1.5)
    found = people_of(films, in_sequence(films), [0, 0, 0])
    assert found != true_people(films)
    turns = np.random.default_rng(0).permutation(in_sequence(films)).tolist()
    assert people_of(films, turns, [TODAY + 0.123, -2 * HOUR, TODAY + 5 * HOUR]) == found


def test_the_site_is_learnt_where_no_plain_threshold_would_do():
    films = recordings(1, people=40, cameras=2, cast=1.0)
    truth, turns = true_people(films), in_sequence(films)

    def right(threshold):
        return len(people_of(films, turns, [0, 0], threshold) & truth) / len(truth)

    assert right(None) > 0.8 > 0.5 > max(map(right, (0.4, 0.5, 0.6)))


@pytest.mark.parametrize("offset", [-2 * HOUR, 2 * HOUR])
def test_a_camera_that_is_hours_off_is_decided_and_erases_nothing(gallery, offset):
    identities = Identities(gallery)
    for frame in range(3):
        door = watch(identities, "door", {1: ADA, 2: CY}, TODAY + frame, 1)
        hall = watch(identities, "hall", {1: ADA, 2: BO}, TODAY + frame + offset, 1)
    assert (door, hall) == ([("new", 1), ("new", 2)], [("matched", 1), ("new", 3)])
    identities.expire(TODAY + 3)
    assert len(gallery) == 4


@pytest.mark.parametrize("camera", ["door", "hall", "new"])
@pytest.mark.parametrize("tracks", [{}, {1: ADA}])
@pytest.mark.parametrize("wrong", [TODAY + 2 * HOUR, TODAY + 0.9 * HOUR, 0])
def test_one_wrong_stamp_erases_nothing_and_delays_no_erasure(gallery, camera, tracks, wrong):
    identities = Identities(gallery)
    watch(identities, "door", {9: CY}, TODAY - HOUR / 2)
    watch(identities, "door", {1: ADA}, TODAY)
    watch(identities, "hall", {1: ADA, 2: BO}, TODAY)
    before = {each.key for each in gallery.entries()}
    watch(identities, camera, tracks, wrong, 1)
    assert watch(identities, camera, {1: ADA, 3: CY}, TODAY + 1)[1] == ("matched", 1)
    assert before < {each.key for each in gallery.entries()}
    for name in ("door", "hall"):
        watch(identities, name, {}, TODAY + HOUR + 5, 2)
    assert gallery.cameras() == ["new"] * (camera == "new")


def test_a_camera_forgets_only_its_own(gallery):
    identities = Identities(gallery)
    watch(identities, "door", {1: ADA}, TODAY)
    watch(identities, "hall", {1: BO}, TODAY)
    watch(identities, "door", {}, TODAY + 2 * HOUR, 2)
    assert gallery.cameras() == ["hall"]


def test_what_is_too_old_is_not_matched_while_a_leap_is_in_doubt(gallery):
    identities = Identities(gallery, min_observations=1)
    watch(identities, "door", {1: ADA}, TODAY)
    assert watch(identities, "door", {1: ADA}, TODAY + 2 * HOUR, 1) == [("new", 2)]


@pytest.mark.parametrize("back", [2, HOUR, TODAY])
def test_a_clock_that_steps_back_goes_on(gallery, back):
    identities = Identities(gallery)
    watch(identities, "door", {1: ADA, 2: BO}, TODAY, 30)
    assert watch(identities, "door", {1: ADA}, TODAY + 3 - back, 1) == [("new", 1)]
    assert watch(identities, "door", {1: ADA, 3: BO}, TODAY + 3.1 - back)[1] == ("matched", 2)
    watch(identities, "door", {}, TODAY + 30, 2)  # The clock is put right.
    assert len(gallery) == 3


def test_recordings_of_one_camera_may_each_start_at_zero(tmp_path):
    for film, answers in [({1: ADA, 2: BO}, [1, 2]), ({1: BO, 2: CY}, [2, 3]), ({1: CY}, [3])]:
        with Gallery(tmp_path / "site.db", card()) as gallery, Identities(gallery) as identities:
            assert [number for _, number in watch(identities, "door", film, 0, 20)] == answers


@pytest.mark.parametrize("steps", [[15], [6], [300], [12, 8], [15, 0.1], [1, 1, 40]])
def test_frames_far_apart_are_decided(gallery, steps):
    identities = Identities(gallery)
    times = TODAY + np.cumsum(np.resize(steps, 8))
    answers = [watch(identities, "door", {1: ADA, 2: BO}, time, 1) for time in times]
    assert answers[2:] == [[("new", 1), ("new", 2)]] * 6


def test_frames_too_far_apart_for_a_tracker_are_decided_at_first_sight(gallery):
    identities = Identities(gallery)
    looks = [ADA, ADA, BO, ADA, CY, BO]
    answers = [watch(identities, "door", {n % 4: v}, 15 * n, 1)[0][1] for n, v in enumerate(looks)]
    assert answers == [None, 1, 2, 1, 3, 2]


@pytest.mark.parametrize("how", ["observe", "expire", "reopen"])
def test_a_camera_that_has_died_is_forgotten_by_the_machines_clock(gallery, machine, how):
    identities = Identities(gallery)
    watch(identities, "door", {1: ADA}, 0)
    for machine.now, left in [(TODAY + HOUR - 1, 1), (TODAY + HOUR + 1, 0)]:
        if how == "observe":
            identities.observe("hall", [], [], 0)
        else:
            (identities if how == "expire" else Identities(gallery)).expire()
        assert len(gallery) == left


@pytest.mark.parametrize("seed", range(6))
def test_wild_clocks_trackers_and_erasures_keep_the_rules(gallery, seed):
    random, erased, gone = np.random.default_rng(seed), set(), set()
    looks, clocks, shown = random.normal(size=(6, 16)), np.full(2, TODAY), np.arange(4)
    identities = Identities(
        gallery,
        [None, 0.8][seed % 2],
        forget_after=200,
        min_observations=1 + seed % 3,
        on_merge=lambda merge: gone.add(merge.old),
    )
    for _ in range(250):
        camera = random.integers(2)
        clocks[camera] += random.choice([0.5, 0, -2, 15, 90, 900, -900], p=[0.82, *[0.03] * 6])
        if random.random() < 0.1:
            shown = random.permutation(6)[:4]
        tracks = np.flatnonzero(random.random(4) < 0.7)
        rows = looks[shown[tracks]] + 0.7 * random.normal(size=(len(tracks), 16))
        answers = identities.observe(camera, tracks, rows, clocks[camera])
        given = [answer.identity for answer in answers if answer.identity]
        stored = {int(entry.person) for entry in gallery.entries()}
        assert len(set(given)) == len(given) and set(given) <= stored
        assert not stored & (erased | gone)
        if stored and random.random() < 0.03:
            erased.add(person := random.choice(sorted(stored)))
            gallery.remove(person=person)
    assert erased
    identities.expire(clocks.max() + 10 * HOUR)
    assert len(gallery) == 0
