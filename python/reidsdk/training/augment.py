"""Augmentation of a whole batch at once, on the device that trains."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from reidsdk.training.settings import Recipe


def augment(crops: Tensor, recipe: Recipe) -> Tensor:
    """From uint8 (N, H, W, 3) crops to float (N, 3, H, W) pixels in 0..255."""
    pixels = crops.permute(0, 3, 1, 2).float()
    if recipe.color:
        pixels = _recolor(pixels, recipe.color)
    pixels = _move(pixels, recipe.shift, recipe.zoom)
    if recipe.erase:
        pixels = _erase(pixels, recipe.erase)
    return pixels.contiguous(memory_format=torch.channels_last)


def blend(pixels: Tensor, count: int) -> Tensor:
    """Makes the last `count` crops into strangers, each from two of the batch's people.

    Half take their lower body from the other person, and half are overlaid with them. No label
    fits such a crop, but a teacher's vector does, and it is one that no training person has.
    """
    kept, own = pixels[:-count], pixels[-count:]
    other = pixels[torch.randint(len(pixels), (count,), device=pixels.device)]
    rows = torch.linspace(0, 1, pixels.shape[2], device=pixels.device).view(-1, 1)
    below = (rows > _uniform(own, 0.35, 0.65)).float()
    share = torch.where(_uniform(own, 0, 1) < 0.5, below, _uniform(own, 0, 0.5))
    blended = torch.cat([kept, torch.lerp(own, other, share)])
    return blended.contiguous(memory_format=torch.channels_last)


def _uniform(pixels: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return low + (high - low) * torch.rand(len(pixels), channels, 1, 1, device=pixels.device)


def _recolor(pixels: Tensor, strength: float) -> Tensor:
    """Imitates another camera. Hue stays, since the colour of clothes is the best evidence."""

    def factor(reach: float, channels: int = 1) -> Tensor:
        return _uniform(pixels, -reach * strength, reach * strength, channels).exp()

    pixels = (pixels / 255).pow(factor(0.5)) * (255 * factor(0.5) * factor(0.2, channels=3))
    pixels = torch.lerp(pixels.mean(1, keepdim=True), pixels, factor(0.6))
    pixels = torch.lerp(pixels.mean((1, 2, 3), keepdim=True), pixels, factor(0.5))
    return pixels.clamp(0, 255)


def _move(pixels: Tensor, shift: float, zoom: float) -> Tensor:
    """Flips half of the crops, and frames each as a detector's box might."""
    _, _, height, width = pixels.shape

    def axis(size: int, reach: float) -> Tensor:
        centres = (torch.arange(size, device=pixels.device) * 2 + 1) / size - 1
        return centres * _uniform(pixels, 1 - zoom, 1 + zoom) + _uniform(pixels, -reach, reach)

    # The grid spans 2, and people are about half as wide as they are tall.
    across = axis(width, 4 * shift) * ((_uniform(pixels, 0, 1) < 0.5) * 2 - 1)
    down = axis(height, 2 * shift).transpose(2, 3)
    grid = torch.stack([each[:, 0].expand(-1, height, width) for each in (across, down)], dim=3)
    return functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def _erase(pixels: Tensor, chance: float) -> Tensor:
    """Fills a rectangle of 2 to 40 % of the crop with the crop's mean colour."""
    side = _uniform(pixels, 0.02, 0.4).sqrt()
    stretch = _uniform(pixels, math.log(0.4), math.log(1.4)).exp()

    def span(size: int, extent: Tensor) -> Tensor:
        extent = extent.clamp(max=1)
        start = _uniform(pixels, 0, 1) * (1 - extent)
        places = torch.linspace(0, 1, size, device=pixels.device)
        return (places >= start) & (places <= start + extent)

    rows = span(pixels.shape[2], side * stretch).transpose(2, 3)
    inside = rows & span(pixels.shape[3], side / stretch) & (_uniform(pixels, 0, 1) < chance)
    return torch.where(inside, pixels.mean((2, 3), keepdim=True), pixels)
