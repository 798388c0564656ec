"""The dual-pyramid network: backbone, scale pyramid, part pyramid and one head a region."""

import logging
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from reidsdk.errors import InputError, ModelError
from reidsdk.training.mobilenet import quicken_gradients
from reidsdk.training.settings import Architecture


def _convolution(inputs: int, outputs: int, rows: int, columns: int, gap: int = 1) -> nn.Sequential:
    dilation = (gap if rows > 1 else 1, gap if columns > 1 else 1)
    padding = (rows // 2 * gap, columns // 2 * gap)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, (rows, columns), padding=padding, dilation=dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def _backbone(architecture: Architecture, pretrained: bool) -> Any:
    name = architecture.backbone
    if not timm.is_model(name):
        raise InputError(f"backbone is {name!r}, which timm lacks; see timm.list_models()")
    stage = -2 if architecture.last_stage == "drop" else -1
    # timm would warn of the ImageNet classifier's weights, which are left out on purpose.
    logger = logging.getLogger("timm.models._builder")
    logger.addFilter(_is_error)
    try:
        backbone = timm.create_model(name, pretrained, features_only=True, out_indices=(stage,))
    except (OSError, RuntimeError) as error:
        advice = "; check the network, or train --from scratch" if pretrained else ""
        reason = str(error).partition("\n")[0]
        raise ModelError(f"backbone {name} cannot be loaded ({reason}){advice}") from error
    finally:
        logger.removeFilter(_is_error)
    # The MobileNet and EfficientNet families keep, and run, the stages after the one asked for.
    if isinstance(backbone, timm.models.EfficientNetFeatures | timm.models.MobileNetV3Features):
        del backbone.blocks[backbone.feature_info.get_dicts()[0]["stage"] :]
    return backbone


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def _unstride(backbone: nn.Module, blank: Tensor) -> None:
    """Takes the stride from each convolution and pool that would halve the stride-16 map."""

    def visit(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        if inputs[0].shape[2] * 16 == blank.shape[2] and layer.stride in (2, (2, 2)):
            layer.stride = (1, 1)
            if not isinstance(layer, nn.Conv2d):
                layer.kernel_size, layer.padding = 1, 0

    kinds = (nn.Conv2d, nn.AvgPool2d, nn.MaxPool2d)
    layers = [layer for layer in backbone.modules() if isinstance(layer, kinds)]
    hooks = [layer.register_forward_pre_hook(visit) for layer in layers]
    backbone(blank)
    for hook in hooks:
        hook.remove()


class _LocalMean(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        if not features.is_cuda:
            return functional.avg_pool2d(features, 3, stride=1, padding=1)
        # On CUDA, PyTorch 2.11 gives a padded average a wrong gradient if channels come last.
        mean = functional.avg_pool2d(features.contiguous(), 3, stride=1, padding=1)
        return mean.contiguous(memory_format=torch.channels_last)


class ScalePyramid(nn.Module):
    """Gives one map for each receptive field named, all of the input's shape.

    The fields with a 9 share a 1x1 and a 3x3 convolution, which one of dilation 3 then widens.
    1x3 and 3x1 share a 1x1 convolution, and 3x3 is an average followed by one.
    """

    def __init__(self, channels: int, fields: tuple[str, ...]) -> None:
        super().__init__()
        self.trunks = nn.ModuleDict()
        self.branches = nn.ModuleDict()
        self.trunk_of: dict[str, str] = {}
        for field in fields:
            rows, columns = map(int, field.split("x"))
            if 9 in (rows, columns):
                trunk, kernel = "wide", (rows // 3, columns // 3, 3)
            elif rows != columns:
                trunk, kernel = "thin", (rows, columns, 1)
            else:
                trunk, kernel = "mean" if rows == 3 else "none", (1, 1, 1)
            if trunk not in self.trunks:
                self.trunks[trunk] = self._trunk(trunk, channels)
            self.trunk_of[field] = trunk
            self.branches[field] = _convolution(channels, channels, *kernel)

    @staticmethod
    def _trunk(kind: str, channels: int) -> nn.Module:
        if kind == "mean":
            return _LocalMean()
        sizes = {"wide": (1, 3), "thin": (1,), "none": ()}[kind]
        return nn.Sequential(*(_convolution(channels, channels, size, size) for size in sizes))

    def forward(self, features: Tensor) -> list[Tensor]:
        shared = {kind: trunk(features) for kind, trunk in self.trunks.items()}
        return [branch(shared[self.trunk_of[field]]) for field, branch in self.branches.items()]


class PartPyramid(nn.Module):
    """Pools maps over 1, 2, 4 ... horizontal regions, giving (N, regions, all their channels).

    Each map is pooled to the finest stripes before they are joined, and coarser regions are
    pooled from those, so the joined map never exists.
    """

    def __init__(self, architecture: Architecture, rows: int, columns: int) -> None:
        super().__init__()
        self.stripe = (rows // architecture.stripes, columns)
        self.spans = [architecture.stripes >> level for level in range(architecture.levels - 1)]
        self.pooling = architecture.pooling

    def _regions(self, maps: list[Tensor], pool: Any) -> Tensor:
        stripes = torch.cat([pool(each, self.stripe) for each in maps], dim=1)
        return torch.cat([*(pool(stripes, (span, 1)) for span in self.spans), stripes], dim=2)

    def forward(self, maps: list[Tensor]) -> Tensor:
        if self.pooling == "gem":
            cubes = self._regions([each.float() ** 3 for each in maps], functional.avg_pool2d)
            return (cubes.clamp(min=1e-12) ** (1 / 3)).squeeze(3).transpose(1, 2)
        first = functional.max_pool2d if self.pooling == "max" else functional.avg_pool2d
        regions = self._regions(maps, first)
        if self.pooling == "both":
            regions = regions + self._regions(maps, functional.max_pool2d)
        return regions.squeeze(3).transpose(1, 2)


class Heads(nn.Module):
    """A projection for each region, as one batched product. The network then applies `norm`."""

    def __init__(self, regions: int, inputs: int, width: int) -> None:
        super().__init__()
        self.weight = None
        if width:
            self.weight = nn.Parameter(torch.randn(regions, inputs, width) * inputs**-0.5)
        self.dimension = regions * (width or inputs)
        self.norm = nn.BatchNorm1d(self.dimension)

    def forward(self, regions: Tensor) -> Tensor:
        if self.weight is not None:
            regions = regions.transpose(0, 1).bmm(self.weight).transpose(0, 1)
        return regions.contiguous().view(-1, self.dimension)


class DualPyramidNetwork(nn.Module):
    """From uint8 (N, height, width, 3) RGB crops to (N, dimension) unit float32 vectors.

    `pretrained` has timm fetch the backbone's ImageNet weights.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, architecture: Architecture, *, pretrained: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        self.backbone = _backbone(architecture, pretrained)
        statistics = self.backbone.pretrained_cfg
        self.register_buffer("mean", 255 * torch.tensor(statistics["mean"]).view(3, 1, 1))
        self.register_buffer("scale", 1 / (255 * torch.tensor(statistics["std"]).view(3, 1, 1)))
        channels, rows, columns = self._measure_backbone()
        self.backbone_channels = channels
        quicken_gradients(self.backbone)

        self.neck: nn.Module = nn.Identity()
        self.scales = None
        if architecture.branches:
            size = architecture.neck_kernel
            self.neck = _convolution(channels, architecture.channels, size, size)
            self.neck.append(nn.Dropout(architecture.dropout))
            self.scales = ScalePyramid(architecture.channels, architecture.branches)
            channels = architecture.channels * len(architecture.branches)
        self.parts = PartPyramid(architecture, rows, columns)
        self.heads = Heads(architecture.regions, channels, architecture.head_width)
        self.dimension = architecture.vector_width or self.heads.dimension
        self.projection: nn.Module = nn.Identity()
        if architecture.vector_width:
            self.projection = nn.Linear(self.heads.dimension, self.dimension)

    @torch.no_grad()
    def _measure_backbone(self) -> tuple[int, int, int]:
        architecture = self.architecture
        blank = torch.zeros(1, 3, architecture.height, architecture.width)
        self.backbone.eval()
        try:
            if architecture.last_stage == "unstrided":
                _unstride(self.backbone, blank)
            _, channels, rows, columns = self.backbone(blank)[0].shape
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"backbone {architecture.backbone} cannot take {architecture.height} x "
                f"{architecture.width} crops ({error}); choose another, or another last_stage"
            ) from error
        self.backbone.train()
        if rows * architecture.stride != architecture.height:
            raise InputError(
                f"backbone {architecture.backbone} with last_stage={architecture.last_stage} gives "
                f"{rows} rows, not {architecture.height // architecture.stride}; choose another"
            )
        return channels, rows, columns

    def maps(self, pixels: Tensor) -> Tensor:
        """The backbone's feature maps, for float (N, 3, height, width) pixels in 0..255."""
        pixels = (pixels - self.mean) * self.scale
        if self.architecture.standardise:
            pixels = functional.instance_norm(pixels)
            if not torch.onnx.is_in_onnx_export():
                pixels = pixels.contiguous(memory_format=torch.channels_last)
        maps: Tensor = self.backbone(pixels)[0]
        return maps

    def regions(self, maps: Tensor) -> Tensor:
        """The heads' joined output for those maps, before its norm."""
        features = self.neck(maps)
        scales = [features] if self.scales is None else self.scales(features)
        joined: Tensor = self.heads(self.parts(scales))
        return joined

    def finish(self, regions: Tensor) -> Tensor:
        """The vectors, of any length, that `regions` lead to."""
        vectors: Tensor = self.projection(self.heads.norm(regions))
        return vectors

    def features(self, pixels: Tensor) -> Tensor:
        """The vectors of such pixels, of any length."""
        return self.finish(self.regions(self.maps(pixels)))

    def forward(self, crops: Tensor) -> Tensor:
        # TensorRT takes uint8 only into a cast, and a squared norm overflows half precision.
        joined = self.features(crops.float().permute(0, 3, 1, 2)).float()
        length: Tensor = joined.norm(dim=1, keepdim=True)
        return joined / length.clamp(min=1e-12)
