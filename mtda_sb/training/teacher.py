"""The mean teacher: a moving average of the student that shares its frozen weights."""

import copy

import torch

from mtda_sb.nnet.model import DualBranchSED
from mtda_sb.utils.weights import running_statistics


def make_teacher(student: DualBranchSED) -> DualBranchSED:
    """A copy of the trainable weights. Its `requires_grad` flags stay as the student's, to mark what it owns."""
    teacher = copy.deepcopy(
        student, {id(weight): weight for weight in student.parameters() if not weight.requires_grad}
    )
    for module in teacher.modules():
        if isinstance(module, torch.nn.RNNBase):
            module.flatten_parameters()  # cuDNN wants them in one block, and copying has taken them apart
    return teacher


class MovingAverage:
    """Updates a teacher from its student. A teacher that never runs takes the BatchNorm `statistics` too."""

    def __init__(self, teacher: DualBranchSED, student: DualBranchSED, decay: float, statistics: bool) -> None:
        def averaged(model: DualBranchSED) -> list[torch.Tensor]:
            running = [value for value in running_statistics(model) if statistics and value.is_floating_point()]
            return [*(weight for weight in model.parameters() if weight.requires_grad), *running]

        self._old, self._new, self._decay = averaged(teacher), averaged(student), decay

    def update(self, step: int) -> None:
        """After `step` optimiser steps. Early on, this is the plain mean of all students so far."""
        torch.optim.swa_utils.get_ema_multi_avg_fn(min(1 - 1 / (step + 1), self._decay))(self._old, self._new, step)
