from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gallery_support import bytes_in, card, has_trace, vectors
from live_support import ADA, BO, CY, partition, watch
from reidsdk import Gallery, Identities
from reidsdk.errors import InputError
from reidsdk.models.card import Threshold
from reidsdk.people.census import take_census


@pytest.fixture
def gallery():
    with Gallery(":memory:", card(), threads=1) as gallery:
        yield gallery


def at_cosine(cosine):
    return cosine * ADA + (1 - cosine**2) ** 0.5 * CY


def test_a_person_keeps_one_identity_across_tracks_and_cameras(gallery):
    identities = Identities(gallery, 0.7)
    assert watch(identities, "door", {1: ADA, 2: BO}, 0, 2) == [("undecided", None)] * 2
    assert watch(identities, "door", {1: ADA, 2: BO}, 0.2, 1) == [("new", 1), ("new", 2)]
    assert watch(identities, "hall", {1: BO, 2: CY}, 0.1) == [("matched", 2), ("new", 3)]
    assert watch(identities, "door", {7: ADA}, 0.3) == [("matched", 1)]


def test_a_track_is_judged_by_its_pooled_views(gallery):
    identities = Identities(gallery, 0.9, min_observations=2)
    watch(identities, "door", {1: ADA}, 0)
    identities.observe("hall", [1], 100 * (ADA + BO), 1)
    (answer,) = identities.observe("hall", [1], ADA - BO, 2)
    assert answer == ("matched", 1, pytest.approx(1))


def test_a_lost_tracks_last_views_count(gallery):
    identities = Identities(gallery, 0.8)
    watch(identities, "door", {1: ADA}, 0)
    watch(identities, "door", {1: ADA + BO}, 0.3, 1)
    watch(identities, "door", {1: BO}, 0.4, 11)
    assert watch(identities, "door", {2: BO}, 1.5) == [("matched", 1)]


@pytest.mark.parametrize(("cosine", "end"), [(0.68, ("new", 2)), (0.6, None)])
def test_a_near_miss_waits_for_more_views(gallery, cosine, end):
    identities = Identities(gallery, 0.7)
    watch(identities, "door", {1: ADA}, 0)
    early = watch(identities, "hall", {1: at_cosine(cosine)}, 1, 9)
    assert early == [("undecided", None) if end else ("new", 2)]
    assert watch(identities, "hall", {1: at_cosine(cosine)}, 2, 1) == [("new", 2)]


def test_a_track_between_two_identities_waits_for_more_views(gallery):
    identities = Identities(gallery, 0.6)
    watch(identities, "door", {1: ADA, 2: BO}, 0)
    assert watch(identities, "hall", {1: ADA + BO}, 1) == [("undecided", None)]
    assert watch(identities, "hall", {1: BO}, 2, 1) == [("matched", 2)]


def test_look_alikes_seen_at_once_are_two_people_and_the_closer_one_matches(gallery):
    identities = Identities(gallery, 0.7)
    watch(identities, "door", {1: ADA}, 0)
    assert watch(identities, "hall", {1: at_cosine(0.9), 2: ADA}, 1) == [("new", 2), ("matched", 1)]


def test_tracks_given_in_turns_were_still_seen_at_once(gallery):
    identities = Identities(gallery, 0.7)
    answers = [watch(identities, "door", {i % 2: ADA}, i / 10, 1) for i in range(6)]
    assert answers[-2:] == [[("new", 1)], [("new", 2)]]


def test_a_track_that_comes_back_takes_its_identity_back(gallery):
    identities = Identities(gallery, 0.7)
    watch(identities, "door", {1: ADA}, 0)
    assert watch(identities, "door", {2: ADA}, 1) == [("matched", 1)]
    assert watch(identities, "door", {2: ADA, 1: ADA}, 2, 1) == [("new", 2), ("new", 1)]
    assert {(each.track, each.person) for each in gallery.entries()} == {("1", "1"), ("2", "2")}


def test_a_track_number_used_again_later_is_another_track(gallery):
    identities = Identities(gallery, 0.7, track_timeout=5)
    watch(identities, "door", {1: ADA}, 0)
    assert watch(identities, "door", {1: BO}, 6) == [("new", 2)]


