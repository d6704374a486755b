"""The mean teacher: a moving average of the student that shares its frozen weights."""

import copy

import torch

from mtda_sb.nnet.model import DualBranchSED
from mtda_sb.nnet.weights import running_statistics


def make_teacher(student: DualBranchSED) -> DualBranchSED:
    """A copy of the trainable weights. Its `requires_grad` flags stay as the student's, to mark what it owns."""
    return copy.deepcopy(student, {id(weight): weight for weight in student.parameters() if not weight.requires_grad})


@torch.no_grad()
def update_teacher(teacher: DualBranchSED, student: DualBranchSED, step: int, decay: float, statistics: bool) -> None:
    """Average after `step` optimiser steps. A teacher that never runs takes the BatchNorm `statistics` too."""
    pairs: list[tuple[torch.Tensor, torch.Tensor]] = [
        (old, new) for old, new in zip(teacher.parameters(), student.parameters(), strict=True) if new.requires_grad
    ]
    if statistics:
        buffers = zip(running_statistics(teacher), running_statistics(student), strict=True)
        pairs += [(old, new) for old, new in buffers if old.is_floating_point()]
    average = torch.optim.swa_utils.get_ema_multi_avg_fn(min(1 - 1 / (step + 1), decay))
    average([old for old, _ in pairs], [new for _, new in pairs], step)
