"""What the encoder slot expects of a transformer."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class TokenGrid:
    """Where tokens lie. Token `t * bands + f` is centred on `start + t * step` seconds."""

    steps: int
    bands: int
    start: float
    step: float

    def times(self) -> Tensor:
        return self.start + self.step * torch.arange(self.steps)


class Encoder(nn.Module):
    """A transformer that can be run one block at a time.

    Each of `blocks` is called as `block(tokens, context, adapter)` on [batch, tokens, width]; `adapter` is
    an `Adapter` or None. An encoder that was loaded from a file sets `settings` to the arguments that build
    it again, so that the model folder does not need that file.
    """

    width: int
    blocks: nn.ModuleList
    sample_rate: int | None = None  # None for any rate
    settings: dict[str, Any] | None = None

    def grid(self, samples: int) -> TokenGrid:
        raise NotImplementedError

    def features(self, wav: Tensor) -> Tensor:
        """[batch, samples] -> [batch, time, bands], with no trainable weights."""
        raise NotImplementedError

    def embed(self, features: Tensor) -> Tensor:
        """[batch, time, bands] -> [batch, tokens, width], the first block's input."""
        raise NotImplementedError

    def context(self, tokens: int) -> Any:
        """Whatever all blocks share in one pass."""
        return None

    def finish(self, tokens: Tensor) -> Tensor:
        """Applied to a block's output before late fusion takes it."""
        return tokens

    def forward(self, wav: Tensor) -> Tensor:
        tokens = self.embed(self.features(wav))
        context = self.context(tokens.shape[1])
        for block in self.blocks:
            tokens = block(tokens, context, None)
        return self.finish(tokens)
