"""Checkpoints that a kill or a full disk cannot leave half written."""

import logging
import shutil
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from speechbrain.utils.checkpoints import (
    Checkpoint,
    Checkpointer,
    mark_as_loader,
    mark_as_saver,
    register_checkpoint_hooks,
)
from speechbrain.utils.distributed import run_on_main
from torch import nn

from mtda_sb.inference.model_folder import load_strictly, read_weights, write_weights
from mtda_sb.migrations import FORMAT_VERSION, check_version
from mtda_sb.utils.errors import UserError, suggest
from mtda_sb.utils.files import new_folder
from mtda_sb.utils.weights import changing_weights, frozen_weights, weights_hash


class AtomicCheckpointer(Checkpointer):
    """Writes each checkpoint under a hidden name, and renames it when it is whole."""

    def __init__(self, checkpoints_dir: str | Path, *arguments: Any, **keywords: Any) -> None:
        super().__init__(Path(checkpoints_dir).expanduser(), *arguments, **keywords)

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


def ranking_key(validation: Mapping[str, float]) -> tuple[float, float]:
    """A higher validation objective is better. The lower validation loss breaks a tie."""
    return validation["objective"], -validation["loss"]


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


class CheckpointPolicy:
    """What a checkpoint holds, which ones are kept, and which one is loaded. Without a checkpointer it does nothing.

    `models` are the student and the teacher. `modules` are the Brain's, of which "model" is the student.
    """

    def __init__(
        self, checkpointer: Checkpointer | None, models: Mapping[str, nn.Module], modules: nn.ModuleDict
    ) -> None:
        self._checkpointer, self._student = checkpointer, models["student"]
        self._others = {name: ChangingWeights(module) for name, module in modules.items() if name != "model"}
        if checkpointer is not None:
            checkpointer.add_recoverables(
                {name: ChangingWeights(model) for name, model in models.items()} | self._others
            )

    @cached_property
    def _frozen_hash(self) -> str:
        return weights_hash(frozen_weights(self._student))

    def _check_fits(self, checkpoint: Checkpoint) -> None:
        check_version(checkpoint.meta.get("format_version"), checkpoint.path)
        if checkpoint.meta["frozen_weights"] != self._frozen_hash:
            raise UserError(
                f"{checkpoint.path} was trained on other frozen weights. Pass the same pretrained checkpoint "
                "as before, or choose another output folder."
            )

    def resume(self, epoch_counter: Any) -> bool:
        """Load the latest checkpoint, if there is one."""
        if self._checkpointer is None:
            return False
        self._checkpointer.add_recoverable("counter", epoch_counter)
        if (checkpoint := latest(self._checkpointer)) is not None:
            self._check_fits(checkpoint)
            self._checkpointer.load_checkpoint(checkpoint)
        return checkpoint is not None

    def save(self, batches: int, meta: Mapping[str, Any], end_of_epoch: bool) -> None:
        def write(checkpointer: Checkpointer) -> None:
            own = {"format_version": FORMAT_VERSION, "batches": batches, "frozen_weights": self._frozen_hash}
            name = f"step-{batches:08d}" + ("" if end_of_epoch else "-within-epoch")
            checkpointer.save_checkpoint(own | dict(meta), end_of_epoch, name)
            prune(checkpointer)

        if self._checkpointer is not None:
            run_on_main(write, [self._checkpointer])

    def load_best(self, max_key: str | None = None, min_key: str | None = None) -> dict[str, Any]:
        """Put the weights that validation chose, the student's or the teacher's, into the student.

        Without validation, those are the latest student's. Returns what is known about the choice.
        """
        checkpointer = self._checkpointer
        if checkpointer is None or (checkpoint := best(checkpointer) or latest(checkpointer)) is None:
            return {}
        if key := max_key or min_key:
            if key not in checkpoint.meta:
                raise UserError(f"The checkpoints have no {key!r}. {suggest(key, checkpoint.meta)}")
            checkpoint = checkpointer.find_checkpoint(max_key=max_key, min_key=min_key)
        self._check_fits(checkpoint)
        ChangingWeights(self._student).load(checkpoint.paramfiles[checkpoint.meta.get("model", "student")])
        for name, module in self._others.items():
            module.load(checkpoint.paramfiles[name])
        return {key: checkpoint.meta[key] for key in ("model", "epoch", "objective", "loss") if key in checkpoint.meta}
