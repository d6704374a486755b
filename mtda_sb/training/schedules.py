"""Learning rates over a run, and over the parts of the model."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from torch import nn

from mtda_sb.nnet.model import DualBranchSED


@dataclass
class Schedule:
    """An exponential ramp, a plateau, and a cosine decay to `floor`. Times are shares of the run.

    The decay is the baseline's quarter of a cosine wave, or with `half_wave` the usual half.

    >>> [round(Schedule(0.2, 0.5).rate(t), 3) for t in (0, 0.2, 0.75, 1)]
    [0.007, 1.0, 0.707, 0.0]
    """

    warmup: float = 1 / 6
    decay_from: float = 1 / 3
    floor: float = 0.0
    half_wave: bool = False

    def __post_init__(self) -> None:
        if not all(0 <= share <= 1 for share in (self.warmup, self.decay_from, self.floor)):
            raise ValueError("a schedule's warmup, decay_from and floor are shares, from 0 to 1")

    def ramp(self, progress: float) -> float:
        """Scales the consistency loss too."""
        return math.exp(-5 * (1 - progress / self.warmup) ** 2) if progress < self.warmup else 1.0

    def rate(self, progress: float) -> float:
        phase = min(max(progress - self.decay_from, 0) / max(1 - self.decay_from, 1e-9), 1)
        decay = math.cos(phase * math.pi / 2) ** (2 if self.half_wave else 1)
        return self.ramp(progress) * (self.floor + (1 - self.floor) * decay)


def parameter_groups(model: DualBranchSED, rates: dict[str, float | None], layer_decay: float) -> list[dict[str, Any]]:
    """Optimiser groups. `rates` are by the model's attribute; those without one keep the optimiser's own.

    From the encoder's top block downwards, each block's rate is `layer_decay` times that of the one above.
    """
    groups: dict[tuple[float | None, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in model.named_parameters():
        part, *rest = name.split(".")
        scale = 1.0
        if part == "encoder" and model.encoder is not None:
            depth = int(rest[1]) + 1 if rest[0] == "blocks" else 0
            scale = layer_decay ** (len(model.encoder.blocks) - depth)
        if parameter.requires_grad:
            groups[rates.get(part), scale].append(parameter)
    return [
        {"params": parameters, "scale": scale} | ({} if rate is None else {"lr": rate})
        for (rate, scale), parameters in groups.items()
    ]
