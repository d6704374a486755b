"""One small head for the CNN and one for each encoder block, trained apart and heard together.

One head on all of them leans on whichever fits the training sounds first. Separate heads make different mistakes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mtda_sb.nnet.encoder import TokenGrid
from mtda_sb.nnet.fusion import LateFusion
from mtda_sb.nnet.head import BiGRUHead, Prediction
from mtda_sb.nnet.layers import Dropout
from mtda_sb.nnet.slots.filling import Factory
from mtda_sb.nnet.slots.stock import fill_slot

PEAK_FRAMES = 5


class EveryBlock(LateFusion):
    """Sets the CNN's output and that of every encoder block side by side at the frame rate, and mixes nothing."""

    def __init__(
        self, cnn_size: int, widths: Sequence[int], grid: TokenGrid | None, frames: int, frame_seconds: float
    ) -> None:
        super().__init__(cnn_size, sum(widths), grid, frames, frame_seconds, dropout=0.0, mask_seconds=0.0)
        self.project = nn.Identity()
        self.taps = list(range(1, len(widths) + 1))
        self.streams = [size for size in (cnn_size, *widths) if size]
        self.size = sum(self.streams)


class Member(nn.Module):
    """Standardises each of a stream's channels, and narrows the stream for its head."""

    def __init__(
        self, stream: int, class_count: int, width: int, dropout: float, head: Factory, channel_dropout: float
    ) -> None:
        super().__init__()
        self.norm, self.dropout = nn.BatchNorm1d(stream, affine=False), Dropout(dropout)
        self.channel_dropout = channel_dropout
        self.project = nn.Linear(stream, width)
        self.head = fill_slot("head", head, size=width, class_count=class_count)

    def forward(self, x: Tensor, class_mask: Tensor | None, frame_mask: Tensor | None) -> Prediction:
        x = self.norm(x.contiguous().flatten(0, 1)).unflatten(0, x.shape[:2])
        if self.training and self.channel_dropout:
            x = x * F.dropout(torch.ones_like(x[:, :1]), self.channel_dropout)
        return self.head(self.project(self.dropout(x)), class_mask, frame_mask)


def _in_context(logits: Tensor, weight: float) -> Tensor:
    """A geometric mean of each frame's score and its class's peak in the window, [batch, frames, classes]."""
    peak = F.avg_pool1d(logits.sigmoid().mT, PEAK_FRAMES, 1, PEAK_FRAMES // 2, count_include_pad=False).amax(2)
    scores = (logits.sigmoid() * peak[:, None] ** weight) ** (1 / (1 + weight))
    return scores.clamp_min(1e-30).log() - (1 - scores).clamp_min(1e-7).log()


class Committee(nn.Module):
    """The weighted mean of its members' logits. The losses are taken on each member, not on the mean.

    `streams` are the sizes of the input's parts, one for each member. The first, which is the CNN's if there is
    one, counts `first_votes` times. In training, each window loses a share `channel_dropout` of its channels. Outside
    it, `context` lets one clear event vouch for the fainter ones of its class in the same window.
    """

    shares: Tensor

    def __init__(
        self,
        streams: Sequence[int],
        class_count: int,
        width: int = 128,
        dropout: float = 0.2,
        member: Factory = BiGRUHead,
        first_votes: float = 1.0,
        channel_dropout: float = 0.0,
        context: float = 0.0,
    ) -> None:
        super().__init__()
        if first_votes <= 0 or context < 0 or not 0 <= channel_dropout < 1:
            raise ValueError("first_votes must be above 0, context at least 0, and channel_dropout from 0 to under 1")
        self.streams, self.context = list(streams), context
        self.members = nn.ModuleList(
            Member(size, class_count, width, dropout, member, channel_dropout) for size in streams
        )
        votes = torch.tensor([first_votes, *[1.0] * (len(streams) - 1)])
        self.register_buffer("shares", votes / votes.sum(), persistent=False)

    def forward(self, x: Tensor, class_mask: Tensor | None = None, frame_mask: Tensor | None = None) -> Prediction:
        parts = zip(self.members, x.split(self.streams, -1), strict=True)
        votes = tuple(member(part, class_mask, frame_mask) for member, part in parts)
        logits = (torch.stack([vote.logits for vote in votes], -1) * self.shares).sum(-1)
        return Prediction(
            _in_context(logits, self.context) if self.context and not self.training else logits,
            (torch.stack([vote.clips for vote in votes], -1) * self.shares).sum(-1),
            torch.cat([vote.embeddings for vote in votes], -1),
            votes,
        )
