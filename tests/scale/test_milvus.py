"""MilvusGallery on a real Milvus Lite, against the local Index."""

import os
import socket
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import psutil
import pytest
from pymilvus import MilvusClient

from reidsdk import END, Index, KReciprocal, Mahalanobis, ModelCard
from reidsdk.errors import GalleryError, InputError, ModelError
from reidsdk.integrations.milvus import MilvusGallery
from reidsdk.integrations.milvus import collection as milvus_collection
from tiny_archive import tiny_archive

CARD = ModelCard("tiny", "a" * 64, 32, 16, dimension=20)
RNG = np.random.default_rng(0)
PEOPLE = np.arange(40).repeat(6)
CENTRES = RNG.standard_normal((40, 20))
VECTORS = CENTRES[PEOPLE] + 0.6 * RNG.standard_normal((240, 20))
QUERIES = CENTRES[:12] + 0.6 * RNG.standard_normal((12, 20))
ROWS = np.arange(240)
PLAIN = END(3, 8, 2)
FUSED = END(3, 8, 2, Mahalanobis.fit(VECTORS, PEOPLE), end_weight=0.7)


@pytest.fixture
def uri(tmp_path):
    return tmp_path / "milvus.db"


@pytest.fixture
def gallery(uri):
    with MilvusGallery(uri, CARD) as opened:
        opened.add(ROWS, VECTORS, camera=ROWS % 3, time=ROWS)
        yield opened


def assert_same(hits, matches):
    assert [[int(hit.key) for hit in row] for row in hits] == matches.indices.tolist()
    for name, expected in (("distance", matches.distances), ("similarity", matches.similarities)):
        found = [[getattr(hit, name) for hit in row] for row in hits]
        np.testing.assert_allclose(found, expected, atol=2e-6)


@pytest.mark.parametrize("rerank", [None, PLAIN, FUSED, END(4, 3, 1), END(1, 0)])
def test_equals_the_local_index(gallery, rerank):
    if rerank:
        gallery.prepare(rerank)
    index = Index(VECTORS)
    assert_same(gallery.search(QUERIES, 15, rerank), index.search(QUERIES, 15, rerank))
    allow = (ROWS % 3 != 1) & (ROWS >= 30) & (ROWS < 200)
    hits = gallery.search(QUERIES, 15, rerank, cameras=[0, 2], between=(30, 200))
    assert_same(hits, index.search(QUERIES, 15, rerank, allow))
    assert all((h.camera, h.time) == (str(int(h.key) % 3), int(h.key)) for h in hits[0])
    assert gallery.search(QUERIES[0], rerank=rerank, cameras=[]) == [[]]


@pytest.mark.parametrize("k", [5, 400])
def test_auto_equals_the_local_index_within_and_beyond_its_shortlist(gallery, k):
    more = CENTRES[PEOPLE] + 0.6 * np.random.default_rng(1).standard_normal((240, 20))
    gallery.add(ROWS + 240, more, camera=ROWS % 3)
    index, queries = Index(np.vstack([VECTORS, more])), QUERIES[:3]
    assert_same(gallery.search(queries, k, "auto"), index.search(queries, k, "auto"))
    expected = index.search(queries, k, "auto", np.arange(480) % 3 == 1)
    assert_same(gallery.search(queries, k, "auto", cameras=[1]), expected)
    passing = index.search(queries, k, "auto", threshold=0.75).indices
    hits = gallery.search(queries, k, "auto", threshold=0.75)
    assert [[int(hit.key) for hit in row] for row in hits] == [[*r[r >= 0]] for r in passing]


