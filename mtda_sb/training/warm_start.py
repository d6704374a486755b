"""Starting a run from the weights of another."""

from pathlib import Path

import torch

from mtda_sb.data.corpus import Corpus
from mtda_sb.errors import UserError, some
from mtda_sb.inference.model_folder import (
    WEIGHTS_FILE,
    find_model,
    load_strictly,
    read_weights,
    stored_classes,
)
from mtda_sb.training import checkpoints


def warm_start(network: torch.nn.Module, run: Path, corpus: Corpus) -> dict[str, torch.Tensor] | None:
    """Start from a finished run's best student, and return its teacher. A bare model folder serves as both."""
    folder = find_model(run)
    if differing := sorted({*stored_classes(folder)} ^ {*corpus.classes}):
        raise UserError(f"{run} was trained on other classes. It differs from this corpus in {some(differing)}.")
    whole = read_weights(folder / WEIGHTS_FILE)
    saved = run / "checkpoints"
    best = checkpoints.best(checkpoints.AtomicCheckpointer(saved)) if saved.is_dir() else None
    own = {
        name: whole | read_weights(best.paramfiles[name])
        for name in ("student", "teacher")
        if best and name in best.paramfiles
    }
    load_strictly(network, own.get("student", whole), folder / WEIGHTS_FILE)
    return own.get("teacher")
