"""Sets of named weights: the frozen ones, the changing ones, their hash."""

import hashlib
import re
from collections.abc import Mapping

from torch import Tensor, nn


def frozen_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: value.detach() for name, value in model.named_parameters() if not value.requires_grad}


def changing_weights(model: nn.Module) -> dict[str, Tensor]:
    """Trainable weights and running statistics."""
    frozen = frozen_weights(model)
    return {name: value for name, value in model.state_dict().items() if name not in frozen}


def running_statistics(model: nn.Module) -> list[Tensor]:
    """BatchNorm's means, variances and counts."""
    return [value for name, value in model.named_buffers() if "running_" in name or "num_batches" in name]


def renamed(weights: Mapping[str, Tensor], patterns: Mapping[str, str]) -> dict[str, Tensor]:
    """Another project's weights under our names. `patterns` are regular expressions and their replacements."""
    for pattern, replacement in patterns.items():
        weights = {re.sub(pattern, replacement, name): value for name, value in weights.items()}
    return dict(weights)


def weights_hash(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, value in sorted(weights.items()):
        digest.update(f"{name}{list(value.shape)}".encode())
        digest.update(value.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:32]
