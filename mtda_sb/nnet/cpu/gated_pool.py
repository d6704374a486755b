"""The end of a baseline CNN block, gate, dropout and pooling, as one step on the CPU.

Done plainly, it makes a dozen arrays of the block's full size in a training step, and the step waits for memory.
Here a few rows are done at a time, within the processor's cache, and the backward pass computes them again.
"""

import math
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from mtda_sb.nnet.layers import random_keep

CHUNK = 2**19  # elements
LEAST_WIDTH = 16  # a matrix product on fewer channels leaves the vector units idle


def _widened(weight: Tensor, bias: Tensor, bands: int) -> tuple[Tensor, Tensor]:
    """The same linear map for several neighbouring bands at once."""
    copies = math.gcd(bands, max(1, LEAST_WIDTH // len(bias)))
    return (weight, bias) if copies == 1 else (torch.block_diag(*[weight] * copies), bias.repeat(copies))


def _summed(x: Tensor, axis: int, size: int) -> Tensor:
    """Each `size` neighbours along the axis. PyTorch's `sum` and its pooling are slower on so few."""
    return reduce(torch.add, x.unflatten(axis, (-1, size)).unbind(axis + 1))


class _GatedPool(torch.autograd.Function):
    """[rows, pool time, bands, channels] -> [rows, bands / pool bands, channels]"""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, pool_bands: int, dropout: float) -> Tensor:
        keep, share = random_keep(x, dropout) if dropout else (None, 1.0)
        ctx.save_for_backward(x, weight, bias, keep)
        ctx.rows, ctx.divisor = max(1, CHUNK // x[0].numel()), share * x.shape[1] * pool_bands
        wide, offset = _widened(weight / ctx.divisor, bias / ctx.divisor, x.shape[2])
        out = x.new_empty(len(x), x.shape[2] // pool_bands, x.shape[3])
        for first in range(0, len(x), ctx.rows):
            rows = slice(first, first + ctx.rows)
            gated = torch.addmm(offset, x[rows].view(-1, len(offset)), wide.t()).view_as(x[rows])
            gated.mul_(x[rows].sigmoid())
            if keep is not None:
                gated.mul_(keep[rows])
            out[rows] = _summed(_summed(gated, 1, x.shape[1]), 2, pool_bands)[:, 0]
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, keep = ctx.saved_tensors
        wide, offset = _widened(weight, bias, x.shape[2])
        pool_bands, channels = x.shape[2] // grad.shape[1], len(bias)
        grad = grad / ctx.divisor
        grad_x, grad_wide, grad_offset = torch.empty_like(x), torch.zeros_like(wide), torch.zeros_like(offset)
        for first in range(0, len(x), ctx.rows):
            rows = slice(first, first + ctx.rows)
            flat = x[rows].view(-1, len(offset))
            gate = flat.sigmoid()
            spread = torch.cat([grad[rows]] * pool_bands, -1).view(-1, 1, *x.shape[2:])
            grad_linear = (gate.view_as(x[rows]) * spread).view_as(flat)
            if keep is not None:
                grad_linear.mul_(keep[rows].view_as(flat))
            grad_wide.addmm_(grad_linear.t(), flat)
            grad_offset += grad_linear.sum(0)
            through_gate = torch.addmm(offset, flat, wide.t()).mul_(grad_linear)
            torch.addmm(
                through_gate.addcmul_(through_gate, gate, value=-1), grad_linear, wide, out=grad_x[rows].view_as(flat)
            )
        copies = len(offset) // channels
        grad_weight = grad_wide.view(copies, channels, copies, channels).diagonal(dim1=0, dim2=2).sum(-1)
        return grad_x, grad_weight, grad_offset.view(copies, channels).sum(0), None, None


def gated_pool(x: Tensor, weight: Tensor, bias: Tensor, pool: tuple[int, int], dropout: float) -> Tensor:
    """avg_pool2d(dropout(Linear(x) * sigmoid(x))) for [batch, channels, time, bands], which `pool` must divide."""
    batch, channels, _, bands = x.shape
    rows = x.permute(0, 2, 3, 1).contiguous().view(-1, pool[0], bands, channels)
    return _GatedPool.apply(rows, weight, bias, pool[1], dropout).unflatten(0, (batch, -1)).permute(0, 3, 1, 2)
