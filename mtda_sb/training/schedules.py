"""Learning rates over a run, and over the parts of the model."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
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


def parameter_groups(
    model: DualBranchSED,
    rates: Mapping[str, float | None],
    layer_decay: float,
    others: Sequence[nn.Module] = (),
    spare_vectors: bool = False,
) -> list[dict[str, Any]]:
    """Optimiser groups. `rates` are by the model's attribute; the rest, and the `others`, keep the optimiser's own.

    From the encoder's top block downwards, each block's rate is `layer_decay` times that of the one above. With
    `spare_vectors`, biases and gains get no weight decay.
    """
    groups: dict[tuple[float | None, float, bool], list[nn.Parameter]] = defaultdict(list)
    named = [*model.named_parameters(), *(("", weight) for module in others for weight in module.parameters())]
    for name, parameter in named:
        part, *rest = name.split(".")
        scale = 1.0
        if part == "encoder" and model.encoder is not None:
            depth = int(rest[1]) + 1 if rest[0] == "blocks" else 0
            scale = layer_decay ** (len(model.encoder.blocks) - depth)
        if parameter.requires_grad:
            groups[rates.get(part), scale, spare_vectors and parameter.ndim < 2].append(parameter)
    listed = []
    for (rate, scale, spared), parameters in groups.items():
        group: dict[str, Any] = {"params": parameters, "scale": scale}
        if rate is not None:
            group["lr"] = rate
        if spared:
            group["weight_decay"] = 0.0
        listed.append(group)
    return listed
