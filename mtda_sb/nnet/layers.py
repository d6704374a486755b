"""Small pieces that several networks share."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn


def full_precision(x: Tensor) -> AbstractContextManager[object]:
    """A block in which autocast is off on the tensor's device."""
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[batch, tokens, width] -> [batch, heads, tokens, width / heads]"""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def random_keep(like: Tensor, p: float) -> tuple[Tensor, float]:
    """A dropout mask laid out like `like`, and the share that it keeps, which is a multiple of 1/256.

    One 64-bit random number serves eight elements: on a CPU, drawing is what dropout spends its time on.
    """
    dropped = min(max(round(p * 256), 1), 255)
    words = torch.empty((like.numel() + 7) // 8, dtype=torch.int64).random_(-(2**63), None)
    keep = words.view(torch.uint8)[: like.numel()].clamp_(dropped - 1, dropped).sub_(dropped - 1)  # faster than >=
    return keep.as_strided(like.shape, torch.empty_like(like, device="meta").stride()), 1 - dropped / 256


class Dropout(nn.Dropout):
    """Dropout with cheaper masks on the CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0 or x.device.type != "cpu":
            return super().forward(x)
        keep, share = random_keep(x, self.p)
        return x * keep.to(x.dtype).div_(share)
