from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from reidsdk.datasets import Crop, Dataset, audit, hold_out
from reidsdk.errors import DatasetError, ImageError


def crops_of(labels):
    return tuple(Crop(Path(f"{n}.jpg"), str(p), camera) for n, (p, camera) in enumerate(labels))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 6), st.sampled_from(["a", "b", None])), min_size=9),
    st.sampled_from([0.1, 0.5, 1.0, 2]),
    st.integers(0, 9),
)
def test_held_out_people_are_unseen_and_every_query_has_a_match(labels, people, seed):
    assume(sum(n > 1 for n in Counter(person for person, _ in labels).values()) >= 2)
    crops = crops_of(labels)
    data = hold_out(crops, people, seed=seed)
    parts = data.train + data.query + data.gallery
    assert sorted(crop.path for crop in parts) == sorted(crop.path for crop in crops)
    assert not {c.person for c in data.train} & {c.person for c in data.query + data.gallery}
    assert len({crop.person for crop in data.query}) >= 2
    for query in data.query:
        matches = [crop for crop in data.gallery if crop.person == query.person]
        assert any(query.camera is None or crop.camera != query.camera for crop in matches)


def test_a_split_follows_the_seed_alone():
    crops = crops_of((person, camera) for person in range(40) for camera in "aabb")

    def queries(crops, seed):
        return sorted(crop.path.name for crop in hold_out(crops, 0.25, seed=seed).query)

    moved = [replace(crop, path="elsewhere" / crop.path) for crop in reversed(crops)]
    assert len(queries(crops, 0)) == 20
    assert queries(crops, 0) == queries(moved, 0) != queries(crops, 1)


def test_one_camera_is_as_good_as_none():
    data = hold_out(crops_of([(1, "a"), (1, "a"), (2, "a"), (2, "a"), (3, "a")]), 1.0)
    assert {crop.camera for crop in data.query + data.gallery} == {None}
    assert [(crop.person, crop.camera) for crop in data.train] == [("3", "a")]


@pytest.mark.parametrize(
    ("people", "message"), [(3, "only 2 have a second"), (1, "at least 2"), (1.5, "not 1.5")]
)
def test_an_impossible_split_is_refused(people, message):
    with pytest.raises(DatasetError, match=message):
        hold_out(crops_of([(1, None), (1, None), (2, None), (2, None), (3, None)]), people)


def test_the_audit_lists_every_kind_of_fault_at_once():
    crops = crops_of([(person, None) for person in ["a", "a", "b", "b", "c", "c", "c", "d"]])
    calls = []

    def read(path):
        if path.name == "3.jpg":
            raise ImageError(f"{path}: truncated")

    data = Dataset("site", crops[:6], crops[6:7], crops[7:])
    found = audit(data, read, progress=lambda *step: calls.append(step))
    assert found.unreadable == {Path("3.jpg"): "3.jpg: truncated"}
    assert (found.single_picture, found.in_both_splits) == (("b",), ("c",))
    assert found.usable.train == crops[:3] + crops[4:6]
    assert calls[-1] == (8, 8)
    assert all(part in str(found) for part in ["5 pictures of 3 people", "truncated", "  b", "  c"])
