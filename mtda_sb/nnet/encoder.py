"""What the encoder slot expects."""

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
    """A network that can be run one block at a time.

    Each of `blocks` is called as `block(tokens, context, adapter)` on [batch, tokens, width]; `adapter` is
    an `Adapter` or None. An encoder that was loaded from a file sets `settings` to the arguments that build
    it again, so that the model folder does not need that file.
    """

    width: int  # of the last block's tokens
    widths: list[int] | None = None  # if they differ: of the embedding's tokens, and of each block's
    blocks: nn.ModuleList
    sample_rate: int | None = None  # that its grid assumes; None if it follows the model's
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
        return self.encode(self.features(wav))

    def encode(self, features: Tensor) -> Tensor:
        tokens = self.embed(features)
        context = self.context(tokens.shape[1])
        for block in self.blocks:
            tokens = block(tokens, context, None)
        return self.finish(tokens)