def test_small_blocks_and_messages_change_nothing(uri, monkeypatch):
    monkeypatch.setattr(milvus_collection, "_MESSAGE_BYTES", 2_000_000)
    monkeypatch.setattr(milvus_collection, "MAX_TOP_K", 50)
    monkeypatch.setattr(milvus_collection, "BLOCK_BYTES", 20_000)
    steps = []
    with MilvusGallery(uri, CARD) as gallery:
        gallery.add(ROWS, VECTORS)
        gallery.prepare(FUSED, lambda *step: steps.append(step))
        monkeypatch.setattr(milvus_collection, "BLOCK_BYTES", 4_000)
        assert_same(gallery.search(QUERIES, 10, FUSED), Index(VECTORS).search(QUERIES, 10, FUSED))
    assert len(steps) > 20 and steps[-1] == (240, 240)


def test_a_search_reply_carries_no_vectors(gallery, monkeypatch):
    search, replies = MilvusClient.search, []

    def spy(*arguments, **options):
        replies.append(search(*arguments, **options))
        return replies[-1]

    monkeypatch.setattr(MilvusClient, "search", spy)
    gallery.search(QUERIES[0])
    assert set(replies[0][0][0]["entity"]) <= {"id"}


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_tiny_galleries(uri, rows):
    with MilvusGallery(uri, CARD) as gallery:
        gallery.add(ROWS[:rows], VECTORS[:rows])
        gallery.prepare(PLAIN)
        hits = gallery.search(QUERIES, 5, PLAIN)
    found = [[hit.distance for hit in row] for row in hits]
    expected = Index(VECTORS[:rows]).search(QUERIES, 5, PLAIN).distances
    np.testing.assert_allclose(found, expected, atol=2e-6)


def test_hnsw_finds_as_many_rows_as_asked(uri):
    with MilvusGallery(uri, CARD, index_type="HNSW") as gallery:
        gallery.add(ROWS, VECTORS)
        gallery.prepare(PLAIN)
        assert_same(gallery.search(QUERIES, 200, PLAIN), Index(VECTORS).search(QUERIES, 200, PLAIN))


def test_terms_with_a_metric_serve_end_alone_and_no_other(gallery):
    gallery.prepare(FUSED)
    assert_same(gallery.search(QUERIES, 10, PLAIN), Index(VECTORS).search(QUERIES, 10, PLAIN))
    for other in (END(3, 9, 2), replace(FUSED, end_weight=0.9)):
        with pytest.raises(GalleryError, match="call prepare"):
            gallery.search(QUERIES, rerank=other)


def test_a_change_never_leaves_stale_terms(gallery, uri):
    changes = [
        lambda: gallery.add([0], -VECTORS[0], time=1000),
        lambda: gallery.remove([1, 2, "absent"]),
        lambda: gallery.expire(before=10),
    ]
    for change, count in zip(changes, (None, 2, 7), strict=True):
        gallery.prepare(PLAIN)
        assert change() == count
        with pytest.raises(GalleryError, match="call prepare"):
            gallery.search(QUERIES, rerank=PLAIN)
    assert sorted(gallery._client.list_collections()) == ["reidsdk", "reidsdk__del"]
    assert len(gallery) == 231

    gallery.prepare(PLAIN)
    assert gallery.remove("absent") == gallery.expire(before=-1e-7) == 0
    index = Index(np.vstack([-VECTORS[:1], VECTORS[1:]]))
    index.remove(range(1, 10))
    assert_same(gallery.search(QUERIES, 10, PLAIN), index.search(QUERIES, 10, PLAIN))


