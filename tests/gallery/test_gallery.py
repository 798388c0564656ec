import pickle
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from time import time as now

import numpy as np
import pytest

from gallery_support import card, keys, vectors
from reidsdk import END, Gallery, Index, KReciprocal
from reidsdk.errors import GalleryError, InputError
from reidsdk.gallery import Entry
from reidsdk.models.card import Threshold

RERANKS = [None, END(2, 3, 1), END(2, 3, 1, pool_queries=True), KReciprocal(6, 2), "auto"]
ROWS, QUERIES = vectors(300), vectors(7, seed=1)
NUMBERS = np.arange(300)


@pytest.fixture
def empty():
    with Gallery(":memory:", card()) as gallery:
        yield gallery


@pytest.fixture
def gallery(empty):
    empty.add(NUMBERS, ROWS, NUMBERS % 11, NUMBERS % 3, NUMBERS, track=NUMBERS % 5)
    return empty


def test_hits_are_the_nearest_by_cosine_and_carry_their_labels(gallery):
    units = [each / np.linalg.norm(each, axis=1, keepdims=True) for each in (QUERIES, ROWS)]
    for hits, cosines in zip(gallery.search(QUERIES, 5), units[0] @ units[1].T, strict=True):
        for hit, row in zip(hits, np.argsort(-cosines)[:5], strict=True):
            labels = (str(row), str(row % 11), str(row % 3), row, str(row % 5))
            assert (hit.key, hit.person, hit.camera, hit.time, hit.track) == labels
            assert (hit.similarity, hit.distance) == pytest.approx(
                (cosines[row], 1 - cosines[row]), abs=1e-5
            )


@pytest.mark.parametrize("rerank", RERANKS, ids=repr)
def test_filters_choose_the_results_before_top_k(gallery, rerank):
    allow = (NUMBERS % 3 != 1) & (NUMBERS >= 40) & (NUMBERS < 60)
    expected = Index(ROWS).search(QUERIES, 8, rerank, allow).indices.astype(str).tolist()
    found = gallery.search(QUERIES, 8, rerank, cameras=["0", 2, "absent"], between=(40, 60))
    assert keys(found) == expected


def test_filters_may_be_open_or_match_nothing(gallery):
    assert len(gallery.search(QUERIES[0], 999, between=(None, 10))[0]) == 10
    assert len(gallery.search(QUERIES[0], 999, between=(290, None))[0]) == 10
    assert len(gallery.search(QUERIES[0], 999, cameras="1")[0]) == 100
    assert gallery.search(QUERIES[:2], cameras=[]) == [[], []]
    assert gallery.search(QUERIES[:2], cameras="9", group_by="person") == [[], []]
    assert gallery.cameras() == ["0", "1", "2"]


def test_a_filter_may_name_many_cameras(empty):
    empty.add(NUMBERS, ROWS, camera=NUMBERS)
    assert set(keys(empty.search(QUERIES[0], 99, cameras=range(40)))[0]) == set(map(str, range(40)))


@pytest.mark.parametrize("rerank", RERANKS, ids=repr)
@pytest.mark.parametrize("group_by", ["person", "track"])
def test_grouping_keeps_each_groups_best_however_deep_it_lies(gallery, rerank, group_by):
    crowd = QUERIES[0] + 0.01 * vectors(200, seed=2)
    gallery.add(range(1000, 1200), crowd, person="crowd", camera="0", track="crowd")
    gallery.add(["a", "b"], QUERIES[1] + 0.01 * vectors(2))

    def group(hit):
        name = getattr(hit, group_by)
        return hit if name is None else name if group_by == "person" else (hit.camera, name)

    expected = []
    for hits in gallery.search(QUERIES, len(gallery), rerank):
        best = {}
        for hit in hits:
            best.setdefault(group(hit), hit)
        expected.append(list(best.values()))
    assert gallery.search(QUERIES, 3, rerank, group_by=group_by) == [e[:3] for e in expected]
    assert gallery.search(QUERIES, 99, rerank, group_by=group_by) == expected