def test_identities_outlast_a_restart_then_expire_and_no_number_comes_back(tmp_path):
    def visit(time):
        with (
            Gallery(tmp_path / "site.db", card()) as gallery,
            Identities(gallery, 0.7, forget_after=60) as identities,
        ):
            return watch(identities, "door", {"first" if time < 100 else 1: ADA}, time, 15)

    assert visit(0) == [("new", 1)]
    assert visit(61) == [("matched", 1)]
    assert visit(130) == [("new", 2)]
    assert b'"first"' not in bytes_in(tmp_path)


def test_a_person_who_stays_does_not_expire_and_resting_cameras_do(gallery):
    identities = Identities(gallery, 0.7, forget_after=1)
    assert watch(identities, "door", {1: ADA}, 0, 50) == [("new", 1)]
    assert watch(identities, "hall", {1: ADA}, 5.6) == [("matched", 1)]
    identities.expire(7)
    assert len(gallery) == 0
    assert not any(camera.tracks for camera in identities._cameras.values())


@pytest.mark.parametrize("seed", range(4))
def test_one_camera_never_gives_one_identity_twice_at_once(gallery, seed):
    random = np.random.default_rng(seed)
    identities = Identities(gallery, 0.5, min_observations=2, track_timeout=6, forget_after=40)
    matched = 0
    for frame in range(200):
        for camera in "ab":
            tracks = frame // 8 + np.flatnonzero(random.random(5) < 0.4)
            rows = np.eye(16)[tracks % 2] + 0.1 * random.normal(size=(len(tracks), 16))
            answers = identities.observe(camera, tracks, rows, frame)
            given = [answer.identity for answer in answers if answer.identity is not None]
            assert len(set(given)) == len(given)
            matched += sum(answer.status == "matched" for answer in answers)
    assert matched > 100


def test_noisy_tracks_cut_into_pieces_are_joined_again(gallery):
    people, random = vectors(6), np.random.default_rng(1)
    identities, given = Identities(gallery, 0.8), defaultdict(set)
    for frame in range(120):
        here = [person for person in range(6) if (frame + 13 * person) % 60 < 40]
        pieces = [f"{person}-{(frame + 3 * person) // 10}" for person in here]
        rows = people[here] + 0.3 * random.normal(size=(len(here), 16))
        for person, answer in zip(here, identities.observe(0, pieces, rows, frame), strict=True):
            given[person] |= {answer.identity} - {None}
    assert sorted(map(sorted, given.values())) == [[number] for number in range(1, 7)]


def test_bad_observations_are_refused_and_change_nothing(gallery):
    identities = Identities(gallery, 0.7)
    watch(identities, "door", {1: ADA}, 5, 2)
    for tracks, rows, time, message in [
        ([1, 1], [ADA, BO], 6, "given twice"),
        ([1, 2], [BO, 0 * BO], 6, "vector 1 is zero"),
        ([1], [ADA, BO], 6, "shape"),
        ([1], [ADA], 1.8e12, "milliseconds"),
    ]:
        with pytest.raises(InputError, match=message):
            identities.observe("door", tracks, rows, time)
    assert identities.observe("door", [], [], 5.5) == []
    assert watch(identities, "door", {1: ADA}, 5.6, 1) == [("new", 1)]


def test_bad_settings_and_somebody_elses_gallery_are_refused(gallery):
    for settings in (
        {"min_observations": 0},
        {"forget_after": 0},
        {"margin": float("nan")},
        {"track_timeout": "10"},
        {"on_merge": []},
    ):
        with pytest.raises(InputError, match=next(iter(settings))):
            Identities(gallery, 0.7, **settings)
    with pytest.raises(InputError, match="--pooled"):
        Identities(gallery, Threshold(0.7, 0.01, 100, 0.9))
    gallery.add("staff-1", ADA)
    with pytest.raises(InputError, match=r"staff-1.*gallery of its own"):
        Identities(gallery, 0.7)


