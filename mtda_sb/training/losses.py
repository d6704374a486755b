"""Masked losses. Each is a weighted sum over a part of a batch, divided by the whole batch's weight."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mtda_sb.data.windows import NOT_TAUGHT, Batch
from mtda_sb.nnet.head import Prediction
from mtda_sb.nnet.layers import full_precision
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.signatures import parameters_of

Loss = Callable[[Tensor, Tensor], Tensor]


class Targets(NamedTuple):
    """The teacher's scores."""

    frames: Tensor
    clips: Tensor


def frame_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def clip_cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    """On probabilities. PyTorch's own raises under CUDA's autocast."""
    scores = scores.clamp(1e-7, 1 - 1e-7)
    return -(targets * scores.log() + (1 - targets) * torch.log1p(-scores))


def elementwise(loss: Any, slot: str) -> Loss:
    """A function, module or module class as a function that gives one loss per element, so that masks can apply."""
    if not isinstance(loss, nn.Module) and "reduction" in parameters_of(loss):
        loss = partial(loss, reduction="none")
    if inspect.isclass(getattr(loss, "func", loss)):
        loss = loss()
    if isinstance(loss, nn.Module) and hasattr(loss, "reduction"):
        loss.reduction = "none"  # type: ignore[assignment]

    def checked(scores: Tensor, targets: Tensor) -> Tensor:
        with full_precision(scores):
            errors = loss(scores, targets)
        if errors.shape != targets.shape:
            raise UserError(
                f"{slot} must return one value per element, {list(targets.shape)}, so that it can be masked."
            )
        return errors

    return checked


def loss_weights(batch: Batch) -> dict[str, Tensor]:
    """How much each element counts in each loss. Padding and classes outside a domain count nowhere.

    Where the labels are unknown, only a teacher gives targets.
    """
    annotated = batch.frame_mask[:, :, None] * batch.class_mask[:, None]
    return {
        "frames": annotated * batch.known * batch.timed[:, None, None],
        "clips": batch.tag_weight,
        "frame_consistency": annotated * batch.consistency[:, None, None],
        "distilled": batch.frame_mask[:, :, None] * (batch.distilled != NOT_TAUGHT),  # in every domain
        "clip_consistency": batch.class_mask * batch.consistency[:, None],
    }


def loss_totals(batch: Batch) -> dict[str, Tensor]:
    return {name: weight.sum().clamp_min(1e-6) for name, weight in loss_weights(batch).items()}


class MaskedLosses(NamedTuple):
    frame_loss: Loss = frame_cross_entropy
    clip_loss: Loss = clip_cross_entropy

    def __call__(
        self, student: Prediction, teacher: Targets | None, batch: Batch, totals: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """The shares of `batch` in each loss. Over the parts of a batch, they add up to the batch's own."""
        if student.votes:
            each = [self(vote, teacher, batch, totals) for vote in student.votes]
            return {name: torch.stack([own[name] for own in each]).mean() for name in each[0]}
        errors = {
            "frames": self.frame_loss(student.logits, batch.frames),
            "clips": self.clip_loss(student.clips, batch.tags),
        }
        if batch.distilled.numel():
            errors["distilled"] = frame_cross_entropy(student.logits, batch.distilled)
        if teacher is not None:
            errors["frame_consistency"] = (student.frames - teacher.frames).square()
            errors["clip_consistency"] = (student.clips - teacher.clips).square()
        weights = loss_weights(batch)
        return {name: (error * weights[name]).sum() / totals[name] for name, error in errors.items()}
