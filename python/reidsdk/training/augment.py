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
    if recipe.blur:
        pixels = _blur(pixels, recipe.blur)
    if recipe.erase:
        pixels = _erase(pixels, recipe.erase)
    return pixels.contiguous(memory_format=torch.channels_last)


def uniform(pixels: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """A random number for each crop, or for each of its channels, shaped to multiply it."""
    return low + (high - low) * torch.rand(len(pixels), channels, 1, 1, device=pixels.device)


def _recolor(pixels: Tensor, strength: float) -> Tensor:
    """Imitates another camera. Hue stays, since the colour of clothes is the best evidence."""

    def factor(reach: float, channels: int = 1) -> Tensor:
        return uniform(pixels, -reach * strength, reach * strength, channels).exp()

    pixels = (pixels / 255).pow(factor(0.5)) * (255 * factor(0.5) * factor(0.2, channels=3))
    pixels = torch.lerp(pixels.mean(1, keepdim=True), pixels, factor(0.6))
    pixels = torch.lerp(pixels.mean((1, 2, 3), keepdim=True), pixels, factor(0.5))
    return pixels.clamp(0, 255)


def _move(pixels: Tensor, shift: float, zoom: float) -> Tensor:
    """Flips half of the crops, and frames each as a detector's box might."""
    _, _, height, width = pixels.shape

    def axis(size: int, reach: float) -> Tensor:
        centres = (torch.arange(size, device=pixels.device) * 2 + 1) / size - 1
        return centres * uniform(pixels, 1 - zoom, 1 + zoom) + uniform(pixels, -reach, reach)

    # The grid spans 2, and people are about half as wide as they are tall.
    across = axis(width, 4 * shift) * ((uniform(pixels, 0, 1) < 0.5) * 2 - 1)
    down = axis(height, 2 * shift).transpose(2, 3)
    grid = torch.stack([each[:, 0].expand(-1, height, width) for each in (across, down)], dim=3)
    return functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def _blur(pixels: Tensor, chance: float) -> Tensor:
    """Imitates a distant person on a poor camera: about 64 x 32 pixels, and noisy."""
    small = functional.adaptive_avg_pool2d(
        pixels, (min(64, pixels.shape[2]), min(32, pixels.shape[3]))
    )
    small = (small + torch.randn_like(small) * uniform(pixels, 0, 1) ** 2 * 10).clamp(0, 255)
    coarse = functional.interpolate(small, pixels.shape[2:], mode="bilinear")
    return torch.lerp(pixels, coarse, uniform(pixels, 0.5, 1) * (uniform(pixels, 0, 1) < chance))


def _erase(pixels: Tensor, chance: float) -> Tensor:
    """Fills a rectangle of 2 to 40 % of the crop with the crop's mean colour."""
    side = uniform(pixels, 0.02, 0.4).sqrt()
    stretch = uniform(pixels, math.log(0.4), math.log(1.4)).exp()

    def span(size: int, extent: Tensor) -> Tensor:
        extent = extent.clamp(max=1)
        start = uniform(pixels, 0, 1) * (1 - extent)
        places = torch.linspace(0, 1, size, device=pixels.device)
        return (places >= start) & (places <= start + extent)

    rows = span(pixels.shape[2], side * stretch).transpose(2, 3)
    inside = rows & span(pixels.shape[3], side / stretch) & (uniform(pixels, 0, 1) < chance)
    return torch.where(inside, pixels.mean((2, 3), keepdim=True), pixels)