def test_an_interrupted_prepare_does_not_count(gallery):
    def stop(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gallery.prepare(PLAIN, stop)
    with pytest.raises(GalleryError, match="call prepare"):
        gallery.search(QUERIES, rerank=PLAIN)


def test_names_stay_text(uri):
    names = ["7", "007", "", "O'Hare", 'a"] or time > 0 or camera in ["b', "C:\\new\\", "\\n"]
    names += ["two\nlines\t\r", "北门 🚪", "%", "{x}", "null", "é" * 4096]
    with MilvusGallery(uri, CARD) as gallery:
        gallery.add([*names, "none"], VECTORS[: len(names) + 1], camera=[*names, None])
        for name in names:
            hits = gallery.search(QUERIES[0], 50, cameras=name)[0]
            assert [(hit.key, hit.camera) for hit in hits] == [(name, name)]
            assert gallery.remove(name) == 1
        assert [(hit.key, hit.camera) for hit in gallery.search(QUERIES[0])[0]] == [("none", None)]


def test_only_its_owner_reaches_milvus_lite(uri):
    def listening():
        return {s.laddr for s in psutil.Process().net_connections("all") if s.laddr}

    uri.mkdir()
    uri.chmod(0o755)
    before = listening()
    with MilvusGallery(uri, CARD):
        (address,) = listening() - before
    assert isinstance(address, str), "a socket file, and no port"
    assert [folder.stat().st_mode & 0o777 for folder in (Path(address).parent, uri)] == [0o700] * 2

    with socket.socket(socket.AF_UNIX) as owner, socket.socket(socket.AF_UNIX) as stranger:
        owner.connect(address)
        try:
            os.seteuid(65534)
        except OSError:
            pytest.skip("only the machine's root can act as another user")
        try:
            with pytest.raises(PermissionError):
                stranger.connect(address)
        finally:
            os.seteuid(os.getuid())


def keys_of(gallery):
    return sorted(int(hit.key) for hit in gallery.search(QUERIES[0], 240)[0])


def test_erased_rows_do_not_return_by_load(uri, tmp_path):
    archive = tiny_archive(tmp_path / "may", CARD, range(10), VECTORS[:10], 1.7e9 + ROWS[:10])
    with MilvusGallery(uri, CARD) as gallery:
        assert (gallery.load(archive), gallery.remove(7), gallery.expire(1.7e9 + 3)) == (10, 1, 3)
    with MilvusGallery(uri) as gallery:
        assert gallery.load(archive) == 6 and keys_of(gallery) == [3, 4, 5, 6, 8, 9]
        marks = gallery._client.query("reidsdk__del", "time > 0", ["*"])
        assert [(m["key"], m["camera"], list(m["vector"])) for m in marks] == [
            ("", None, [1, 1])
        ] * 4

        # An expired key may be used again for a later picture. A removed one needs `add`.
        later = tiny_archive(tmp_path / "june", CARD, [0, 7], VECTORS[20:22], [1.71e9] * 2)
        assert gallery.load(later) == 1 and keys_of(gallery) == [0, 3, 4, 5, 6, 8, 9]
        gallery.add(7, VECTORS[30])
        assert gallery.load(archive) == 6
        found = [hits[0] for hits in gallery.search(VECTORS[[20, 30]])]
        assert [(hit.key, round(hit.similarity, 5)) for hit in found] == [("0", 1), ("7", 1)]


def test_expire_takes_only_a_moment(uri):
    with MilvusGallery(uri, CARD) as gallery:
        gallery.add(range(3), VECTORS[:3], time=[1.7e9, 1.75e9, 1.76e9])
        for number in (7 * 86400, 20261225, 202612251430):
            with pytest.raises(InputError, match="not a moment"):
                gallery.expire(number)
        assert len(gallery) == 3 and gallery.expire(datetime(1990, 1, 1, tzinfo=UTC)) == 0
        assert gallery.expire(1.755e9) == 2 and keys_of(gallery) == [2]


def test_a_row_erased_during_a_load_stays_erased(uri, tmp_path, monkeypatch):
    archive = tiny_archive(tmp_path / "may", CARD, range(4), VECTORS[:4], range(4))
    with MilvusGallery(uri, CARD) as gallery, MilvusGallery(uri) as other:
        gallery.load(archive)
        add = gallery.add
        monkeypatch.setattr(gallery, "add", lambda *rows: (other.remove(2), add(*rows)))
        assert gallery.load(archive) == 3 and keys_of(gallery) == [0, 1, 3]


@pytest.mark.parametrize("rerank", [None, PLAIN])
@pytest.mark.parametrize("least", [-0.2, 0.75, 0.85])
def test_the_threshold_applies_before_the_top_k(gallery, monkeypatch, rerank, least):
    monkeypatch.setattr(milvus_collection, "MAX_TOP_K", 256)
    gallery.prepare(PLAIN)
    ranking = Index(VECTORS).search(QUERIES, 240, rerank)
    passing = (ranking.similarities >= least) & (ranking.indices % 3 != 1)
    expected = [rows[ok][:2].tolist() for rows, ok in zip(ranking.indices, passing, strict=True)]
    hits = gallery.search(QUERIES, 2, rerank, cameras=[0, 2], threshold=least)
    assert [[int(hit.key) for hit in row] for row in hits] == expected


def test_lasts_beyond_its_process(uri):
    program = (
        "import sys, numpy, reidsdk; from reidsdk.integrations.milvus import MilvusGallery\n"
        "gallery = MilvusGallery(sys.argv[1], reidsdk.ModelCard('tiny', 'a' * 64, 32, 16, 20))\n"
        "gallery.add(range(240), numpy.load(sys.argv[2])); gallery.prepare(reidsdk.END(3, 8, 2))"
    )
    np.save(uri.with_name("vectors.npy"), VECTORS)
    subprocess.run([sys.executable, "-c", program, uri, uri.with_name("vectors.npy")], check=True)
    with pytest.raises(ModelError, match="from the model aaaaaaaaaaaa, not bbbb"):
        MilvusGallery(uri, replace(CARD, fingerprint="b" * 64))
    with MilvusGallery(uri) as gallery:
        assert_same(gallery.search(QUERIES, 10, PLAIN), Index(VECTORS).search(QUERIES, 10, PLAIN))
    with pytest.raises(GalleryError, match="closed"):
        len(gallery)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda g: g.search(QUERIES, 16_385), "from 1 to 16,384"),
        (lambda g: g.search(QUERIES[:, :5]), "shape"),
        (lambda g: g.search(QUERIES, rerank=KReciprocal()), "can run END"),
        (lambda g: g.prepare(KReciprocal()), "can run END"),
        (lambda g: g.prepare(END(3, 8, pool_queries=True)), "pool_queries"),
        (lambda g: g.prepare(END(3, 8, mahalanobis=Mahalanobis(np.eye(3)))), "dimension"),
        (lambda g: g.add(["a", "b"], [VECTORS[0], np.zeros(20)]), "vector 1 is zero"),
        (lambda g: g.add(["a", "a"], VECTORS[:2]), "twice"),
        (lambda g: g.add(["a", "caf\udce9"], VECTORS[:2]), "UTF-8"),
        (lambda g: g.add(["a", "b"], VECTORS[:2], camera="caf\udce9"), "UTF-8"),
    ],
)
def test_bad_input_changes_nothing(gallery, call, message):
    gallery.prepare(PLAIN)
    with pytest.raises(InputError, match=message):
        call(gallery)
    assert len(gallery) == 240 and gallery.search(QUERIES[0], rerank=PLAIN)[0]


def test_what_cannot_be_opened(uri, tmp_path):
    with pytest.raises(GalleryError, match="no such Milvus Lite folder"):
        MilvusGallery(uri)
    (tmp_path / "site.db").touch()
    with pytest.raises(InputError, match="a Gallery's file"):
        MilvusGallery(tmp_path / "site.db", CARD)
    with pytest.raises(InputError, match="letters, digits"):
        MilvusGallery(uri, CARD, collection="north-gate")
    with pytest.raises(InputError, match="32,768"):
        MilvusGallery(uri, replace(CARD, dimension=40_000))
    with pytest.raises(GalleryError, match="no such collection"):
        MilvusGallery(uri)
    with pytest.raises(InputError, match="not ending in"):
        MilvusGallery(uri, CARD, collection="north__del")
    with pytest.raises(InputError, match="timeout is 0"):
        MilvusGallery(uri, CARD, timeout=0)
    with MilvusGallery(uri, CARD) as gallery:
        gallery._client.create_collection("theirs", dimension=20)
    with pytest.raises(GalleryError, match="did not make it"):
        MilvusGallery(uri, CARD, collection="theirs")
