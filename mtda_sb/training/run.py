"""From a recipe to a finished run."""

import logging
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import yaml
from speechbrain.utils.distributed import (
    ddp_init_group,
    if_main_process,
    infer_device,
    is_distributed_initialized,
    run_on_main,
)
from speechbrain.utils.epoch_loop import EpochCounter

from mtda_sb.config.datasets import locate_corpus
from mtda_sb.config.overrides import check_recipe
from mtda_sb.config.plan import RUN_OPTIONS, Plan
from mtda_sb.config.recipe import Recipe
from mtda_sb.config.stages import stages
from mtda_sb.data.batches import training_batches
from mtda_sb.data.checks import load_corpus
from mtda_sb.data.corpus import Corpus
from mtda_sb.energy import ENERGY_FILE, tracking_energy
from mtda_sb.errors import UserError
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.evaluation.tuning import check_family
from mtda_sb.files import read_json, write_text
from mtda_sb.inference.detector import check_device
from mtda_sb.inference.model_folder import (
    build_network,
)
from mtda_sb.training import checkpoints
from mtda_sb.training.allocator import keep_freed_memory
from mtda_sb.training.brain import MeanTeacherBrain
from mtda_sb.training.distillation import soft_targets
from mtda_sb.training.finish import finish
from mtda_sb.training.identity import identity_of, recipe_hash
from mtda_sb.training.logs import TrainingLog
from mtda_sb.training.run_folder import RECIPE_FILE, RESULTS_FILE, claim, register
from mtda_sb.training.settings import BRAIN_KEYS, READ_KEYS, StepSettings
from mtda_sb.training.warm_start import warm_start

logger = logging.getLogger(__name__)


def checked_stages(recipe: Recipe) -> list[tuple[Recipe, Plan]]:
    """Everything that can be checked without the data, for every stage."""
    checked = [(stage, Plan.of(stage)) for stage in stages(recipe)]
    for stage, plan in checked:
        if "class_count" in recipe.overrides:
            raise UserError("--class_count would have no effect: the classes are read from the training labels.")
        check_recipe(stage, READ_KEYS)
        check_family(plan.decoder)
        check_device(stage["device"])
        StepSettings.pick(stage.load(BRAIN_KEYS))
    return checked


def train(recipe: Recipe) -> dict[str, Any]:
    """Train, or continue, every stage of a recipe. Returns the last stage's results."""
    checked = checked_stages(recipe)
    keep_freed_memory()
    first, last = checked[0][1], checked[-1][1]
    device = checked[0][0]["device"] or infer_device()
    if "RANK" in os.environ and not is_distributed_initialized():
        ddp_init_group({"distributed_backend": first.distributed_backend or ("nccl" if "cuda" in device else "gloo")})
    path, root = run_on_main(locate_corpus, [first.corpus, first.dataset, first.data_folder, first.sounds_folder])
    corpus = run_on_main(load_corpus, [path, root, first.frame_seconds, first.allow_incomplete_test or last.skip_test])
    with ExitStack() as stack:
        for _, plan in reversed(checked) if if_main_process() else ():
            stack.enter_context(claim(Path(plan.output_folder).expanduser()))
        results: dict[str, Any] = {}
        for stage, plan in checked:
            facts = {"recipe_hash": recipe_hash(recipe), "earlier_seconds": results.get("training_seconds", 0.0)}
            results = _run_stage(stage, plan, corpus, root, device, facts, is_last=plan is last)
    return results


def _run_stage(
    recipe: Recipe, plan: Plan, corpus: Corpus, root: Path, device: str, facts: dict[str, Any], is_last: bool
) -> dict[str, Any]:
    folder = Path(plan.output_folder).expanduser()
    recipe = recipe.replaced(class_count=len(corpus.classes))
    model_node = recipe.nodes["model"]
    unbuilt = yaml.MappingNode(model_node.tag.replace("!new:", "!name:"), model_node.value)
    torch.manual_seed(plan.seed)
    description, network = build_network(recipe.replaced(model=unbuilt)["model"])
    teacher_weights = warm_start(network, Path(plan.init_from).expanduser(), corpus) if plan.init_from else None
    hparams = recipe.load(BRAIN_KEYS)
    options = {key: hparams.pop(key) for key in RUN_OPTIONS} | {"device": device}
    if options["precision"] == "fp16" and device == "cpu":
        raise UserError("fp16 needs a GPU. On a CPU, use --precision bf16.")
    if options["ckpt_interval_steps"]:
        options["ckpt_interval_minutes"] = 0

    places = {"corpus": str(corpus.path.resolve()), "data_folder": str(root.resolve())}
    run_on_main(register, [folder, identity_of(recipe, plan, description, corpus), places])
    run_on_main(write_text, [folder / RECIPE_FILE, recipe.text()])
    log = TrainingLog(folder) if if_main_process() else None
    checkpointer = checkpoints.AtomicCheckpointer(folder / "checkpoints")
    if (folder / "model").exists() and checkpoints.latest(checkpointer) is None:
        raise UserError(f"{folder} holds a model, but no checkpoint to continue from. Choose another --output_folder.")
    brain = MeanTeacherBrain({"model": network}, hparams.pop("opt_class"), hparams, options, checkpointer, log=log)
    if teacher_weights and brain.teacher is not None:
        brain.teacher.load_state_dict(teacher_weights)
    weights = sum(parameter.numel() for parameter in network.parameters())
    trainable = sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad)
    logger.info(
        "Training %s of %s weights on %s, for %d classes, in %s.",
        f"{trainable:,}",
        f"{weights:,}",
        device,
        len(corpus.classes),
        folder,
    )
    distilled = (
        soft_targets(Path(plan.distill_from).expanduser(), corpus, device, plan.trust) if plan.distill_from else None
    )
    loader = training_batches(
        corpus,
        network,
        plan.batch_size,
        plan.steps_per_epoch,
        plan.seed,
        plan.num_workers,
        bool(brain.cache),
        distilled,
    )
    with ExitStack() as stack:
        if log is not None:
            stack.callback(log.close)
            stack.enter_context(tracking_energy(folder / ENERGY_FILE if plan.track_energy else None))
        brain.fit(EpochCounter(plan.number_of_epochs), loader, HeldOut(corpus, "valid", plan.frame_seconds))
    chosen = brain.load_best()
    logger.info("Validation chose the %s of epoch %d.", chosen["model"], chosen["epoch"])
    facts = {
        "chosen": chosen,
        "seed": plan.seed,
        "steps": brain.optimizer_step,
        "weights": weights,
        "trainable_weights": trainable,
        "training_seconds": facts["earlier_seconds"] + brain.training_seconds,
        "device": device,
        "precision": options["precision"],
        "recipe_hash": facts["recipe_hash"],
        "history": brain.history,
    }
    earlier = read_json(folder / RESULTS_FILE) if (folder / RESULTS_FILE).exists() else {}
    if not is_last and earlier.get("finished") and earlier["chosen"] == chosen:
        return earlier
    family = plan.decoder if is_last else "adaptive_median"
    return finish(folder, description, network, corpus, facts, family, device, plan.skip_test, plan.report)
