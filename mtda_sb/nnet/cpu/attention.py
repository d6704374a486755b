"""Attention with BEATs' gated position bias, without keeping a [tokens, tokens] map per clip."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from mtda_sb.nnet.cpu import fast

GPU_GROUP_VALUES = 2**25


def _groups(q: Tensor, bias: Tensor) -> list[slice]:
    """As many clips at a time as have attention maps of about a million values."""
    size = max(1, 2**20 // bias.numel())
    return [slice(first, first + size) for first in range(0, len(q), size)]


def _plain(q: Tensor, k: Tensor, v: Tensor, gate: Tensor, bias: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, attn_mask=(gate * bias).to(q.dtype))


def in_groups(q: Tensor, k: Tensor, v: Tensor, gate: Tensor, bias: Tensor) -> Tensor:
    """For a GPU. The gated bias exists for one group of clips at a time, and is made again in the backward pass."""
    size = max(1, GPU_GROUP_VALUES // bias.numel())
    attend = partial(checkpoint, _plain, use_reentrant=False, preserve_rng_state=False)
    groups = zip(*(each.split(size) for each in (q, k, v, gate)), strict=True)
    return torch.cat([attend(*group, bias) for group in groups])


def _attend(q: Tensor, k: Tensor, v: Tensor, gate: Tensor, bias: Tensor) -> Tensor:
    out = q.new_empty(q.shape[0], q.shape[2], q.shape[1], q.shape[3]).transpose(1, 2)
    if not fast.onednn_pays(q.shape[2] * k.shape[2] * q.shape[3]):
        for clips in _groups(q, bias):
            out[clips] = F.scaled_dot_product_attention(q[clips], k[clips], v[clips], attn_mask=gate[clips] * bias)
        return out
    for clip in range(len(q)):  # one head's map stays in the processor's cache
        queries, keys, values = (q[clip] * q.shape[3] ** -0.5).contiguous(), k[clip].contiguous(), v[clip].contiguous()
        for head in range(q.shape[1]):
            logits = fast.linear(queries[head], keys[head]).addcmul_(gate[clip, head], bias[head])
            out[clip, head] = fast.linear(torch.softmax(logits, -1, out=logits), values[head].t())
    return out


class _Recomputed(torch.autograd.Function):
    """PyTorch's fused CPU kernel cannot differentiate the bias, so the backward pass is written out."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, gate: Tensor, bias: Tensor) -> Tensor:
        out = _attend(q.detach(), k.detach(), v.detach(), gate.detach(), bias.detach())
        ctx.save_for_backward(q, k, v, gate, bias, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, gate, bias, out = ctx.saved_tensors
        scale = q.shape[-1] ** -0.5
        grad_q, grad_k, grad_v, grad_gate = (t.new_empty(t.shape) for t in (q, k, v, gate))
        grad_bias = torch.zeros_like(bias) if ctx.needs_input_grad[4] else None
        mean_grad = (grad * out).sum(-1, keepdim=True)
        for clips in _groups(q, bias):
            weights = ((q[clips] * scale) @ k[clips].mT).addcmul_(gate[clips], bias)
            torch.softmax(weights, -1, out=weights)
            grad_v[clips] = weights.mT @ grad[clips]
            grad_logits = (grad[clips] @ v[clips].mT).sub_(mean_grad[clips]).mul_(weights)
            grad_q[clips], grad_k[clips] = grad_logits @ k[clips], grad_logits.mT @ q[clips]
            if grad_bias is not None:
                grad_bias += torch.mul(grad_logits, gate[clips], out=weights).sum(0)
            grad_gate[clips] = grad_logits.mul_(bias).sum(-1, keepdim=True)
        return grad_q * scale, grad_k * scale, grad_v, grad_gate, grad_bias


def gated_attention(q: Tensor, k: Tensor, v: Tensor, gate: Tensor, bias: Tensor) -> Tensor:
    """softmax(q k' / sqrt(size) + gate * bias) v

    q, k, v: [batch, heads, tokens, size]; gate: [batch, heads, tokens, 1]; bias: [heads, tokens, tokens].
    """
    if fast.applies(q):
        return _Recomputed.apply(q, k, v, gate, bias)
    if q.device.type == "cpu" or torch.compiler.is_compiling():
        return _plain(q, k, v, gate, bias)
    return in_groups(q, k, v, gate, bias)
