"""From fused features to frame scores and clip scores."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mtda_sb.nnet.gru import run_bigru
from mtda_sb.nnet.layers import Dropout


class Prediction(NamedTuple):
    logits: Tensor  # [batch, frames, classes]
    clips: Tensor  # [batch, classes], probabilities
    embeddings: Tensor  # [batch, frames, size]
    votes: tuple["Prediction", ...] = ()  # of a committee's members; the losses are taken on these

    @property
    def frames(self) -> Tensor:
        return self.logits.sigmoid()


class BiGRUHead(nn.Module):
    """A BiGRU, sigmoid frame scores, and clip scores by attention pooling.

    `bias` is where the frame logits start. Most frames hold no event, so below zero learns sooner.
    """

    def __init__(
        self, size: int, class_count: int, hidden: int = 192, layers: int = 2, dropout: float = 0.2, bias: float = 0.0
    ) -> None:
        super().__init__()
        self.gru = nn.GRU(size, hidden, layers, batch_first=True, bidirectional=True)
        self.dropout = Dropout(dropout)
        self.classify = nn.Linear(2 * hidden, class_count)
        self.attention = nn.Linear(2 * hidden, class_count)
        nn.init.constant_(self.classify.bias, bias)

    def forward(self, x: Tensor, class_mask: Tensor | None = None, frame_mask: Tensor | None = None) -> Prediction:
        """x: [batch, frames, size]; class_mask: [batch, classes]; frame_mask: [batch, frames], 0 in padding."""
        embeddings = run_bigru(self.gru, x)
        x = self.dropout(embeddings)
        logits, attention = self.classify(x), self.attention(x)
        if class_mask is not None:
            attention = attention.masked_fill(class_mask[:, None] == 0, torch.finfo(attention.dtype).min)
        weights = attention.softmax(-1).clamp_min(1e-7)  # over the annotated classes, as in the baseline
        if frame_mask is not None:
            weights = weights * frame_mask[..., None]
        return Prediction(logits, (logits.sigmoid() * weights).sum(1) / weights.sum(1), embeddings)
