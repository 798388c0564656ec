"""Makes people who do not exist out of those who do, for a teacher to describe.

No label fits such a crop, but a teacher's vector does. A few thousand real people so become as
many as there are crops in the run, and the student cannot learn them by heart.
"""

import torch
from torch import Tensor

from reidsdk.training.augment import uniform
from reidsdk.training.settings import Recipe

# The rows that a garment spans, and those where its colour is sampled, as shares of the height.
_TOP, _BOTTOM = ((0.14, 0.58), (0.25, 0.42)), ((0.48, 0.96), (0.54, 0.68))


def invent(pixels: Tensor, recipe: Recipe) -> tuple[Tensor, Tensor]:
    """Changes float (N, 3, H, W) `pixels` in place. Also gives which crops are now strangers."""
    changed = torch.zeros(len(pixels), dtype=torch.bool, device=pixels.device)
    for chance, change in (
        (recipe.dye, lambda own: _dye(own, *_TOP)),
        (recipe.dye * 0.7, lambda own: _dye(own, *_BOTTOM)),
        (recipe.blend, lambda own: _blend(own, pixels)),
        (recipe.dye * 0.6, _swap_channels),
    ):
        chosen = torch.rand(len(pixels), device=pixels.device) < chance
        if chosen.any():
            pixels[chosen] = change(pixels[chosen])
        changed |= chosen
    return pixels.clamp_(0, 255), changed


def _places(pixels: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = (torch.linspace(0, 1, size, device=pixels.device) for size in pixels.shape[2:])
    return rows.view(-1, 1), columns


def _blend(own: Tensor, everybody: Tensor) -> Tensor:
    """Most take their lower body from another person, and the rest are overlaid with them."""
    other = everybody[torch.randint(len(everybody), (len(own),), device=own.device)]
    below = ((_places(own)[0] - uniform(own, 0.35, 0.65)) * 60).sigmoid()
    share = torch.where(uniform(own, 0, 1) < 0.65, below, uniform(own, 0.15, 0.5))
    return torch.lerp(own, other, share)


def _dye(pixels: Tensor, span: tuple[float, float], sample: tuple[float, float]) -> Tensor:
    """Gives a garment a new colour. The garment is what has the colour of its middle, nearby."""
    height, width = pixels.shape[2:]
    patch = pixels[
        :, :, int(sample[0] * height) : int(sample[1] * height), width * 3 // 8 : width * 5 // 8
    ]
    old = patch.flatten(2).median(2).values[..., None, None]
    rows, columns = _places(pixels)
    nearby = ((rows - span[0]) * 50).sigmoid() * ((span[1] - rows) * 50).sigmoid()
    nearby = nearby * ((0.38 - (columns - 0.5).abs()) * 25).sigmoid()
    unlike = (pixels - old).square().sum(1, keepdim=True) / uniform(pixels, 40, 75).square()
    garment = nearby / (1 + unlike**3)

    grey, tint = uniform(pixels, 0.2, 0.95) ** 2, uniform(pixels, 0.1, 0.9, 3) ** 1.5
    new = torch.lerp(grey, tint, uniform(pixels, 0, 1))
    waves = (rows * uniform(pixels, 60, 220) + columns * uniform(pixels, -15, 15)).sin()
    stripes = (waves * 3).tanh() * uniform(pixels, 15, 60) * (uniform(pixels, 0, 1) < 0.08)
    return pixels + garment * (255 * new + stripes - old)


def _swap_channels(pixels: Tensor) -> Tensor:
    order = uniform(pixels, 0, 1, 3).argsort(1)
    return pixels.gather(1, order.expand_as(pixels))
