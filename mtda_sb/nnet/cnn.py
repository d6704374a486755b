"""The local branch: convolutional blocks on [batch, channels, time, frequency]."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mtda_sb.nnet.cpu import fast
from mtda_sb.nnet.cpu.batch_norm import BatchNorm2d
from mtda_sb.nnet.cpu.fast import Linear
from mtda_sb.nnet.cpu.gated_pool import gated_pool
from mtda_sb.nnet.layers import Dropout

Pools = Sequence[Sequence[int]]
BASELINE_POOLS = ((2, 2), (2, 2), (1, 2), (1, 2), (1, 2), (1, 2), (1, 2))


class CNN(nn.Module):
    """What the CNN slot expects: blocks, and each block's output channels and (time, frequency) pooling."""

    def __init__(self, blocks: Sequence[nn.Module], channels: Sequence[int], pools: Pools) -> None:
        super().__init__()
        if not len(blocks) == len(channels) == len(pools):
            raise ValueError(f"the CNN has {len(channels)} channel counts but {len(pools)} pools")
        self.blocks = nn.ModuleList(blocks)
        self.channels, self.pools = list(channels), [tuple(pool) for pool in pools]


def _over_channels(linear: nn.Module, x: Tensor) -> Tensor:
    return linear(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ContextGate(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.linear = Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x * _over_channels(self.linear, x).sigmoid()


def _norm(channels: int) -> nn.Module:
    return BatchNorm2d(channels, eps=1e-3)


def _conv(inputs: int, outputs: int, size: int = 3, dilation: int = 1) -> nn.Conv2d:
    """No bias: BatchNorm follows, and would cancel it."""
    return nn.Conv2d(inputs, outputs, size, padding=dilation * (size // 2), dilation=dilation, bias=False)


def _conv_relu(inputs: int, outputs: int, size: int = 3, dilation: int = 1) -> nn.Module:
    return nn.Sequential(_conv(inputs, outputs, size, dilation), _norm(outputs), nn.ReLU(inplace=True))


def _pooled(bodies: Sequence[nn.Module], pools: Pools, dropout: float) -> list[nn.Module]:
    pairs = zip(bodies, pools, strict=False)  # CNN reports a mismatch
    return [nn.Sequential(body, Dropout(dropout), nn.AvgPool2d((pool[0], pool[1]))) for body, pool in pairs]


def _fitted(pools: Pools, bands: int, keep_bands: int) -> Pools:
    """Pooling over frequency stops when only `keep_bands` are left."""
    fitted = []
    for time, frequency in pools:
        fitted.append((time, max(1, min(frequency, bands // keep_bands))))
        bands //= fitted[-1][1]
    return fitted


def _sizes(multiples: Sequence[float], width: int) -> list[tuple[int, int]]:
    """(inputs, outputs) per block."""
    channels = [max(4, round(width * multiple)) for multiple in multiples]
    return list(zip([1, *channels], channels, strict=False))


class BaselineBlock(nn.Module):
    """3x3 convolution, BatchNorm, Linear(x) * sigmoid(x) over the channels, dropout, average pool."""

    def __init__(self, inputs: int, outputs: int, pool: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.conv, self.norm, self.gate = _conv(inputs, outputs), _norm(outputs), Linear(outputs, outputs)
        self.dropout, self.pool = Dropout(dropout), (pool[0], pool[1])

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        if fast.applies(x) and x.shape[2] % self.pool[0] == x.shape[3] % self.pool[1] == 0:
            return gated_pool(x, self.gate.weight, self.gate.bias, self.pool, self.dropout.p * self.training)
        return F.avg_pool2d(self.dropout(_over_channels(self.gate, x) * x.sigmoid()), self.pool)


class BaselineCNN(CNN):
    """The DCASE baseline's CNN. Block k has `width * multiples[k]` channels."""

    def __init__(
        self,
        bands: int = 128,
        keep_bands: int = 1,
        width: int = 128,
        multiples: Sequence[float] = (0.125, 0.25, 0.5, 1, 1, 1, 1),
        pools: Pools = BASELINE_POOLS,
        dropout: float = 0.2,
    ) -> None:
        sizes, pools = _sizes(multiples, width), _fitted(pools, bands, keep_bands)
        blocks = [BaselineBlock(i, o, pool, dropout) for (i, o), pool in zip(sizes, pools, strict=False)]
        super().__init__(blocks, [o for _, o in sizes], pools)


class FrequencyDynamicConv(nn.Module):
    """Basis kernels whose outputs are blended with weights that differ by clip and frequency bin."""

    def __init__(self, inputs: int, outputs: int, kernels: int = 4, temperature: float = 31.0) -> None:
        super().__init__()
        self.kernels, self.temperature = kernels, temperature
        self.basis = _conv(inputs, kernels * outputs)
        hidden = max(inputs // 4, 4)
        self.chooser = nn.Sequential(
            nn.Conv1d(inputs, hidden, 3, padding=1, bias=False),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Conv1d(hidden, kernels, 1),
        )

    def weights(self, x: Tensor) -> Tensor:
        """[batch, kernels, frequency]"""
        return (self.chooser(x.mean(2)) / self.temperature).softmax(1)

    def forward(self, x: Tensor) -> Tensor:
        return (self.basis(x).unflatten(1, (self.kernels, -1)) * self.weights(x)[:, :, None, None]).sum(1)


class FDYCNN(CNN):
    """FDY-CRNN's blocks (Nam et al., 2022): frequency-dynamic after the first, with context gating."""

    def __init__(
        self,
        bands: int = 128,
        keep_bands: int = 1,
        width: int = 128,
        multiples: Sequence[float] = (0.25, 0.5, 1, 2, 2, 2, 2),
        pools: Pools = BASELINE_POOLS,
        dropout: float = 0.2,
    ) -> None:
        sizes, pools = _sizes(multiples, width), _fitted(pools, bands, keep_bands)
        bodies = [
            nn.Sequential(FrequencyDynamicConv(i, o) if k else _conv(i, o), _norm(o), ContextGate(o))
            for k, (i, o) in enumerate(sizes)
        ]
        super().__init__(_pooled(bodies, pools, dropout), [o for _, o in sizes], pools)


class SelectiveKernel(nn.Module):
    """A plain and a dilated 3x3 branch, blended per channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(_conv_relu(channels, channels, dilation=d) for d in (1, 2))
        hidden = max(channels // 16, 32)
        self.chooser = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, 2 * channels))

    def forward(self, x: Tensor) -> Tensor:
        plain, dilated = (branch(x) for branch in self.branches)
        weights = self.chooser((plain + dilated).mean((2, 3))).unflatten(1, (2, -1)).softmax(1)[..., None, None]
        return weights[:, 0] * plain + weights[:, 1] * dilated


class SelectiveKernelUnit(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _conv_relu(inputs, outputs, 1), SelectiveKernel(outputs), _conv(outputs, outputs, 1), _norm(outputs)
        )
        self.skip = nn.Identity() if inputs == outputs else nn.Sequential(_conv(inputs, outputs, 1), _norm(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.skip(x))


class VGGSK(CNN):
    """Our reconstruction of VGGSK: one VGG block and four selective-kernel units."""

    def __init__(
        self,
        bands: int = 128,
        keep_bands: int = 1,
        width: int = 128,
        multiples: Sequence[float] = (0.25, 0.5, 1, 1, 1),
        pools: Pools = ((2, 2), (2, 2), (1, 2), (1, 4), (1, 4)),
        dropout: float = 0.2,
    ) -> None:
        sizes, pools = _sizes(multiples, width), _fitted(pools, bands, keep_bands)
        first = sizes[0][1]
        bodies = [nn.Sequential(_conv_relu(1, first), _conv_relu(first, first))]
        units = [SelectiveKernelUnit(i, o) for i, o in sizes[1:]]
        super().__init__(_pooled([*bodies, *units], pools, dropout), [o for _, o in sizes], pools)


class ThinCNN(CNN):
    """Convolution, BatchNorm, ReLU and pooling: the cheapest blocks, for CPU training and deployment.

    With `max_pool`, a max pool comes straight after the convolution, which leaves less to normalise.
    """

    def __init__(
        self,
        bands: int = 128,
        keep_bands: int = 1,
        width: int = 64,
        multiples: Sequence[float] = (0.25, 0.5, 1, 1, 1),
        pools: Pools = ((2, 2), (2, 2), (1, 2), (1, 2), (1, 2)),
        dropout: float = 0.0,
        max_pool: bool = False,
    ) -> None:
        sizes, pools = _sizes(multiples, width), _fitted(pools, bands, keep_bands)
        if max_pool:
            blocks: list[nn.Module] = [
                nn.Sequential(_conv(i, o), nn.MaxPool2d((pool[0], pool[1])), _norm(o), nn.ReLU(), Dropout(dropout))
                for (i, o), pool in zip(sizes, pools, strict=False)
            ]
        else:
            blocks = _pooled([_conv_relu(i, o) for i, o in sizes], pools, dropout)
        super().__init__(blocks, [o for _, o in sizes], pools)