@pytest.mark.parametrize("threshold", [0.7, None])
@pytest.mark.parametrize("frames", [3, 40])
def test_a_restarted_trackers_number_passes_no_identity_to_a_stranger(gallery, threshold, frames):
    identities, stranger = Identities(gallery, threshold), at_cosine(-0.17)
    watch(identities, "door", {1: ADA, 2: BO}, 0, frames)
    answers = [watch(identities, "door", {1: stranger, 2: ADA}, 5 + n, 1) for n in range(3)]
    assert answers == [[("undecided", None)] * 2] * 2 + [[("new", 3), ("matched", 1)]]
    identities.close()
    stored = zip(gallery.entries(), gallery.vectors(), strict=True)
    looks = {"1": ADA, "2": BO, "3": stranger}
    assert [row @ looks[entry.person] for entry, row in stored] == pytest.approx([1] * 4)


def test_a_passing_occlusion_neither_ends_a_track_nor_joins_it(gallery):
    identities = Identities(gallery, 0.7)
    watch(identities, "door", {1: ADA}, 0)
    assert watch(identities, "door", {1: BO}, 1, 2) == [("undecided", None)]
    assert watch(identities, "door", {1: ADA}, 2, 1) == [("new", 1)]
    identities.close()
    np.testing.assert_allclose(gallery.vectors(), [ADA])


def test_a_track_that_ends_too_close_to_call_is_still_counted(gallery):
    with Identities(gallery, 0.7) as identities:
        watch(identities, "door", {1: ADA}, 0)
        assert watch(identities, "hall", {1: at_cosine(0.68)}, 1) == [("undecided", None)]
        watch(identities, "yard", {1: BO}, 1, 2)
    assert [(each.camera, each.person) for each in gallery.entries()] == [
        ("door", "1"),
        ("hall", "2"),
    ]


def split_in_two(identities):
    """Ada is first seen badly in the hall, and then well."""
    watch(identities, "door", {1: ADA}, 0)
    assert watch(identities, "hall", {1: at_cosine(0.3)}, 1) == [("new", 2)]
    watch(identities, "hall", {1: at_cosine(0.7)}, 2, 1)
    return watch(identities, "hall", {1: ADA}, 3, 20)


@pytest.mark.parametrize("threshold", [0.7, None])
def test_identities_that_turn_out_to_be_one_are_merged_and_the_caller_is_told(gallery, threshold):
    told = []

    def note(merge):
        told.append((*merge[:2], identities.current(2), {e.person for e in gallery.entries()}))

    identities = Identities(gallery, threshold, on_merge=note)
    assert split_in_two(identities) == [("matched", 1)]
    assert told == [(2, 1, 1, {"1"})]
    identities.close()
    assert Identities(gallery, threshold).current(np.int64(2)) == 1


def test_a_wrong_match_is_moved_when_its_true_partner_comes(gallery):
    moves, twin = [], at_cosine(0.7)
    with Identities(gallery, on_correction=moves.append) as identities:
        watch(identities, "door", {1: ADA}, 0)
        assert watch(identities, "hall", {5: twin}, 0, step=1) == [("matched", 1)]
        watch(identities, "door", {1: ADA, 2: twin}, 0.3)
    assert moves == [("hall", "5", 2, 1, 2)]
    assert {(e.track, e.person) for e in gallery.entries()} == {("1", "1"), ("2", "2"), ("5", "2")}


def test_look_alikes_seen_at_once_are_not_merged_even_after_a_restart(gallery):
    for start in (0, 20):
        with Identities(gallery) as identities:
            watch(identities, "door", {1: ADA, 2: ADA} if start == 0 else {3: BO}, start)
    assert [each.person for each in gallery.entries()] == ["1", "2", "3"]


@pytest.mark.parametrize("then", ["close", "observe", "hidden"])
@pytest.mark.parametrize("how", ["person", "keys", "expire", "other handle"])
def test_an_erased_person_with_a_live_track_stays_erased(tmp_path, how, then):
    (ada, bo), path = vectors(2), tmp_path / "site.db"
    with Gallery(path, card()) as gallery, Identities(gallery, min_observations=1) as identities:
        watch(identities, "door", {1: ada}, 0)
        watch(identities, "door", {1: ada, 2: bo}, 0.3, 1)
        for time, tracks in [(3, {1: ada}), (3.1, {2: bo}), (3.2, {1: ada})]:
            watch(identities, "door", tracks, time, 1)
        (stored,) = gallery.vectors([e.key for e in gallery.entries() if e.person == "1"])
        with Gallery(path) as other:
            erased = {
                "person": lambda: gallery.remove(person=1),
                "keys": lambda: gallery.remove(
                    [e.key for e in gallery.entries() if e.person == "1"]
                ),
                "expire": lambda: gallery.expire(3.05),
                "other handle": lambda: other.remove(person=1),
            }[how]()
        assert erased == 1
        if then != "close":
            look = ada if then == "observe" else CY
            watch(identities, "door", {1: look, 2: bo}, 4, 30)
            assert watch(identities, "door", {1: ada, 2: bo}, 7) == [
                ("undecided", None),
                ("new", 2),
            ]
    with Gallery(path) as gallery:
        assert [each.person for each in gallery.entries()] == ["2"]
    assert not has_trace(bytes_in(tmp_path), stored)


