"""Learning the cameras' casts with no labels."""

import io
import os
from dataclasses import replace

import numpy as np
import pytest

import reidsdk
from generated_site import CARD, site_of, unit
from reidsdk import Site
from reidsdk.calibration import site as module
from reidsdk.errors import InputError


def mean_ap(vectors, people, cameras):
    labels = {"query_ids": people, "query_cameras": cameras}
    return reidsdk.evaluate(
        vectors, vectors, gallery_ids=people, gallery_cameras=cameras, **labels
    ).mean_ap


def test_the_casts_are_the_posterior_mean_of_the_stated_model():
    random = np.random.default_rng(0)
    person, camera = np.nonzero(random.random((9, 4)) < 0.7)
    person = np.unique(person, return_inverse=True)[1]
    rows = unit(random.normal(size=(len(person), 5)))
    design = np.column_stack([np.ones(len(rows)), np.eye(4)[camera], np.eye(9)[person]])
    prior = np.diag([module._CAST_PRIOR] * 5 + [module._PERSON_PRIOR] * 9)
    terms = np.linalg.solve(design.T @ design + prior, design.T @ rows)
    casts, people = module._posterior(rows, camera, person, 4)
    np.testing.assert_allclose(casts, terms[0] + terms[1:5], atol=1e-5)
    assert people.tolist() == np.bincount(camera).tolist()


def test_a_strong_cast_is_taken_out_of_people_it_was_not_learnt_from():
    vectors, people, cameras, tracks = site_of(80, cast=1.0)
    seen, new = people < 40, people >= 40
    site = Site.fit(vectors[seen], cameras[seen], tracks[seen])
    clean = site.apply(vectors[new], cameras[new])
    np.testing.assert_allclose(np.linalg.norm(clean, axis=1), 1, atol=1e-5)
    assert mean_ap(vectors[new], people[new], cameras[new]) < 0.6
    assert mean_ap(clean, people[new], cameras[new]) > 0.98


def test_one_camera_with_a_far_stronger_cast_than_the_rest():
    vectors, people, cameras, _ = site_of(40, cameras=4, cast=0.2)
    vectors[cameras == 3] = unit(vectors[cameras == 3] + 1.2 * np.eye(CARD.dimension)[0])
    site = Site.fit(vectors, cameras)
    assert site.people == (40,) * 4
    assert mean_ap(site.apply(vectors, cameras), people, cameras) > 0.99


@pytest.mark.parametrize("count", [2, 3, 5, 10])
def test_few_people_are_not_taken_for_the_cast(count):
    vectors, people, cameras, _ = site_of(count, cameras=4, crops=30, cast=0, look=0.8)
    kept = (people + cameras) % 2 == 0  # Each camera sees only some, and for long.
    vectors, people, cameras = vectors[kept], people[kept], cameras[kept]
    clean = Site.fit(vectors, cameras).apply(vectors, cameras)
    assert mean_ap(clean, people, cameras) >= mean_ap(vectors, people, cameras) - 0.01
    assert (clean * vectors).sum(axis=1).min() > 0.9


def test_someone_who_stays_all_day_counts_once():
    vectors, _, cameras, _ = site_of(30)
    guard = np.r_[np.arange(len(vectors)), np.zeros(2000, int)]
    short, long = Site.fit(vectors, cameras), Site.fit(vectors[guard], cameras[guard])
    assert np.linalg.norm(long.casts - short.casts, axis=1).max() < 0.1


def test_an_unknown_camera_gets_the_mean_and_names_are_text():
    vectors, _, cameras, _ = site_of(20)
    given = vectors.copy()
    site = Site.fit(vectors, cameras)
    assert (site.cameras, site.people) == (("0", "1", "2"), (20, 20, 20))
    expected = unit(vectors - site.casts.mean(axis=0))
    for unknown in (None, "roof", [None] * len(vectors)):
        np.testing.assert_allclose(site.apply(vectors, unknown), expected, atol=1e-6)
    np.testing.assert_allclose(site.apply(vectors * 9, 1.0), site.apply(vectors, "1"), atol=1e-6)
    assert site.apply(vectors[:0], []).shape == (0, CARD.dimension)
    assert (vectors == given).all()


def test_a_saved_site_is_private_and_tied_to_its_model(tmp_path):
    vectors, _, cameras, _ = site_of(8)
    names, path = np.array(["é\0", "", "007"], object)[cameras], tmp_path / "site.npz"
    with pytest.raises(InputError, match="must name its model"):
        Site.fit(vectors, names).save(path)
    site = Site.fit(vectors, names, embedder=CARD)
    site.save(path)
    assert os.name != "posix" or path.stat().st_mode & 0o777 == 0o600
    assert (Site.load(path, CARD).apply(vectors, names) == site.apply(vectors, names)).all()
    with pytest.raises(InputError, match="another model"):
        Site.load(path, replace(CARD, fingerprint="other"))


def test_damaged_and_newer_files_are_refused():
    data = Site.fit(site_of(3)[0], "door").to_bytes()
    for damaged in (b"", data[:-30], data[:700] + b"x" * 9 + data[709:]):
        with pytest.raises(InputError, match="damaged"):
            Site.from_bytes(damaged, "site.npz")
    np.savez(newer := io.BytesIO(), format_version=2)
    with pytest.raises(InputError, match="upgrade reidsdk"):
        Site.from_bytes(newer.getvalue(), "site.npz")


@pytest.mark.parametrize(
    ("vectors", "cameras", "message"),
    [
        ([], [], "no vectors"),
        ([[1, 0], [0, 0]], "a", "vector 1 is zero"),
        ([[1, np.nan]], "a", "NaN"),
        ([[1, 0]], ["a", "b"], "2 values of camera for 1"),
        ([[1, 0]], [0.5], "text or a whole number"),
        (np.ones((5000, 2)), range(5000), "5,000 cameras"),
    ],
)
def test_bad_input_is_named(vectors, cameras, message):
    with pytest.raises(InputError, match=message):
        Site.fit(vectors, cameras)
