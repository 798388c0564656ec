import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from reidsdk.errors import InputError
from reidsdk.models.named import STARTER
from reidsdk.training import PRESETS, Architecture, Checkpoint, DualPyramidNetwork
from reidsdk.training.network import Heads, PartPyramid, ScalePyramid
from reidsdk.training.settings import BRANCHES


def test_the_paper_preset_has_the_papers_size():
    network = DualPyramidNetwork(PRESETS["paper"].architecture).eval()
    assert round(sum(weight.numel() for weight in network.parameters()) / 1e6, 1) == 43.4
    with torch.no_grad():
        assert network.neck(network.backbone(torch.zeros(1, 3, 384, 128))[0]).shape[1:] == (
            512,
            24,
            8,
        )
        vectors = network(torch.randint(256, (1, 384, 128, 3), dtype=torch.uint8))
    assert vectors.shape == (1, 7680)
    assert vectors.norm().item() == pytest.approx(1)


@pytest.mark.parametrize("fields", [PRESETS["paper"].architecture.branches, BRANCHES])
def test_gradients_show_each_receptive_field(fields):
    pyramid = ScalePyramid(2, fields).eval()
    for weight in pyramid.parameters():
        torch.nn.init.constant_(weight, 0.5)  # so that no ReLU hides a path
    features = torch.ones(1, 2, 21, 21, requires_grad=True)
    measured = []
    for output in pyramid(features):
        (gradient,) = torch.autograd.grad(output[0, 0, 10, 10], features, retain_graph=True)
        seen = gradient[0, 0] != 0
        rows, columns = int(seen.any(1).sum()), int(seen.any(0).sum())
        assert seen[10 - rows // 2 : 11 + rows // 2, 10 - columns // 2 : 11 + columns // 2].all()
        measured.append(f"{rows}x{columns}")
    assert tuple(measured) == fields
    assert set(measured) >= {"1x1", "3x3", "1x3", "3x1", "3x9", "9x3"}


@pytest.mark.parametrize("pooling", ["average", "max", "both"])
def test_the_part_pyramid_equals_pooling_each_region_of_the_joined_map(pooling):
    maps = list(torch.randn(3, 2, 5, 24, 8, generator=torch.Generator().manual_seed(0)))
    regions = [region for count in (1, 2, 4, 8) for region in torch.cat(maps, 1).chunk(count, 2)]
    means = torch.stack([region.mean((2, 3)) for region in regions], 1)
    peaks = torch.stack([region.amax((2, 3)) for region in regions], 1)
    wanted = {"average": means, "max": peaks, "both": means + peaks}[pooling]
    torch.testing.assert_close(PartPyramid(Architecture(pooling=pooling), 24, 8)(maps), wanted)


def test_each_region_has_its_own_head():
    heads, regions = Heads(15, 6, 4).eval(), torch.randn(3, 15, 6)
    wanted = torch.cat([regions[:, each] @ heads.weight[each] for each in range(15)], 1)
    torch.testing.assert_close(heads(regions), wanted)


@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet"])
def test_an_unstrided_last_stage_is_deeper_at_the_same_size(tiny, backbone):
    maps = [
        DualPyramidNetwork(
            tiny.changed([f"backbone={backbone}", f"last_stage={each}"]).architecture
        )
        .backbone(torch.zeros(2, 3, 64, 32))[0]
        .shape
        for each in ("drop", "unstrided")
    ]
    assert maps[0][2:] == maps[1][2:] == (4, 2)
    assert maps[0][1] != maps[1][1]


def test_a_dropped_stage_leaves_no_idle_weights(tiny):
    network = DualPyramidNetwork(tiny.changed(["backbone=test_efficientnet"]).architecture)
    network(torch.randint(256, (2, 64, 32, 3), dtype=torch.uint8)).sum().backward()
    assert all(weight.grad is not None for weight in network.parameters())


def test_the_shipped_starter_is_the_preset_and_within_its_budget():
    network = Checkpoint.load("starter").network
    shape = network.architecture
    assert shape == PRESETS["starter"].architecture
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network(torch.zeros(1, shape.height, shape.width, 3, dtype=torch.uint8))
    assert 1e8 < counter.get_total_flops() / 2 <= 1e9
    assert STARTER.stat().st_size <= 20e6


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("epochs=0", "epochs is 0; it must be at least 1"),
        ("epochs=2.5", "epochs is '2.5'; it must be a whole number"),
        ("learning_rate=nan", "learning_rate is nan"),
        ("triplet=inf", "triplet is inf"),
        ("height=200", "a multiple of 128"),
        ("batch_size=30", "pictures_per_person"),
        ("branches=1x1,5x5", "among 1x1"),
        ("pooling=mean", "one of average, max, both"),
        ("epoch=3", "is no setting.* epochs"),
        ("epochs", "NAME=VALUE"),
        ("backbone=resnet51", "timm lacks"),
        ("backbone=vit_tiny_patch16_224", "cannot take 384 x 128 crops"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(InputError, match=message):
        DualPyramidNetwork(PRESETS["paper"].changed([setting]).architecture)
