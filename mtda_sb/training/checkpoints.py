"""Checkpoints that a kill or a full disk cannot leave half written."""

import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from speechbrain.utils.checkpoints import (
    Checkpoint,
    Checkpointer,
    mark_as_loader,
    mark_as_saver,
    register_checkpoint_hooks,
)
from torch import nn

from mtda_sb.inference.model_folder import load_strictly, read_weights, write_weights
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import new_folder
from mtda_sb.utils.weights import changing_weights, frozen_weights


class AtomicCheckpointer(Checkpointer):
    """Writes each checkpoint under a hidden name, and renames it when it is whole."""

    def save_checkpoint(
        self, meta: Any = None, end_of_epoch: bool = True, name: str | None = None, verbosity: int = logging.DEBUG
    ) -> None:
        final = super()._custom_checkpoint_dirpath(name) if name else self._new_checkpoint_dirpath()
        try:
            with new_folder(final) as self._partial:
                super().save_checkpoint(meta or {}, end_of_epoch, final.name, verbosity)
        except (OSError, RuntimeError) as error:  # torch.save reports a full disk as a RuntimeError
            raise UserError(
                f"Cannot save a checkpoint in {self.checkpoints_dir} ({error}). Earlier checkpoints are intact. "
                "Free some space, and run the same command to continue."
            ) from None

    def _custom_checkpoint_dirpath(self, name: str) -> Path:
        return self._partial


@register_checkpoint_hooks
class ChangingWeights:
    """A model as a recoverable, without its frozen weights."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model

    @mark_as_saver
    def save(self, path: Path) -> None:
        write_weights(Path(path), changing_weights(self.model))

    @mark_as_loader
    def load(self, path: Path, end_of_epoch: bool = True) -> None:
        load_strictly(self.model, frozen_weights(self.model) | read_weights(path), path)


def latest(checkpointer: Checkpointer) -> Checkpoint | None:
    """By the position in the run, not by the clock."""
    return checkpointer.find_checkpoint(importance_key=lambda c: (c.meta["batches"], c.meta["end-of-epoch"]))


def ranking_key(judged: Mapping[str, float]) -> tuple[float, float]:
    """A higher validation objective is better. The lower validation loss breaks a tie."""
    return judged["objective"], -judged["loss"]


def best(checkpointer: Checkpointer) -> Checkpoint | None:
    return checkpointer.find_checkpoint(
        importance_key=lambda c: (ranking_key(c.meta), c.meta["batches"]),
        ckpt_predicate=lambda c: "objective" in c.meta,
    )


def prune(checkpointer: Checkpointer) -> None:
    """Keep the latest and the best. The others lose their name first, so that half of one is never found."""
    keep = {checkpoint.path for checkpoint in (latest(checkpointer), best(checkpointer)) if checkpoint}
    for checkpoint in checkpointer.list_checkpoints():
        if checkpoint.path not in keep:
            shutil.rmtree(hidden := checkpoint.path.with_name(f".{checkpoint.path.name}.old"), ignore_errors=True)
            checkpoint.path.rename(hidden)
    for leftover in checkpointer.checkpoints_dir.glob(".CKPT*"):
        shutil.rmtree(leftover)
