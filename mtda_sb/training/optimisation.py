"""One optimiser step: accumulation, clipping, the schedule, and skipping what is not finite."""

import logging
from typing import Any

import torch
from torch import Tensor, nn

from mtda_sb.training.processes import in_any_process
from mtda_sb.utils.errors import UserError

logger = logging.getLogger(__name__)


class PendingStep:
    """The batches since the last optimiser step. If it never comes, they must leave no trace."""

    def __init__(self, statistics: list[Tensor], batches_before: int, average_loss_before: float) -> None:
        self.batches_before, self.average_loss_before = batches_before, average_loss_before
        self._statistics = [(buffer, buffer.clone()) for buffer in statistics]
        self.loss: Tensor | float = 0.0

    def restore_statistics(self) -> None:
        for buffer, before in self._statistics:
            buffer.copy_(before)


class GuardedOptimiser:
    """Unlike `Brain.optimizers_step`, it clips all groups together, and a bad loss never reaches the weights."""

    def __init__(self, optimizer: torch.optim.Optimizer, scaler: Any, max_grad_norm: float, patience: int) -> None:
        self._optimizer, self._scaler, self._max_grad_norm, self._patience = optimizer, scaler, max_grad_norm, patience
        self.failures_in_a_row = 0
        for group in optimizer.param_groups:
            group["peak_lr"] = group["lr"] * group.pop("scale", 1.0)

    def step(self, loss: Tensor, rate: float) -> bool:
        """Move the weights at `rate` times each group's peak rate. Returns False if the step was skipped."""
        optimizer = self._optimizer
        self._scaler.unscale_(optimizer)
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        norm = nn.utils.clip_grad_norm_(weights, self._max_grad_norm)
        bad_loss, bad_gradient = in_any_process(~torch.stack([loss, norm.to(loss)]).isfinite())
        if not (bad_loss or bad_gradient):
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * rate
            self._scaler.step(optimizer)
            self.failures_in_a_row = 0
        self._scaler.update()
        optimizer.zero_grad(set_to_none=True)
        if bad_loss or (bad_gradient and not self._scaler.is_enabled()):  # fp16's scaler overflows on purpose
            self._count_failure()
        return not (bad_loss or bad_gradient)

    def _count_failure(self) -> None:
        self.failures_in_a_row += 1
        logger.warning("A step was skipped: its loss or gradient is not finite.")
        if self.failures_in_a_row > self._patience:
            raise UserError(
                f"The loss was not finite in {self.failures_in_a_row} steps in a row. The checkpoints are "
                "unharmed. Try --precision fp32, or a lower --lr in a new output folder."
            )

    def rate_of(self, module: nn.Module) -> float:
        weight = next(weight for weight in module.parameters() if weight.requires_grad)
        groups = self._optimizer.param_groups
        return next(group["lr"] for group in groups if any(each is weight for each in group["params"]))
