from collections import defaultdict

import numpy as np
import pytest

from gallery_support import bytes_in, card, vectors
from reidsdk import Gallery, Identities
from reidsdk.errors import InputError
from reidsdk.models.card import Threshold

ADA, BO, CY = np.eye(16)[:3]


@pytest.fixture
def gallery():
    with Gallery(":memory:", card(), threads=1) as gallery:
        yield gallery


def watch(identities, camera, tracks, start, frames=3):
    """Shows the tracks for some frames, a tenth of a second apart; gives the last answers."""
    for frame in range(frames):
        answers = identities.observe(camera, tracks, list(tracks.values()), start + frame / 10)
    return [answer[:2] for answer in answers]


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
    watch(identities, "door", {1: BO}, 0.3, 12)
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
    assert not any(camera.tracks or camera.left for camera in identities._cameras.values())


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
        ([1], [ADA], 4, "in order"),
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
    for settings in ({"min_observations": 0}, {"forget_after": 0}, {"margin": float("nan")}):
        with pytest.raises(InputError, match=next(iter(settings))):
            Identities(gallery, 0.7, **settings)
    with pytest.raises(InputError, match="--pooled"):
        Identities(gallery, Threshold(0.7, 0.01, 100, 0.9))
    gallery.add("staff-1", ADA)
    with pytest.raises(InputError, match=r"staff-1.*gallery of its own"):
        Identities(gallery, 0.7)
