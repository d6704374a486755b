"""The BEATs encoder (Chen et al., 2022), steppable block by block. The defaults are the released model's."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mtda_sb.nnet.adapters import Adapter
from mtda_sb.nnet.cpu.attention import gated_attention
from mtda_sb.nnet.cpu.fast import Linear, linear
from mtda_sb.nnet.cpu.long_convolution import convolve_tokens
from mtda_sb.nnet.encoder import Encoder, TokenGrid
from mtda_sb.nnet.features import KaldiFilterBank
from mtda_sb.nnet.layers import Dropout, join_heads, split_heads


class BEATsBlock(nn.Module):
    """A post-norm block whose residuals are multiplied by DeepNorm's `alpha`."""

    def __init__(self, width: int, ffn_width: int, heads: int, alpha: float, dropout: float) -> None:
        super().__init__()
        self.heads, self.alpha = heads, alpha
        self.qkv = Linear(width, 3 * width)
        self.gate = nn.Linear(width // heads, 8)
        self.gate_scale = nn.Parameter(torch.ones(1, heads, 1, 1))
        self.out = Linear(width, width)
        self.attention_norm = nn.LayerNorm(width)
        self.up = Linear(width, ffn_width, "gelu")
        self.down = Linear(ffn_width, width)
        self.ffn_norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)

    def attend(self, x: Tensor, bias: Tensor, adapter: Adapter | None = None) -> Tensor:
        qkv = self.qkv(x) if adapter is None else adapter.adapt_qkv(x, self.qkv(x))
        q, k, v = qkv.chunk(3, -1)
        # BEATs sums the gate's eight outputs in two groups of four. Summing the weights first is the same.
        weight, offset = self.gate.weight.unflatten(0, (2, 4)).sum(1), self.gate.bias.view(2, 4).sum(1)
        update, reset = (
            F.linear(q.unflatten(-1, (self.heads, -1)), weight, offset).sigmoid().transpose(1, 2).chunk(2, -1)
        )
        gate = update * (reset * self.gate_scale - 1) + 2
        q, k, v = (split_heads(part, self.heads) for part in (q, k, v))
        return self.out(join_heads(gated_attention(q, k, v, gate, bias)))

    def forward(self, x: Tensor, bias: Tensor, adapter: Adapter | None = None) -> Tensor:
        x = self.attention_norm(self.dropout(self.attend(x, bias, adapter)).add(x, alpha=self.alpha))  # equation 1
        if adapter is not None:
            x = adapter.after_attention(x)
        update = self.dropout(self.down(self.up(x)))
        if adapter is not None:
            update = update + adapter(x)  # equation 4
        x = self.ffn_norm(update.add(x, alpha=self.alpha))  # equation 5
        return x if adapter is None else adapter.after_block(x)


def _offset_buckets(tokens: int, buckets: int, max_distance: int) -> Tensor:
    """For each offset from 1 - tokens to tokens - 1. Near distances have a bucket each; far ones share.

    It is computed on the CPU, because another device's logarithm may round a distance into the next bucket.
    """
    half = buckets // 2
    exact = half // 2
    offset = torch.arange(1 - tokens, tokens)
    distance = offset.abs()
    far = exact + (torch.log(distance.clamp_min(1) / exact) / math.log(max_distance / exact) * (half - exact))
    return torch.where(distance < exact, distance, far.long().clamp_max(half - 1)) + half * (offset > 0)


class BEATs(Encoder):
    """BEATs with random weights. `mtda_sb.nnet.pretrained.load_beats` fills them from a checkpoint.

    >>> BEATs(layers=1, width=32, heads=2, embed_width=16)(torch.zeros(1, 160000)).shape
    torch.Size([1, 496, 32])
    """

    sample_rate = 16000

    def __init__(
        self,
        layers: int = 12,
        width: int = 768,
        heads: int = 12,
        ffn_width: int | None = None,
        embed_width: int = 512,
        patch: int = 16,
        position_kernel: int = 128,
        position_groups: int = 16,
        buckets: int = 320,
        max_distance: int = 800,
        residual_scale: float | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if width % heads or width % position_groups:
            raise ValueError(f"the encoder's width {width} must divide by {heads} heads and {position_groups} groups")
        if type(self) is BEATs:  # a subclass has arguments of its own
            self.settings = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        self.width, self.patch, self.max_distance = width, patch, max_distance
        self.filter_bank = KaldiFilterBank()
        self.patches = nn.Linear(patch * patch, embed_width, bias=False)
        self.patch_norm = nn.LayerNorm(embed_width)
        self.project = nn.Identity() if embed_width == width else Linear(embed_width, width)
        self.position = nn.Conv2d(
            width, width, (1, position_kernel), padding=(0, position_kernel // 2), groups=position_groups
        )
        self.position.weight.data = self.position.weight.data.contiguous(memory_format=torch.channels_last)
        self.input_norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)
        self.relative_bias = nn.Parameter(torch.empty(buckets, heads))
        self.relative_bias.data.normal_().mul_(0.02)
        self._buckets: dict[tuple[int, torch.device], Tensor] = {}  # copied to each device once
        alpha = residual_scale or (2 * layers) ** 0.25
        self.blocks = nn.ModuleList(
            BEATsBlock(width, ffn_width or 4 * width, heads, alpha, dropout) for _ in range(layers)
        )

    def grid(self, samples: int) -> TokenGrid:
        bank = self.filter_bank
        steps = (1 + (samples - bank.LENGTH) // bank.HOP) // self.patch
        span = (self.patch - 1) * bank.HOP + bank.LENGTH
        return TokenGrid(steps, bank.BANDS // self.patch, span / 2 / 16000, self.patch * bank.HOP / 16000)

    def features(self, wav: Tensor) -> Tensor:
        return self.filter_bank(wav)

    def embed(self, features: Tensor) -> Tensor:
        features = features[:, : features.shape[1] // self.patch * self.patch]
        tiles = features.unflatten(2, (-1, self.patch)).unflatten(1, (-1, self.patch)).transpose(2, 3)
        x = self.project(self.patch_norm(linear(tiles.flatten(3).flatten(1, 2), self.patches.weight)))
        return self.dropout(self.input_norm(x + F.gelu(convolve_tokens(self.position, x))))

    def context(self, tokens: int) -> Tensor:
        """The position bias, [heads, tokens, tokens]."""
        if (buckets := self._buckets.get((tokens, self.relative_bias.device))) is None:
            buckets = _offset_buckets(tokens, len(self.relative_bias), self.max_distance).to(self.relative_bias.device)
            if not torch.compiler.is_compiling():
                self._buckets[tokens, self.relative_bias.device] = buckets
        by_offset = self.relative_bias[buckets].t().contiguous()
        return by_offset.unfold(1, tokens, 1).flip(1).contiguous()
