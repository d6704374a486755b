"""Exchanges between encoder tokens [batch, tokens, width] and CNN maps [batch, channels, time, frequency]."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mtda_sb.nnet.cpu.attention import gated_attention
from mtda_sb.nnet.cpu.fast import Linear
from mtda_sb.nnet.encoder import TokenGrid
from mtda_sb.nnet.layers import Dropout, join_heads, split_heads

DIRECTIONS = ("to_cnn", "to_encoder", "both")


class Fusion(nn.Module):
    """What the fusion slot expects: `forward(tokens, maps)` returns both, in the same shapes.

    Set `changes_tokens` to False if the tokens come back untouched. A frozen encoder then runs only once.
    """

    changes_tokens = True


class TimeBias(nn.Module):
    """A learned attention bias per head, on the time from a query to a key in multiples of `step` seconds.

    It starts by preferring what is near: strongly in the first head, and a quarter as much in each next one.
    """

    REACH = 16  # steps; all that is further away shares one value per side
    buckets: Tensor

    def __init__(self, heads: int, query_times: Tensor, key_times: Tensor, step: float) -> None:
        super().__init__()
        offsets = ((key_times - query_times[:, None]) / step).round().clamp(-self.REACH, self.REACH)
        self.register_buffer("buckets", offsets.long() + self.REACH, persistent=False)
        distances = torch.arange(-self.REACH, self.REACH + 1).abs()
        self.table = nn.Parameter(-distances * 0.25 ** torch.arange(heads)[:, None])

    def forward(self) -> Tensor:
        """[heads, queries, keys]"""
        return self.table.index_select(1, self.buckets.flatten()).unflatten(1, self.buckets.shape)


class CrossAttention(nn.Module):
    """Equations 6 to 10: what `queries` learn from `context`, in the queries' own size."""

    def __init__(self, query_size: int, context_size: int, size: int, heads: int, bias: TimeBias | None) -> None:
        super().__init__()
        if size % heads:
            raise ValueError(f"the fusion's width {size} must divide by its {heads} heads")
        self.heads, self.time_bias = heads, bias
        self.context_in, self.query_in = Linear(context_size, size), Linear(query_size, size)
        self.q, self.kv = Linear(size, size), Linear(size, 2 * size)
        self.ffn = nn.Sequential(nn.LayerNorm(size), Linear(size, 4 * size, "gelu"), Linear(4 * size, size))
        self.out = Linear(size, query_size, zero=True)

    def _project(self, queries: Tensor, context: Tensor) -> list[Tensor]:
        k, v = self.kv(self.context_in(context)).chunk(2, -1)  # equation 6
        q = self.q(self.query_in(queries))  # equation 7
        return [split_heads(part, self.heads) for part in (q, k, v)]

    def weights(self, queries: Tensor, context: Tensor) -> Tensor:
        """The attention map, [batch, heads, queries, context], for pictures."""
        q, k, _ = self._project(queries, context)
        return (q @ k.mT * q.shape[-1] ** -0.5 + (0 if self.time_bias is None else self.time_bias())).softmax(-1)

    def forward(self, queries: Tensor, context: Tensor) -> Tensor:
        q, k, v = self._project(queries, context)
        if self.time_bias is None:
            fused = join_heads(F.scaled_dot_product_attention(q, k, v))  # equation 8
        else:
            fused = join_heads(gated_attention(q, k, v, q.new_ones(*q.shape[:3], 1), self.time_bias()))
        return self.out(self.ffn(fused) + fused)  # equations 9 and 10


