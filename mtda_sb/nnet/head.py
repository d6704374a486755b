"""From fused features to frame scores and clip scores."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mtda_sb.nnet.cpu.gru import run_bigru
from mtda_sb.nnet.layers import Dropout


class Prediction(NamedTuple):
    logits: Tensor  # [batch, frames, classes]
    clips: Tensor  # [batch, classes], probabilities
    embeddings: Tensor  # [batch, frames, size]
    votes: tuple["Prediction", ...] = ()  # of a committee's members; the losses are taken on these

    @property
    def frames(self) -> Tensor:
        return self.logits.sigmoid()

    def finer(self, factor: int) -> "Prediction":
        """With so many frames for each one."""
        logits = nn.functional.interpolate(self.logits.mT, scale_factor=factor, mode="linear").mT
        votes = tuple(vote.finer(factor) for vote in self.votes)
        return Prediction(logits, self.clips, self.embeddings.repeat_interleave(factor, 1), votes)


class PoolingHead(nn.Module):
    """Sigmoid frame scores on a sequence model's output, and clip scores by attention pooling."""

    def add_classifier(self, size: int, class_count: int, dropout: float = 0.0, bias: float = 0.0) -> None:
        self.dropout = Dropout(dropout)
        self.classify = nn.Linear(size, class_count)
        self.attention = nn.Linear(size, class_count)
        nn.init.constant_(self.classify.bias, bias)

    def embed(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, class_mask: Tensor | None = None, frame_mask: Tensor | None = None) -> Prediction:
        """x: [batch, frames, size]; class_mask: [batch, classes]; frame_mask: [batch, frames], 0 in padding."""
        embeddings = self.embed(x)
        x = self.dropout(embeddings)
        logits, attention = self.classify(x), self.attention(x)
        weights = _pooling_weights(attention, class_mask, frame_mask)
        return Prediction(logits, (logits.sigmoid() * weights).sum(1) / weights.sum(1), embeddings)


class BiGRUHead(PoolingHead):
    """The baseline's head. `bias` is where the frame logits start. Events are rare, so below 0 learns sooner."""

    def __init__(
        self, size: int, class_count: int, hidden: int = 192, layers: int = 2, dropout: float = 0.2, bias: float = 0.0
    ) -> None:
        super().__init__()
        self.gru = nn.GRU(size, hidden, layers, batch_first=True, bidirectional=True)
        self.add_classifier(2 * hidden, class_count, dropout, bias)

    def embed(self, x: Tensor) -> Tensor:
        return run_bigru(self.gru, x)


def _pooling_weights(attention: Tensor, class_mask: Tensor | None, frame_mask: Tensor | None) -> Tensor:
    """[batch, frames, classes]: a softmax over the annotated classes, as in the baseline.

    Over a single class that is 1 at every frame, and would localise nothing. There the softmax runs over time.
    """
    lowest = torch.finfo(attention.dtype).min
    heard = torch.ones_like(attention[..., :1]) if frame_mask is None else frame_mask[..., None]
    annotated = torch.ones_like(attention[:, :1]) if class_mask is None else class_mask[:, None]
    over_classes = attention.masked_fill(annotated == 0, lowest).softmax(-1)
    over_time = attention.masked_fill(heard == 0, lowest).softmax(1)
    alone = (annotated > 0).sum(-1, keepdim=True) == 1
    return torch.where(alone, over_time, over_classes).clamp_min(1e-7) * heard
