"""MobileNet's depthwise convolutions and channel gates, with gradients that are quick on a CPU.

In bfloat16, oneDNN has no fast kernel for the gradient of weights more than 3 wide, nor for that
of a strided convolution's input, and those two take half of a MobileNet's training time. Here both
are written in terms of the kernels that it does have.
"""

from typing import Any

import torch
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

_FAST_WIDTH = 3


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, stride: int) -> Tensor:
        context.save_for_backward(maps, weight)
        context.stride = stride
        return functional.conv2d(maps, weight, None, stride, weight.shape[2] // 2, 1, len(weight))

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, Tensor, None]:
        (maps, weight), stride = context.saved_tensors, context.stride
        channels, size = len(weight), weight.shape[2]
        spread = slope = slope.contiguous(memory_format=torch.channels_last)
        if stride > 1:
            spread = torch.zeros_like(maps)
            spread[:, :, ::stride, ::stride] = slope
        of_maps = functional.conv2d(spread, weight.flip(2, 3), None, 1, size // 2, 1, channels)

        strips = []
        for first in range(0, size, _FAST_WIDTH):
            width = min(_FAST_WIDTH, size - first)
            left, top = size // 2 - first, size // 2
            right = (slope.shape[3] - 1) * stride + width - left - maps.shape[3]
            bottom = (slope.shape[2] - 1) * stride + size - top - maps.shape[2]
            seen = functional.pad(maps, (left, right, top, bottom))
            shape = (channels, 1, size, width)
            strips.append(conv2d_weight(seen, shape, slope, stride, groups=channels))  # type: ignore[no-untyped-call]
        return of_maps, torch.cat(strips, 3), None


class _Depthwise(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        quick = self.stride == (1, 1) and self.kernel_size[0] <= _FAST_WIDTH
        if quick or not (self.training and input.is_cpu and input.dtype == torch.bfloat16):
            return super().forward(input)
        result: Tensor = _Convolve.apply(input, self.weight.bfloat16(), self.stride[0])
        return result


class _Gate(SqueezeExcite):
    def forward(self, maps: Tensor) -> Tensor:
        if not (self.training and maps.is_cpu):
            return super().forward(maps)  # type: ignore[no-any-return, no-untyped-call]
        # A mean's gradient is written out channels-first, and is then slow to add to the maps'.
        mean = maps.sum((2, 3), keepdim=True) / (maps.shape[2] * maps.shape[3])
        gate: Tensor = self.gate(self.conv_expand(self.act1(self.conv_reduce(mean))))
        return maps * gate


def quicken_gradients(network: nn.Module) -> None:
    """Gives the network's plain layers of those kinds these gradients. No weight changes."""
    for layer in network.modules():
        if type(layer) is SqueezeExcite:
            layer.__class__ = _Gate
        if type(layer) is nn.Conv2d and layer.groups == layer.out_channels == layer.in_channels:
            size, stride = layer.kernel_size[0], layer.stride[0]
            shape = layer.kernel_size, layer.stride, layer.padding, layer.dilation
            if layer.bias is None and shape == tuple((n, n) for n in (size, stride, size // 2, 1)):
                layer.__class__ = _Depthwise