def test_nobody_is_matched_with_an_erased_person(gallery):
    identities = Identities(gallery)
    watch(identities, "door", {1: ADA}, 0)
    watch(identities, "door", {}, 20, 2)
    gallery.remove(person=1)
    assert identities.observe("hall", [], [], 0) == []
    assert watch(identities, "hall", {1: ADA}, 1) == [("new", 2)]


@pytest.mark.parametrize("running", [True, False])
def test_a_person_is_erased_under_the_number_that_they_had_before_a_merge(gallery, running):
    identities = Identities(gallery, 0.7)
    split_in_two(identities)
    gallery.remove(person=2)
    identities.close() if running else Identities(gallery, 0.7)
    assert len(gallery) == 0


def test_the_entries_of_0_1_0_are_matched_and_expire(gallery):
    for number, (look, time) in enumerate([(ADA, 1.8e9), (BO, 1.8e9 + 50)], 1):
        gallery.add(f"identities/{number}", look, person=number, camera="door", time=time, track=1)
    assert gallery.new_numbers(np.int64(2)) == range(1, 3)
    identities = Identities(gallery, forget_after=60)
    assert watch(identities, "door", {1: ADA, 2: BO}, 1.8e9 + 70) == [("new", 3), ("matched", 2)]


def test_an_age_is_not_taken_for_the_time_now(gallery):
    with Identities(gallery) as identities:
        watch(identities, "door", {1: ADA}, 1.8e9)
        with pytest.raises(InputError, match="now is 604800"):
            identities.expire(7 * 86400)
    gallery.close()
    identities.close()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("people", [1, 2, 12])
def test_one_person_or_everybody_different_is_counted_with_no_threshold(people, seed):
    random = np.random.default_rng(seed)
    looks, casts = random.normal(size=(people, 128)), 0.6 * random.normal(size=(5, 128))
    with Gallery(":memory:", card(128), threads=1) as gallery:
        with Identities(gallery) as identities:
            for n in range(12):
                view = looks[n % people] + casts[n % 5] + 0.4 * random.normal(size=128)
                watch(identities, n % 5, {n: view}, n)
        found = partition({int(entry.track): entry.person for entry in gallery.entries()})
    assert found == partition({n: n % people for n in range(12)})


def test_a_census_of_its_gallery_keeps_apart_the_people_who_had_one_track_number(gallery):
    with Identities(gallery) as identities:
        for start, look in [(100, ADA), (200, BO), (300, ADA)]:
            watch(identities, "door", {1: look}, start, step=1)
    people = take_census(gallery).people
    visits = [[(visit.track, visit.first, visit.last) for visit in each.visits] for each in people]
    assert visits == [[("1", 100, 102), ("1", 300, 302)], [("1", 200, 202)]]


def test_two_of_them_may_share_a_file(tmp_path):
    with Gallery(tmp_path / "site.db", card()) as one, Gallery(tmp_path / "site.db") as two:
        door, hall = Identities(one), Identities(two)
        assert watch(door, "door", {1: ADA}, 0) == [("new", 1)]
        assert watch(hall, "hall", {1: BO, 2: ADA}, 0) == [("new", 2), ("matched", 1)]
        assert watch(door, "door", {2: BO}, 1) == [("matched", 2)]


def test_threads_may_share_one(gallery):
    def camera(name):
        return [watch(identities, name, {n: np.eye(16)[n]}, n)[0][1] for n in range(8)]

    with Identities(gallery) as identities, ThreadPoolExecutor(4) as pool:
        answers = {tuple(each) for each in pool.map(camera, range(4))}
    assert answers == {tuple(range(1, 9))}
