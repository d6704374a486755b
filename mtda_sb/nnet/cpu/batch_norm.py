"""BatchNorm for the few channels of a CNN's first blocks.

PyTorch's threads keep their sums for channels-last maps side by side. Unless the channels fill whole cache lines,
the threads write to the same line, and two take three times as long as one. Here all bands of a frame are one row.
"""

from typing import Any

import torch
from torch import Tensor, nn

from mtda_sb.nnet.cpu import fast

CACHE_LINE = 16  # floats


def _by_channel(row: Tensor, channels: int) -> Tensor:
    return row.view(-1, channels).mean(0)


class _Normalise(torch.autograd.Function):
    """x: [rows, bands * channels]. Also gives each channel's mean and variance."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
        channels, bands = len(weight), x.shape[1] // len(weight)
        mean = _by_channel(x.mean(0), channels)
        centred = x - mean.repeat(bands)
        out = centred.square()
        variance = _by_channel(out.mean(0), channels)
        inverse = (variance + eps).rsqrt()
        ctx.save_for_backward(centred, weight, inverse)
        ctx.mark_non_differentiable(mean, variance)
        return torch.addcmul(bias.repeat(bands), centred, (weight * inverse).repeat(bands), out=out), mean, variance

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        centred, weight, inverse = ctx.saved_tensors
        channels, bands = len(weight), grad.shape[1] // len(weight)
        grad_x = grad * centred
        along, offset = _by_channel(grad_x.mean(0), channels) * inverse, _by_channel(grad.mean(0), channels)
        torch.addcmul(grad, centred, (along * inverse).repeat(bands), value=-1, out=grad_x)
        grad_x.sub_(offset.repeat(bands)).mul_((weight * inverse).repeat(bands))
        return grad_x, along * len(grad) * bands, offset * len(grad) * bands, None


class BatchNorm2d(nn.BatchNorm2d):
    """`torch.nn.BatchNorm2d`, with its weights, statistics and results."""

    def forward(self, x: Tensor) -> Tensor:
        count = x.numel() // self.num_features
        if not (self.training and fast.applies(x) and x.shape[1] % CACHE_LINE and self.momentum and count > 1):
            return super().forward(x)
        maps = x.permute(0, 2, 3, 1)
        out, mean, variance = _Normalise.apply(maps.flatten(2).flatten(0, 1), self.weight, self.bias, self.eps)
        self.get_buffer("running_mean").lerp_(mean, self.momentum)
        self.get_buffer("running_var").lerp_(variance * count / (count - 1), self.momentum)
        self.get_buffer("num_batches_tracked").add_(1)
        return out.view(maps.shape).permute(0, 3, 1, 2)
