"""PretrainedSED's detectors (Schmid et al., 2024): an encoder, and a linear layer on 250 frames of 40 ms."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mtda_sb.nnet.head import Prediction
from mtda_sb.nnet.layers import full_precision
from mtda_sb.nnet.slots.filling import Factory


class FrameWiseSED(nn.Module):
    """It has the clock of a `DualBranchSED`, and so stands in for one wherever nothing is trained.

    BEATs' tokens are pooled as one flat sequence, bands and all, because the linear layer was trained so.
    """

    sample_rate, frames, frame_samples, window_samples = 16000, 250, 640, 160_000
    window_step, lowest_sample_rate = 1.0, 0
    pool: Tensor | None

    def __init__(self, encoder: Factory, class_count: int) -> None:
        super().__init__()
        self.encoder, self.class_count = encoder(), class_count
        self.classify = nn.Linear(self.encoder.width, class_count)
        grid = self.encoder.grid(self.window_samples)
        tokens = grid.steps * grid.bands
        pool = None if tokens == self.frames else F.adaptive_avg_pool1d(torch.eye(tokens), self.frames).t()
        self.register_buffer("pool", pool, persistent=False)

    def forward(self, wav: Tensor) -> Prediction:
        with full_precision(wav):
            features = self.encoder.features(wav.float())
        tokens = self.encoder.encode(features)
        with full_precision(tokens):
            embeddings = tokens.float() if self.pool is None else self.pool @ tokens.float()
            logits = self.classify(embeddings)
        return Prediction(logits, logits.amax(1).sigmoid(), embeddings)