@pytest.mark.parametrize("rerank", RERANKS, ids=repr)
def test_a_threshold_applies_to_the_plain_cosine_before_the_top_k(gallery, rerank):
    everything = gallery.search(QUERIES, 300, rerank)
    passing = [[hit for hit in hits if hit.similarity >= 0.55] for hits in everything]
    assert 0 < sum(map(len, passing)) < 140
    for k in (1, 3, 20):
        found = gallery.search(QUERIES, k, rerank, threshold=Threshold(0.55, 0.01, 300, 1))
        assert found == [hits[:k] for hits in passing]
    firsts = [list({hit.person: hit for hit in reversed(hits)}.values()) for hits in passing]
    expected = [
        [hit for hit in hits if hit in kept][:2] for hits, kept in zip(passing, firsts, strict=True)
    ]
    assert gallery.search(QUERIES, 2, rerank, group_by="person", threshold=0.55) == expected
    assert gallery.search(QUERIES[0], rerank=rerank, threshold=0.999) == [[]]


@pytest.mark.parametrize("rerank", RERANKS, ids=repr)
def test_an_empty_gallery_finds_nobody(empty, rerank):
    empty.add([], [])
    assert empty.search(QUERIES[:2], rerank=rerank) == [[], []]
    assert empty.search(QUERIES[0], rerank=rerank, group_by="track") == [[]]


def test_adding_a_key_again_replaces_its_entry(gallery):
    gallery.add("7", QUERIES[0], person="Ada", time=5, stamp="v2")
    assert len(gallery) == 300
    assert gallery.entries("7") == [Entry("7", "Ada", None, 5.0, None, "v2")]
    assert gallery.search(QUERIES[0])[0][0].key == "7"
    assert gallery.search(ROWS[7])[0][0].similarity < 0.99


def test_removal_by_key_person_and_time(gallery):
    assert gallery.remove(["299", "299", "absent"]) == 1
    assert gallery.remove(person=3) == 27
    assert gallery.expire(before=100) == 91
    left = [str(row) for row in range(100, 299) if row % 11 != 3]
    assert [entry.key for entry in gallery.entries()] == left
    assert "100" in gallery
    assert "99" not in gallery


def test_an_entry_given_no_time_still_expires(empty):
    empty.add("a", ROWS[0])
    assert empty.expire(before=now() - 60) == 0
    assert empty.expire(before=now() + 60) == 1


def test_times_may_be_in_any_zone(empty):
    noon = datetime(2026, 5, 1, 12, tzinfo=UTC)
    empty.add("a", ROWS[0], time=noon.astimezone(timezone(timedelta(hours=9))))
    assert empty.entries()[0].time == noon.timestamp()
    assert keys(empty.search(ROWS[0], between=(noon, noon + timedelta(seconds=1)))) == [["a"]]


def test_names_stay_the_text_they_were(tmp_path):
    names = ["007", "7", "", "é\0'; DROP TABLE segments; --", "\udcff.jpg", "人"]
    with Gallery(tmp_path / "a #?%.db", card()) as gallery:
        gallery.add(names, ROWS[:6], person=names)
        gallery.add(Path("x.jpg"), ROWS[6], camera=[np.int64(2**62 + 1)], track=np.float32(3))
    with Gallery(tmp_path / "a #?%.db") as gallery:
        assert [entry.key for entry in gallery.entries()] == [*names, "x.jpg"]
        assert gallery.entries("x.jpg")[0].track == "3"
        assert gallery.cameras() == [str(2**62 + 1)]
        assert gallery.remove(person="007") == 1


