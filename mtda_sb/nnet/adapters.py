"""Trainable additions to a transformer block. All act on [batch, tokens, width]."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mtda_sb.nnet.cpu.fast import Linear
from mtda_sb.nnet.layers import Dropout


class Adapter(nn.Module):
    """Base class. Override the methods for the places where your adapter acts."""

    def adapt_qkv(self, x: Tensor, qkv: Tensor) -> Tensor:
        """The attention's queries, keys and values side by side, given its input."""
        return qkv

    def after_attention(self, x: Tensor) -> Tensor:
        return x

    def forward(self, x: Tensor) -> Tensor:
        """What is added to the FFN's output, given the FFN's input."""
        return x.new_zeros(())

    def after_block(self, x: Tensor) -> Tensor:
        return x


class Parallel(Adapter):
    """Lets any module that keeps the shape of its input stand beside the FFN."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x)


class Projection(nn.Sequential):
    """Linear, activation, Linear back. The second starts at zero, so the encoder starts unchanged."""

    def __init__(self, width: int, hidden: int, activation: str, dropout: float = 0.0) -> None:
        if activation not in ("relu", "softmax"):
            raise ValueError(f"an adapter's activation is relu or softmax, not {activation!r}")
        super().__init__(
            Linear(width, hidden, "relu" if activation == "relu" else "none"),  # equation 2
            nn.Softmax(-1) if activation == "softmax" else nn.Identity(),  # equation 3
            Dropout(dropout),
            Linear(hidden, width, zero=True),
        )


class M3A(Adapter):
    """The Mutual-Assistance Audio Adapter: a long-term and a short-term projection beside the FFN.

    `ratios` are the hidden sizes over `width`. `scale` is s1 and s2: one number, or one per projection.
    """

    def __init__(
        self,
        width: int,
        ratios: Sequence[float] = (4, 0.25),
        activations: Sequence[str] = ("relu", "softmax"),
        scale: float | Sequence[float] = 0.1,
    ) -> None:
        super().__init__()
        self.scales = list(scale) if isinstance(scale, Sequence) else [scale] * len(ratios)
        if not len(ratios) == len(activations) == len(self.scales) > 0:
            raise ValueError("M3A needs as many activations and scales as ratios")
        self.branches = nn.ModuleList(
            Projection(width, max(1, round(width * ratio)), activation)
            for ratio, activation in zip(ratios, activations, strict=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        total = self.scales[0] * self.branches[0](x)
        for index in range(1, len(self.scales)):
            total = total.add_(self.branches[index](x), alpha=self.scales[index])  # equation 4, without the FFN
        return total


class AdaptFormer(Adapter):
    """The paper's ADAPTER: one bottleneck beside the FFN."""

    def __init__(self, width: int, hidden: int = 64, scale: float = 0.1, dropout: float = 0.1) -> None:
        super().__init__()
        self.scale = scale
        self.bottleneck = Projection(width, hidden, "relu", dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * self.bottleneck(x)


class MonaModule(nn.Module):
    """A residual bottleneck that filters the token grid at three sizes."""

    def __init__(self, width: int, bands: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.bands = bands
        self.norm = nn.LayerNorm(width)
        self.norm_gain = nn.Parameter(torch.full((width,), 1e-6))
        self.input_gain = nn.Parameter(torch.ones(width))
        self.down = Linear(width, hidden)
        self.filters = nn.ModuleList(nn.Conv2d(hidden, hidden, k, padding=k // 2, groups=hidden) for k in (3, 5, 7))
        self.mix = nn.Conv2d(hidden, hidden, 1)
        self.dropout = Dropout(dropout)
        self.up = Linear(hidden, width, zero=True)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.down(self.norm_gain * self.norm(x) + self.input_gain * x)
        grid = hidden.unflatten(1, (-1, self.bands)).permute(0, 3, 1, 2)
        grid = grid + sum(conv(grid) for conv in self.filters) / len(self.filters)
        grid = grid + self.mix(grid)
        return x + self.up(self.dropout(F.gelu(grid.permute(0, 2, 3, 1).flatten(1, 2))))


class Mona(Adapter):
    """The paper's MONA: one module after the attention and one after the FFN, in series."""

    def __init__(self, width: int, bands: int, hidden: int = 64, dropout: float = 0.1) -> None:
        super().__init__()
        self.first = MonaModule(width, bands, hidden, dropout)
        self.second = MonaModule(width, bands, hidden, dropout)

    def after_attention(self, x: Tensor) -> Tensor:
        return self.first(x)

    def after_block(self, x: Tensor) -> Tensor:
        return self.second(x)
