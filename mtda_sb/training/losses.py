"""Masked losses. Each is a weighted sum over a part of a batch, divided by the whole batch's weight."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mtda_sb.data.windows import Batch
from mtda_sb.nnet.head import Prediction


class Targets(NamedTuple):
    """The teacher's scores."""

    frames: Tensor
    clips: Tensor


def loss_weights(batch: Batch) -> dict[str, Tensor]:
    """How much each element counts in each loss. Padding and classes outside a domain count nowhere.

    Where the labels are unknown, only a teacher gives targets.
    """
    heard = batch.frame_mask[:, :, None] * batch.class_mask[:, None]
    return {
        "frames": heard * batch.known * batch.timed[:, None, None],
        "clips": batch.tag_weight,
        "frame_consistency": heard * batch.consistency[:, None, None],
        "distilled": batch.frame_mask[:, :, None].expand_as(heard),  # a distilled model knows every class
        "clip_consistency": batch.class_mask * batch.consistency[:, None],
    }


def loss_totals(batch: Batch) -> dict[str, Tensor]:
    return {name: weight.sum().clamp_min(1e-6) for name, weight in loss_weights(batch).items()}


def losses(student: Prediction, teacher: Targets | None, batch: Batch, totals: dict[str, Tensor]) -> dict[str, Tensor]:
    """The shares of `batch` in each loss. Over the parts of a batch, they add up to the batch's own."""
    if student.votes:
        each = [losses(vote, teacher, batch, totals) for vote in student.votes]
        return {name: torch.stack([own[name] for own in each]).mean() for name in each[0]}
    clips = student.clips.clamp(1e-7, 1 - 1e-7)
    errors = {
        "frames": F.binary_cross_entropy_with_logits(student.logits, batch.frames, reduction="none"),
        "clips": -(batch.tags * clips.log() + (1 - batch.tags) * torch.log1p(-clips)),
    }
    if batch.distilled.numel():
        errors["distilled"] = F.binary_cross_entropy_with_logits(student.logits, batch.distilled, reduction="none")
    if teacher is not None:
        errors["frame_consistency"] = (student.frames - teacher.frames).square()
        errors["clip_consistency"] = (student.clips - teacher.clips).square()
    weights = loss_weights(batch)
    return {name: (error * weights[name]).sum() / totals[name] for name, error in errors.items()}
