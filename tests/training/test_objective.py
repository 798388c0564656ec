import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from reidsdk.training import PRESETS, DualPyramidNetwork, Recipe
from reidsdk.training.augment import augment, blend
from reidsdk.training.objective import Objective, batch_hard_triplet, ranking_divergence
from reidsdk.training.pictures import epoch_order


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_triplet_loss_takes_each_crops_hardest_pair():
    vectors, people = functional.normalize(torch.randn(12, 5)), torch.arange(12) // 3
    terms = []
    for vector, person in zip(vectors, people, strict=True):
        match = min(float(vector @ other) for other in vectors[people == person])
        stranger = max(float(vector @ other) for other in vectors[people != person])
        terms.append(np.log1p(np.exp(16 * (stranger - match))))
    assert batch_hard_triplet(vectors, people).item() == pytest.approx(np.mean(terms), rel=1e-5)


def test_the_published_loss_is_one_plain_cross_entropy_a_head(tiny):
    network = DualPyramidNetwork(tiny.architecture)
    objective = Objective(network, PRESETS["paper-as-published"].recipe, 5).eval()
    torch.nn.init.normal_(objective.classifiers)
    features, people = torch.randn(6, network.dimension), torch.tensor([0, 1, 2, 3, 4, 0])
    heads = zip(features.chunk(7, 1), objective.classifiers, strict=True)
    wanted = sum(functional.cross_entropy(part @ weight, people) for part, weight in heads) / 7
    torch.testing.assert_close(objective.identity(features, people)[0], wanted)


def test_distillation_compares_rankings_and_not_coordinates():
    vectors = functional.normalize(torch.randn(10, 6))
    turned = vectors @ torch.linalg.qr(torch.randn(9, 6))[0].T
    assert ranking_divergence(vectors, turned).abs() < 1e-4
    assert ranking_divergence(vectors, turned.roll(1, 0)) > 1


def test_with_nothing_else_on_augmentation_flips_about_half():
    crops = torch.randint(256, (200, 8, 4, 3), dtype=torch.uint8)
    pixels = augment(crops, Recipe(shift=0, zoom=0, color=0, erase=0)).permute(0, 2, 3, 1)
    kept, flipped = (
        (pixels - each).abs().amax((1, 2, 3)) < 0.01 for each in (crops, crops.flip(2))
    )
    assert (kept ^ flipped).all()
    assert 70 < flipped.sum() < 130


def test_erasing_blanks_one_rectangle_in_its_share_of_crops():
    half = torch.randint(256, (200, 32, 8, 3), dtype=torch.uint8)
    crops = torch.cat([half, half.flip(2)], 2)  # symmetric, so that flips do not show
    pixels = augment(crops, Recipe(shift=0, zoom=0, color=0, erase=0.3))
    changed = (pixels.permute(0, 2, 3, 1) - crops).abs().amax(3) > 0.01
    assert torch.equal(changed, changed.any(2, keepdim=True) & changed.any(1, keepdim=True))
    assert 40 < changed.any(2).any(1).sum() < 80


def test_strong_augmentation_stays_within_the_range_of_pixels():
    crops = torch.randint(256, (50, 16, 8, 3), dtype=torch.uint8)
    crops[0], crops[1] = 0, 255
    pixels = augment(crops, Recipe(shift=0.5, zoom=0.5, color=1, erase=1))
    assert pixels.min() >= 0 and pixels.max() <= 255.001


def test_blending_leaves_the_labelled_crops_alone():
    pixels = torch.rand(40, 3, 16, 8)
    changed = (blend(pixels, 10) != pixels).flatten(1).any(1)
    assert not changed[:30].any() and changed[30:].sum() >= 8


@settings(max_examples=50)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=80), st.integers(1, 4), st.integers(1, 3))
def test_an_epoch_shows_every_picture_in_groups_of_one_person(labels, together, processes):
    people, recipe = np.array(labels), Recipe(batch_size=3 * together, pictures_per_person=together)
    order = epoch_order(people, recipe, processes, np.random.default_rng(0))
    assert order.shape[1:] == (processes, recipe.batch_size)
    assert set(order.flat) == set(range(len(people)))
    assert not np.ptp(people[order].reshape(-1, together), axis=1).any()
    assert order.size < len(people) + len(set(labels)) * together + order[0].size
