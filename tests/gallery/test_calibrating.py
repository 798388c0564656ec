"""A gallery that learns its own site."""

import json
from dataclasses import replace

import numpy as np
import pytest

from generated_site import CARD, site_of
from reidsdk import Embedder, Gallery, Index, Site
from reidsdk.cli import main
from reidsdk.datasets import SAMPLES
from reidsdk.errors import InputError
from reidsdk.models.card import Threshold
from tiny_model import tiny_model

VECTORS, PEOPLE, CAMERAS, TRACKS = site_of(150, crops=2, cast=1.0)
DEFAULT = Threshold(0.1, 0.001, 10**4, 0.9, default=True)


@pytest.fixture
def gallery(tmp_path):
    with Gallery(tmp_path / "site.db", replace(CARD, thresholds=(DEFAULT,))) as gallery:
        gallery.add(range(360), VECTORS[:360], camera=CAMERAS[:360], track=TRACKS[:360])
        yield gallery


def keys(found):
    return [[int(hit.key) for hit in hits] for hits in found]


@pytest.mark.parametrize("rerank", [None, "auto"])
def test_every_handle_searches_old_and_new_entries_with_the_casts_out(gallery, rerank):
    with Gallery(gallery.path) as earlier:
        plain = earlier.search(VECTORS[400:420], rerank=rerank)
        site = gallery.calibrate()
        assert keys(earlier.search(VECTORS[400:420], rerank=rerank)) != keys(plain)
        gallery.add(range(360, 400), VECTORS[360:400], camera=CAMERAS[360:400])
        index = Index(site.apply(VECTORS[:400], CAMERAS[:400]))
        for cameras in (CAMERAS[400:420], None):
            right = index.search(site.apply(VECTORS[400:420], cameras), rerank=rerank).indices
            with Gallery(gallery.path) as later:
                for each in (gallery, earlier, later):
                    found = each.search(VECTORS[400:420], rerank=rerank, query_cameras=cameras)
                    assert keys(found) == right.tolist()


def test_the_vectors_stay_raw_and_the_site_can_be_dropped(gallery):
    before = gallery.search(VECTORS[500])
    first, second = gallery.calibrate(), gallery.calibrate()
    assert (first.casts == second.casts).all()
    assert gallery.stored_site().thresholds == first.thresholds
    np.testing.assert_allclose(gallery.vectors([7, 3, 7]), VECTORS[[7, 3, 7]], atol=1e-6)
    assert gallery.vectors([]).shape == (0, CARD.dimension)
    gallery.store_site(None)
    assert (gallery.stored_site(), gallery.search(VECTORS[500])) == (None, before)


def test_its_threshold_lets_about_the_rate_of_strangers_through(gallery):
    assert gallery.threshold(0.1) == DEFAULT
    gallery.calibrate()
    threshold = gallery.threshold(0.1)
    found = gallery.search(VECTORS[360:], threshold=threshold, query_cameras=CAMERAS[360:])
    assert 0.05 < np.mean([bool(hits) for hits in found]) < 0.2
    gallery.add("one more", VECTORS[0])
    assert threshold.similarity < gallery.threshold(0.1).similarity < threshold.similarity + 0.05
    assert gallery.threshold(0.001).similarity >= gallery.threshold(0.05).similarity


def test_no_stored_cast_stands_for_one_person(gallery):
    gallery.add("visitor", VECTORS[-1], camera="roof")
    assert gallery.calibrate().cameras == ("0", "1", "2")
    gallery.remove(range(360))
    site = gallery.calibrate()
    assert (site.cameras, site.mean.any(), site.thresholds) == ((), False, ())
    assert gallery.search(VECTORS[-1])[0][0].similarity == pytest.approx(1)


def test_an_empty_gallery_and_another_models_site_are_refused(gallery):
    with pytest.raises(InputError, match="another model"):
        gallery.store_site(Site.fit(VECTORS[:9], "a", embedder=replace(CARD, fingerprint="x")))
    gallery.remove(range(360))
    with pytest.raises(InputError, match="empty"):
        gallery.calibrate()
    assert gallery.stored_site() is None


def test_the_commands_calibrate_search_and_drop(tmp_path, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([*map(str, arguments), "--json"])
        return exit.value.code or json.loads(capsys.readouterr().out)

    path, model = tmp_path / "site.db", tiny_model(tmp_path / "tiny.onnx")
    query = min(SAMPLES.rglob("*.jpg"))
    with Embedder(model) as embedder, Gallery(path, embedder) as gallery:
        vector, random = embedder.embed(query), np.random.default_rng(0)
        others = random.normal(size=(60, embedder.card.dimension)) + random.normal(
            size=vector.shape
        )
        gallery.add(range(60), others * np.tile([[1], [-1]], (30, 1)), camera=["a", "b"] * 30)
        gallery.add("own", vector, camera="a")

    def own_cosine(*options):
        found = run("search", query, path, "-m", model, "-k", 61, *options)
        return next(m["similarity"] for m in found["results"][0]["matches"] if m["key"] == "own")

    assert list(run("gallery", "calibrate", path)["cameras"]) == ["a", "b"]
    assert (
        own_cosine("--query-camera", "a") == pytest.approx(1) != own_cosine("--query-camera", "b")
    )
    assert "no camera 'c'" in run("search", query, path, "-m", model, "--query-camera", "c")
    assert run("gallery", "calibrate", path, "--drop")["calibrated"] is False
    assert own_cosine("--query-camera", "b") == pytest.approx(1)