def spoiled(value):
    rows = ROWS[:2].astype(np.float64)
    rows[1] = value
    return rows


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"vectors": spoiled(np.nan)}, "vector 1 is zero, NaN"),
        ({"vectors": spoiled(0)}, "vector 1"),
        ({"vectors": spoiled(1e300)}, "vector 1"),
        ({"vectors": ROWS[:3]}, r"\(3, 16\), where \(2, 16\)"),
        ({"vectors": vectors(2, 8)}, r"\(2, 8\)"),
        ({"vectors": ["a", "b"]}, "numbers"),
        ({"keys": ["1", 1]}, "'1' is given twice"),
        ({"keys": ["1", None]}, "key must be text"),
        ({"keys": ["1", "x" * 5000]}, "limit is 4,096"),
        ({"person": ["one"]}, "1 values of person for 2 keys"),
        ({"person": {"one"}}, "1 values of person for 2 keys"),
        ({"camera": 1.5}, "1.5"),
        ({"time": datetime(2026, 1, 1)}, "time zone"),
        ({"time": 1.8e12}, "milliseconds"),
        ({"time": [1, float("nan")]}, "nan"),
        ({"time": "today"}, "'today'"),
    ],
)
def test_a_bad_add_changes_nothing(gallery, change, message):
    before = gallery.entries()
    with pytest.raises(InputError, match=message):
        gallery.add(**{"keys": ["1", "new"], "vectors": ROWS[:2]} | change)
    assert gallery.entries() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"between": (5, 1)}, "after its end"),
        ({"between": 5}, "start, end"),
        ({"group_by": "camera"}, "'camera'"),
        ({"group_by": "person", "k": 0}, "k"),
        ({"threshold": 70}, "cosine"),
        ({"rerank": "best"}, "'best'"),
    ],
)
def test_a_bad_search_is_refused(gallery, options, message):
    with pytest.raises(InputError, match=message):
        gallery.search(QUERIES, **options)


@pytest.mark.parametrize("before", [7 * 86400, 20261225, 202612251430, 30, -1])
def test_expire_refuses_a_number_that_is_no_moment_near_real_dates(empty, before):
    empty.add(range(3), ROWS[:3], time=[0, now() - 10**7, now()])
    with pytest.raises(InputError, match="not a moment"):
        empty.expire(before)
    assert len(empty) == 3
    assert empty.expire(datetime(1980, 1, 1, tzinfo=UTC)) == 1


def test_a_dry_run_counts_and_erases_nothing(gallery):
    assert gallery.remove(person=3, dry_run=True) == 27
    assert gallery.expire(100, dry_run=True) == 100
    assert (len(gallery), gallery.erased_people([3])) == (300, set())


def test_a_careful_writer_does_not_undo_an_erasure(gallery):
    gallery.remove(person=3)
    gallery.remove("1")
    gallery.expire(1)
    assert gallery.discard(["2", "absent"]) == 1
    names, people = ["0", "1", "2", "5", "of 3", "new"], [0, 1, 2, 5, 3, 4]
    assert gallery.add_unless_erased(names, ROWS[:6], people, held=["0", "5"]) == ["0", "1", "of 3"]
    assert [name in gallery for name in names] == [False, False, True, True, False, True]
    assert gallery.erased_people([1, 3]) == {"3"}
    assert gallery.new_numbers(np.int64(3)) == range(4, 7)
    gallery.add("1", ROWS[1])
    assert gallery.add_unless_erased("1", ROWS[2]) == []


@pytest.mark.parametrize(
    "mistake",
    [
        lambda gallery: gallery.new_numbers(1.5),
        lambda gallery: gallery.new_numbers("2"),
        lambda gallery: gallery.search(QUERIES, group_by=["person"]),
        lambda gallery: gallery.search(QUERIES, k="3", threshold=0.5),
        lambda gallery: gallery.search(QUERIES, threshold="high"),
        lambda gallery: gallery.expire("30d"),
        lambda gallery: gallery.expire(timedelta(days=30)),
        lambda gallery: gallery.discard(None),
        lambda gallery: gallery.store_site("text"),
        lambda gallery: gallery.backup(None),
        lambda gallery: Gallery(None),
        lambda gallery: Gallery("a\0b", card()),
        pickle.dumps,
    ],
)
def test_a_value_of_the_wrong_type_is_named(gallery, mistake):
    with pytest.raises(InputError):
        mistake(gallery)


def test_other_mistakes_are_named(gallery):
    with pytest.raises(InputError, match="either keys or person"):
        gallery.remove()
    with pytest.raises(InputError, match="no key 'absent'"):
        gallery.vectors(["1", "absent"])
    gallery.close()
    with pytest.raises(GalleryError, match="closed"):
        gallery.search(QUERIES)
    with pytest.raises(GalleryError, match="closed"):
        gallery.add("a", ROWS[0])