class DBMF(Fusion):
    """Dual-Branch Mid-Fusion. Each CNN frame, with its channels and frequencies flattened, is one token.

    As published, its attention cannot tell where in time a key lies. `time_aware` adds a `TimeBias`.
    """

    def __init__(
        self,
        width: int,
        channels: int,
        bands: int,
        size: int = 256,
        heads: int = 4,
        direction: str = "to_cnn",
        time_aware: bool = False,
        grid: TokenGrid | None = None,
        frames: int = 1,
        window_seconds: float = 1.0,
    ) -> None:
        super().__init__()
        if direction not in DIRECTIONS:
            raise ValueError(f"DBMF's direction is one of {', '.join(DIRECTIONS)}, not {direction!r}")
        self.changes_tokens = direction != "to_cnn"
        for_cnn = for_encoder = None
        if time_aware:
            if grid is None:
                raise ValueError("time-aware DBMF needs the token grid")
            times = (torch.arange(frames) + 0.5) * window_seconds / frames, grid.times().repeat_interleave(grid.bands)
            step = max(grid.step, window_seconds / frames)
            for_cnn, for_encoder = TimeBias(heads, times[0], times[1], step), TimeBias(heads, times[1], times[0], step)
        local = channels * bands
        self.to_cnn = CrossAttention(local, width, size, heads, for_cnn) if direction != "to_encoder" else None
        self.to_encoder = CrossAttention(width, local, size, heads, for_encoder) if self.changes_tokens else None

    def forward(self, tokens: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
        frames = maps.permute(0, 2, 3, 1).flatten(2)
        if self.to_cnn is not None:
            maps = maps + self.to_cnn(frames, tokens).unflatten(2, (-1, maps.shape[1])).permute(0, 3, 1, 2)
        if self.to_encoder is not None:
            tokens = tokens + self.to_encoder(tokens, frames)
        return tokens, maps


class ActNet(Fusion):
    """ACT-NET's two-way fusion (Yoo et al., 2022). At the `last` point everything goes to the CNN map."""

    def __init__(self, width: int, channels: int, grid: TokenGrid, last: bool, units: int = 4) -> None:
        super().__init__()
        self.grid, self.changes_tokens = (grid.steps, grid.bands), not last
        both = 2 * channels
        self.fold = Linear(width, channels)
        self.units = nn.ModuleList(
            nn.Sequential(nn.Conv2d(both, both, 1, bias=False), nn.ReLU(), nn.Conv2d(both, both, 1, bias=False))
            for _ in range(units)
        )
        self.to_cnn: nn.Module = nn.Conv2d(both if last else channels, channels, 3, padding=1)
        if not last:
            self.to_cnn = nn.Sequential(self.to_cnn, nn.ReLU(), nn.Conv2d(channels, channels, 3, padding=1))
            self.to_encoder = nn.Sequential(
                nn.LayerNorm(channels), Linear(channels, 4 * channels, "gelu"), Linear(4 * channels, width, zero=True)
            )

    def forward(self, tokens: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
        folded = self.fold(tokens).unflatten(1, self.grid).permute(0, 3, 1, 2)
        joined = mixed = torch.cat([F.interpolate(folded, maps.shape[2:], mode="bilinear"), maps], 1)
        for unit in self.units:
            mixed = mixed + unit(mixed)
        mixed = mixed + joined
        if not self.changes_tokens:
            return tokens, self.to_cnn(mixed)
        for_tokens, for_maps = mixed.chunk(2, 1)
        for_tokens = F.interpolate(for_tokens, self.grid, mode="bilinear").permute(0, 2, 3, 1).flatten(1, 2)
        return tokens + self.to_encoder(for_tokens), maps + self.to_cnn(for_maps)


class LateFusion(nn.Module):
    """Brings the encoder's output to the frame rate, and joins it to the CNN's: [batch, frames, size].

    `pooling` is "time" (by each token's place in time) or "flat" (the official baseline's, which takes the
    token grid for a plain sequence). In training, each stream loses a stretch of up to `mask_seconds`.
    """

    pool: Tensor

    def __init__(
        self,
        cnn_size: int,
        width: int,
        grid: TokenGrid | None,
        frames: int,
        frame_seconds: float,
        size: int = 128,
        dropout: float = 0.2,
        mask_seconds: float = 1.024,
        mask_share: float = 0.3,
        pooling: str = "time",
    ) -> None:
        super().__init__()
        if pooling not in ("time", "flat"):
            raise ValueError(f"late fusion's pooling is time or flat, not {pooling!r}")
        self.longest_mask = min(round(mask_seconds / frame_seconds), int(mask_share * frames))
        self.dropout = Dropout(dropout)
        self.project = nn.Identity() if grid is None else Linear(cnn_size + width, size)
        self.size = cnn_size if grid is None else size
        if grid is None:
            return
        if pooling == "flat":
            pool = F.adaptive_avg_pool1d(torch.eye(grid.steps * grid.bands), frames).t()
        else:
            times = grid.times()
            centres = ((torch.arange(frames) + 0.5) * frame_seconds).clamp(times[0], times[-1])
            pool = (1 - (centres[:, None] - times).abs() / max(grid.step, frame_seconds)).clamp_min(0)
        self.register_buffer("pool", pool / pool.sum(1, keepdim=True), persistent=False)

    def _mask(self, x: Tensor) -> Tensor:
        if not self.training or self.longest_mask == 0:
            return x
        length = torch.randint(self.longest_mask + 1, (len(x), 1), device=x.device)
        start = (torch.rand(len(x), 1, device=x.device) * (x.shape[1] - length + 1)).long()
        frame = torch.arange(x.shape[1], device=x.device)
        return x * ((frame < start) | (frame >= start + length))[..., None]

    def forward(self, tokens: Tensor | None, maps: Tensor | None) -> Tensor:
        streams = [] if maps is None else [maps.permute(0, 2, 3, 1).flatten(2)]
        if tokens is not None:
            streams.append(self.pool @ tokens.unflatten(1, (self.pool.shape[1], -1)).mean(2))
        return self.project(self.dropout(torch.cat([self._mask(stream) for stream in streams], -1)))
