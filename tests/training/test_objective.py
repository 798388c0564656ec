import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from timm.models._efficientnet_blocks import SqueezeExcite
from torch.nn import functional

from reidsdk.training import PRESETS, DualPyramidNetwork, Recipe
from reidsdk.training.augment import augment
from reidsdk.training.mobilenet import quicken_gradients
from reidsdk.training.muon import orthogonal
from reidsdk.training.objective import Objective, batch_hard_triplet, ranking_divergence
from reidsdk.training.pictures import epoch_order
from reidsdk.training.strangers import invent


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


@pytest.mark.parametrize("margin", [0, 0.3])
def test_the_euclidean_triplet_loss_is_pytorchs_on_the_hardest_pairs(margin):
    vectors, people = torch.randn(12, 5), torch.arange(12) // 3
    distances, same = torch.cdist(vectors, vectors), people[:, None] == people
    match, stranger = (distances * same).amax(1), (distances + 99 * same).amin(1)
    wanted = functional.soft_margin_loss(stranger - match, torch.ones(12))
    if margin:
        wanted = functional.margin_ranking_loss(stranger, match, torch.ones(12), margin)
    torch.testing.assert_close(batch_hard_triplet(vectors, people, margin, True), wanted)


def test_the_circle_loss_is_its_papers_equation(tiny):
    shape = tiny.changed(["vector_width=6"]).architecture
    recipe = Recipe(circle=True, cosine_scale=64, cosine_margin=0.35, label_smoothing=0)
    objective, feature = Objective(DualPyramidNetwork(shape), recipe, 4).eval(), torch.randn(1, 6)
    own, *others = torch.cosine_similarity(feature, objective.classifiers[0].T).tolist()
    pushed = sum(np.exp(64 * max(other + 0.35, 0) * (other - 0.35)) for other in others)
    wanted = np.log1p(pushed * np.exp(-64 * (1.35 - own) * (own - 0.65)))
    assert objective.identity(feature, torch.tensor([0]))[0].item() == pytest.approx(wanted, 1e-4)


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


@pytest.mark.parametrize(("recipe", "share"), [(Recipe(blend=0.25), 0.25), (Recipe(dye=0.3), 0.55)])
def test_every_crop_that_is_made_a_stranger_loses_its_label(recipe, share):
    pixels = 255 * torch.rand(400, 3, 32, 16)
    made, strangers = invent(pixels.clone(), recipe)
    changed = (made != pixels).flatten(1).any(1)
    assert not changed[~strangers].any() and changed[strangers].float().mean() > 0.9
    assert strangers.float().mean() == pytest.approx(share, abs=0.07)


def test_crops_with_no_label_do_not_count_in_the_labelled_losses(tiny):
    objective = Objective(DualPyramidNetwork(tiny.architecture), tiny.recipe, 3).eval()
    features, people = torch.randn(8, 56), torch.tensor([0, 0, 1, 1, 2, -1, -1, -1])
    vectors = functional.normalize(features)
    for loss, rows in ((objective.identity, features), (batch_hard_triplet, vectors)):
        torch.testing.assert_close(loss(rows, people), loss(rows[:5], people[:5]))
    assert objective.identity(features[5:], people[5:]) == (0, 0)


def test_shares_decide_how_often_each_source_is_seen():
    origins = np.repeat([0, 1, 2], [900, 40, 60])
    people = np.where(origins == 0, np.arange(1000) // 7, -1)
    weights = np.array([0.2, 0.5, 0.3])[origins] / np.bincount(origins)[origins]
    recipe = Recipe(batch_size=20, epoch_pictures=2000)
    order = epoch_order(people, recipe, 1, np.random.default_rng(0), weights)
    assert np.bincount(origins[order.ravel()]) == pytest.approx([400, 1000, 600], abs=8)


@pytest.mark.parametrize("shape", [(20, 50), (3, 50, 20)])
def test_muons_step_has_the_directions_of_the_svd_and_even_lengths(shape):
    matrices = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    middle = left.mT @ orthogonal(matrices) @ right.mT
    lengths = middle.diagonal(dim1=-2, dim2=-1)
    assert lengths.min() > 0.6 and lengths.max() < 1.25
    assert (middle - lengths.diag_embed()).abs().max() < 1e-3


@pytest.mark.parametrize(("size", "stride", "rows"), [(5, 1, 8), (5, 2, 9), (3, 2, 8), (7, 2, 12)])
def test_the_quick_depthwise_gradients_are_pytorchs(size, stride, rows):
    plain = torch.nn.Conv2d(16, 16, size, stride, size // 2, groups=16, bias=False)
    quick = copy.deepcopy(plain)
    quicken_gradients(quick)
    maps = torch.randn(2, 16, rows, 6, requires_grad=True)
    results = quick(maps.bfloat16()), plain(maps)
    assert "Convolve" in results[0].grad_fn.name()
    slope = torch.randn_like(results[1])
    ours, theirs = (
        torch.autograd.grad(result.float(), (maps, layer.weight), slope)
        for result, layer in zip(results, (quick, plain), strict=True)
    )
    torch.testing.assert_close(ours, theirs, atol=0.15, rtol=0.02)


def test_the_quick_gates_gradients_are_timms():
    plain = SqueezeExcite(16)
    quicken_gradients(quick := copy.deepcopy(plain))
    assert type(quick) is not SqueezeExcite
    maps = torch.randn(2, 16, 5, 3, requires_grad=True)
    ours, theirs = (
        torch.autograd.grad(layer(maps).square().sum(), (maps, *layer.parameters()))
        for layer in (quick, plain)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@settings(max_examples=50)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=80), st.integers(1, 4), st.integers(1, 3))
def test_an_epoch_shows_every_picture_in_groups_of_one_person(labels, together, processes):
    people, recipe = np.array(labels), Recipe(batch_size=3 * together, pictures_per_person=together)
    order = epoch_order(people, recipe, processes, np.random.default_rng(0))
    assert order.shape[1:] == (processes, recipe.batch_size)
    assert set(order.flat) == set(range(len(people)))
    assert not np.ptp(people[order].reshape(-1, together), axis=1).any()
    assert order.size < len(people) + len(set(labels)) * together + order[0].size
