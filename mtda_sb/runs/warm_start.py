"""Starting a run from the weights of another."""

from pathlib import Path

import torch
from speechbrain.utils.checkpoints import Checkpoint

from mtda_sb.data.corpus import Corpus
from mtda_sb.inference.model_folder import (
    WEIGHTS_FILE,
    find_model,
    load_strictly,
    read_weights,
    stored_classes,
)
from mtda_sb.migrations import froze_the_teachers_weights
from mtda_sb.runs.folder import checkpoint_folder
from mtda_sb.training import checkpoints
from mtda_sb.utils.errors import UserError, first_few
from mtda_sb.utils.weights import frozen_weights, weights_hash


def warm_start(network: torch.nn.Module, run: Path, corpus: Corpus) -> dict[str, torch.Tensor] | None:
    """Start from a finished run's best student, and return its teacher. A bare model folder serves as both."""
    folder = find_model(run)
    if differing := sorted({*stored_classes(folder)} ^ {*corpus.classes}):
        raise UserError(f"{run} was trained on other classes. It differs from this corpus in {first_few(differing)}.")
    whole = read_weights(folder / WEIGHTS_FILE)
    saved = checkpoint_folder(run)
    best = checkpoints.best(checkpoints.AtomicCheckpointer(saved)) if saved else None
    own = {
        name: whole | read_weights(best.paramfiles[name])
        for name in ("student", "teacher")
        if best and name in best.paramfiles
    }
    load_strictly(network, own.get("student", whole), folder / WEIGHTS_FILE)
    return own.get("teacher")


def load_teacher(teacher: torch.nn.Module, weights: dict[str, torch.Tensor], latest: Checkpoint | None) -> None:
    """The teacher shares the student's frozen weights, so it takes only the others. `latest` is the new run's."""
    frozen = {name: weights[name] for name in frozen_weights(teacher)}
    if latest is None or not froze_the_teachers_weights(latest.meta, weights_hash(frozen)):
        weights = weights | frozen_weights(teacher)
    teacher.load_state_dict(weights)
