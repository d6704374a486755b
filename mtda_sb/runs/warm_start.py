"""Starting a run from the weights of another."""

import logging
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import torch
from speechbrain.utils.checkpoints import Checkpoint

from mtda_sb.data.corpus import Corpus
from mtda_sb.inference.model_files import WEIGHTS_FILE, find_model
from mtda_sb.inference.model_folder import load_strictly, read_weights, stored_classes
from mtda_sb.migrations import froze_the_teachers_weights
from mtda_sb.nnet.head import PoolingHead
from mtda_sb.runs.folder import checkpoint_folder
from mtda_sb.training import checkpoints
from mtda_sb.utils.errors import UserError, first_few
from mtda_sb.utils.weights import frozen_weights, weights_hash

logger = logging.getLogger(__name__)


def warm_start(network: torch.nn.Module, run: Path, corpus: Corpus) -> dict[str, torch.Tensor] | None:
    """Start from a finished run's best student, and return its teacher. A bare model folder serves as both."""
    folder = find_model(run)
    earlier = stored_classes(folder)
    added, removed = sorted({*corpus.classes} - {*earlier}), sorted({*earlier} - {*corpus.classes})
    if added or removed:
        logger.info(
            "Since %s, classes added: %s; removed: %s.", run, first_few(added) or "none", first_few(removed) or "none"
        )
    whole = read_weights(folder / WEIGHTS_FILE)
    saved = checkpoint_folder(run)
    best = checkpoints.best(checkpoints.AtomicCheckpointer(saved)) if saved else None
    own = {
        name: whole | read_weights(best.paramfiles[name])
        for name in ("student", "teacher")
        if best and name in best.paramfiles
    }
    own = {
        name: _for_classes(network, weights, earlier, corpus.classes)
        for name, weights in ({"student": whole} | own).items()
    }
    load_strictly(network, own["student"], folder / WEIGHTS_FILE)
    return own.get("teacher")


def _for_classes(
    network: torch.nn.Module, weights: dict[str, torch.Tensor], earlier: Sequence[str], classes: Sequence[str]
) -> dict[str, torch.Tensor]:
    """Each class keeps its rows of the classifiers. A new one has the network's first weights."""
    if list(earlier) == list(classes):
        return weights
    heads = [name for name, module in network.named_modules() if isinstance(module, PoolingHead)]
    if not heads:
        raise UserError("To start from a run with other classes, the head must be a mtda_sb.nnet.head.PoolingHead.")
    fresh, old_row, changed = network.state_dict(), {name: row for row, name in enumerate(earlier)}, {}
    kept = [row for row, name in enumerate(classes) if name in old_row]
    for key in map(".".join, product(heads, ("classify", "attention"), ("weight", "bias"))):
        if key in weights and weights[key].shape == (len(earlier), *fresh[key].shape[1:]):
            changed[key] = fresh[key].clone()
            changed[key][kept] = weights[key][[old_row[classes[row]] for row in kept]]
    return weights | changed


def load_teacher(teacher: torch.nn.Module, weights: dict[str, torch.Tensor], latest: Checkpoint | None) -> None:
    """The teacher shares the student's frozen weights, so it takes only the others. `latest` is the new run's."""
    frozen = {name: weights[name] for name in frozen_weights(teacher)}
    if latest is None or not froze_the_teachers_weights(latest.meta, weights_hash(frozen)):
        weights = weights | frozen_weights(teacher)
    teacher.load_state_dict(weights)
