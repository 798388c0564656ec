"""Muon (Jordan et al. 2024): momentum whose step is made orthogonal, for weights that are matrices.

Every direction of a layer then moves equally fast, where Adam's step is led by a few. The step is
scaled to Adam's usual size, so both take the same learning rate and weight decay.
"""

import torch
from torch import Tensor

_MOMENTUM = 0.95
_ADAM_STEP = 0.2
# Five rounds of this odd polynomial bring every singular value from 0.002 up to about 1.
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_SMALLEST_SIDE = 16


def suits_muon(weight: Tensor) -> bool:
    """Whether a weight mixes enough channels; depthwise kernels and the first layer do not."""
    return (
        weight.ndim > 1
        and min(weight.shape[-2:] if weight.ndim == 3 else weight.shape[:2]) >= _SMALLEST_SIDE
    )


def orthogonal(matrices: Tensor) -> Tensor:
    """Roughly U V^T, for each U S V^T in the last two axes."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    wide: Tensor = matrices.mT if tall else matrices
    wide = wide.div(wide.norm(dim=(-2, -1), keepdim=True) + 1e-7)
    linear, cubic, quintic = _NEWTON_SCHULZ
    for _ in range(5):
        gram = wide @ wide.mT
        wide = linear * wide + (cubic * gram + quintic * gram @ gram) @ wide
    return wide.mT if tall else wide


@torch.no_grad()
def muon_step(weight: Tensor, momentum: Tensor, rate: Tensor, decay: float) -> None:
    """Moves `weight` by its gradient. A stack of matrices is treated matrix by matrix."""
    if weight.grad is None:
        return
    momentum.lerp_(weight.grad, 1 - _MOMENTUM)
    ahead = weight.grad.lerp(momentum, _MOMENTUM)
    matrices = ahead if weight.ndim == 3 else ahead.flatten(1)
    step = orthogonal(matrices).reshape(ahead.shape) * (
        _ADAM_STEP * max(matrices.shape[-2:]) ** 0.5
    )
    weight.sub_(rate * (step + decay * weight))
