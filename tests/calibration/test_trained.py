import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gallery_support import card
from reidsdk import ModelCard
from reidsdk.calibration.trained import remember_pictures, trained_people
from reidsdk.datasets import SAMPLES, Crop, read_dataset
from reidsdk.errors import ModelError
from reidsdk.models.picture_set import MARK_BITS, PictureSet

CROPS = read_dataset(SAMPLES).gallery
SEEN = {"person-01", "person-04", "person-09"}
MARKS = st.sets(st.integers(0, 2**MARK_BITS - 1))


def random_set(count):
    return PictureSet.of(np.random.default_rng(0).integers(2**MARK_BITS, size=count))


@pytest.fixture(scope="module")
def model():
    pictures = remember_pictures(crop.path for crop in CROPS if crop.person in SEEN)
    return ModelCard.from_json(replace(card(), trained_on=pictures).to_json(), "card")


@given(MARKS, MARKS)
def test_sets_keep_their_marks_and_merge(first, second):
    union = PictureSet.of(list(first)) | PictureSet.of(list(second))
    assert union.marks().tolist() == sorted(first | second)
    assert union == PictureSet.of(list(first | second))


def test_forty_thousand_pictures_take_under_150_kb():
    assert len(replace(card(), trained_on=random_set(40_000)).to_json()) < 150_000


@pytest.mark.parametrize(
    "copy",
    [
        lambda path, to: shutil.copy(path, to.with_suffix(".jpg")),
        lambda path, to: Image.open(path).save(to.with_suffix(".png")),
        lambda path, to: Image.open(path).resize((128, 256)).save(to.with_suffix(".jpg")),
    ],
    ids=["renamed", "converted", "resized"],
)
def test_copies_are_known(model, tmp_path, copy):
    for number, crop in enumerate(CROPS):
        copy(crop.path, tmp_path / f"{number:02}")
    copies = [
        Crop(path, crop.person)
        for path, crop in zip(sorted(tmp_path.iterdir()), CROPS, strict=True)
    ]
    assert trained_people(model, copies) == SEEN


def test_plain_pictures_differ_by_colour_and_bad_files_are_passed_over(tmp_path):
    crops = [Crop(tmp_path / f"{name}.png", name) for name in ("red", "blue", "missing")]
    for crop in crops[:2]:
        Image.new("RGB", (20, 50), crop.person).save(crop.path)
    known = remember_pictures([crops[0].path, crops[2].path])
    assert trained_people(replace(card(), trained_on=known), crops) == {"red"}


def test_one_picture_is_enough_unless_chance_explains_it(model):
    one = remember_pictures([CROPS[0].path])
    assert trained_people(replace(model, trained_on=one), CROPS) == {"person-01"}
    vast = one | random_set(500_000)
    assert trained_people(replace(model, trained_on=vast), CROPS) == set()
    two = vast | remember_pictures([CROPS[1].path])
    assert trained_people(replace(model, trained_on=two), CROPS) == {"person-01"}


def test_marks_never_change_since_cards_hold_them():
    assert remember_pictures([SAMPLES / "gallery/person-01/frame-224.jpg"]).marks() == [49445098869]


def test_a_card_of_format_1_knows_no_pictures_and_damage_is_said(model):
    values = json.loads(model.to_json())
    assert (model.summary()["trained_on"], values.pop("trained_on")["count"]) == (15, 15)
    old = ModelCard.from_json(json.dumps(values | {"format_version": 1}), "old")
    assert trained_people(old, [Crop(Path("unread.jpg"), "a")]) == set()
    with pytest.raises(ModelError, match="damaged"):
        trained_people(replace(model, trained_on=replace(model.trained_on, count=14)), CROPS)
    with pytest.raises(ModelError, match="version is 3"):
        ModelCard.from_json(json.dumps(values | {"format_version": 3}), "new")
