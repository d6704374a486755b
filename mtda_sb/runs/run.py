"""From a recipe to a finished run."""

import logging
import os
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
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
from mtda_sb.config.run_recipe import RECIPE_FILE
from mtda_sb.config.stages import as_it_runs, stages
from mtda_sb.data.batches import training_batches
from mtda_sb.data.checks import load_corpus
from mtda_sb.data.corpus import Corpus, has_fingerprint
from mtda_sb.data.splits import identities
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.evaluation.tuning import check_family
from mtda_sb.inference.detector import check_device
from mtda_sb.inference.model_folder import build_network
from mtda_sb.migrations import later_recipe_keys
from mtda_sb.runs.distillation import soft_targets
from mtda_sb.runs.finish import Trained, finish, store_first_model
from mtda_sb.runs.folder import REPORT_FILE, claim, earlier_results, has_begun, refuse_foreign_files, register
from mtda_sb.runs.identity import changes, identity_of, keys_to_keep
from mtda_sb.runs.provenance import TRAINED_ON_FILE, inherited_audio, record_training_audio
from mtda_sb.runs.warm_start import load_teacher, warm_start
from mtda_sb.training import checkpoints
from mtda_sb.training.brain import MeanTeacherBrain
from mtda_sb.training.logs import TrainingLog
from mtda_sb.training.settings import BRAIN_KEYS, READ_KEYS, StepSettings
from mtda_sb.utils.allocator import keep_freed_memory
from mtda_sb.utils.energy import ENERGY_FILE, tracking_energy
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import write_text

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
        begun = run_on_main(has_begun, [Path(last.output_folder).expanduser()])
        results: dict[str, Any] = {}
        run_on_main(refuse_foreign_files, [Path(last.output_folder).expanduser()])
        for stage, plan in checked:
            run = Run(stage, plan, corpus, root, device)
            if len(checked) > 1:
                run.recipes[Path(last.output_folder).expanduser()] = as_it_runs(recipe)
            earlier_seconds = results.get("training_seconds", 0.0)
            results = run.settled() if begun and plan is not last else run.complete(earlier_seconds)
    return results


class Run:
    """One stage in one folder. Making it builds the model, and checks that the folder is this run's."""

    def __init__(self, recipe: Recipe, plan: Plan, corpus: Corpus, root: Path, device: str) -> None:
        self.folder = Path(plan.output_folder).expanduser()
        self.kept = run_on_main(keys_to_keep, [self.folder, recipe])
        kept_values = {key: later_recipe_keys()[key] for key in self.kept}
        self.recipe = recipe = recipe.replaced(class_count=len(corpus.classes), **kept_values)
        self.plan, self.corpus, self.device = Plan.of(recipe) if self.kept else plan, corpus, device
        if recipe["precision"] == "fp16" and device == "cpu":
            raise UserError("fp16 needs a GPU. On a CPU, use --precision bf16.")
        model_node = recipe.nodes["model"]
        unbuilt = yaml.MappingNode(model_node.tag.replace("!new:", "!name:"), model_node.value)
        torch.manual_seed(plan.seed)
        self.blueprint, self.network = build_network(recipe.replaced(model=unbuilt)["model"])
        self.teacher = warm_start(self.network, Path(plan.init_from).expanduser(), corpus) if plan.init_from else None
        self.recipes = {self.folder: recipe}  # to be saved, by folder
        run_on_main(self._register, [root])
        self.earlier = run_on_main(earlier_results, [self.folder])

    def _register(self, root: Path) -> None:
        plan, corpus = self.plan, self.corpus
        models = [Path(model).expanduser() for model in (plan.init_from, plan.distill_from) if model]
        inherited = inherited_audio(models, corpus, plan.skip_test)
        identity = identity_of(self.recipe, plan, self.blueprint, self.network, corpus)
        places = {"corpus": corpus.path, "data_folder": root, "working_folder": Path()}
        record = {"identity": identity, "kept_keys": self.kept} | {
            key: str(path.resolve()) for key, path in places.items()
        }
        register(self.folder, record, partial(changes, identity=identity, corpus=corpus))
        if not has_begun(self.folder):
            (self.folder / TRAINED_ON_FILE).unlink(missing_ok=True)
        if not (self.folder / TRAINED_ON_FILE).exists():
            record_training_audio(self.folder, identities(corpus.train) + inherited)

    def settled(self) -> dict[str, Any]:
        """The results of a first stage that the second has started from, and that therefore stays as it is."""
        if not self.earlier.get("finished"):
            raise UserError(f"{self.folder.parent} holds another run. Choose another --output_folder, or delete it.")
        return self.earlier

    def complete(self, earlier_seconds: float) -> dict[str, Any]:
        """Do what is left to do. A finished run is not touched, so a decoder from `mtda-sb tune` stays."""
        plan, earlier = self.plan, self.earlier
        trained = (
            bool(earlier)
            and earlier["history"]
            and earlier["history"][-1]["step"] == plan.number_of_epochs * plan.steps_per_epoch
        )
        as_before = trained and earlier["decoder_in_recipe"] == plan.decoder
        if (
            as_before
            and earlier["finished"]
            and self._tested()
            and (not plan.report or (self.folder / REPORT_FILE).exists())
        ):
            logger.info("%s is finished.", self.folder)
            return earlier
        family = earlier["decoder_family"] if as_before else plan.decoder
        log = TrainingLog(self.folder) if if_main_process() else None
        brain = self._brain(log)
        try:
            self._train(brain, log)
        except Exception:
            if brain.validating and not is_distributed_initialized():  # what was learnt so far can be used
                store_first_model(self._trained(brain, family, earlier_seconds))
            raise
        return finish(self._trained(brain, family, earlier_seconds), plan.skip_test, plan.report, brain.best_scores)

    def _tested(self) -> bool:
        if self.plan.skip_test or not self.corpus.test:
            return True
        return "test" in self.earlier and has_fingerprint(self.corpus.test, self.earlier["data"]["fingerprint"]["test"])

    def _brain(self, log: TrainingLog | None) -> MeanTeacherBrain:
        checkpointer = checkpoints.AtomicCheckpointer(self.folder / "checkpoints")
        latest, steps = checkpoints.latest(checkpointer), self.plan.number_of_epochs * self.plan.steps_per_epoch
        if latest is None and self.earlier:
            raise UserError(f"{self.folder} has no checkpoint to continue from. Choose another --output_folder.")
        if latest is not None and latest.meta["batches"] > steps:
            raise UserError(
                f"{self.folder} has made {latest.meta['batches']} steps, more than the {steps} of this command. "
                "Pass the same --number_of_epochs as before, or choose another --output_folder."
            )
        hparams = self.recipe.load(BRAIN_KEYS)
        options = {key: hparams.pop(key) for key in RUN_OPTIONS} | {"device": self.device}
        if options["ckpt_interval_steps"]:
            options["ckpt_interval_minutes"] = 0
        brain = MeanTeacherBrain(
            {"model": self.network}, hparams.pop("opt_class"), hparams, options, checkpointer, log=log
        )
        if self.teacher and brain.teacher is not None:
            load_teacher(brain.teacher, self.teacher, latest)
        return brain

    def _count_weights(self) -> tuple[int, int]:
        """All, and the trainable ones."""
        weights = list(self.network.parameters())
        return sum(each.numel() for each in weights), sum(each.numel() for each in weights if each.requires_grad)

    def _train(self, brain: MeanTeacherBrain, log: TrainingLog | None) -> None:
        plan, corpus, network = self.plan, self.corpus, self.network
        for folder, recipe in self.recipes.items():
            own = {key: self.recipe.nodes[key] for key in ("class_count", *self.kept)}
            run_on_main(write_text, [folder / RECIPE_FILE, recipe.replaced(**own).text()])
        weights, trainable = self._count_weights()
        logger.info(
            "Training %s of %s weights on %s, in %s.", f"{trainable:,}", f"{weights:,}", self.device, self.folder
        )
        distilled = None
        if plan.distill_from:
            distilled = soft_targets(Path(plan.distill_from).expanduser(), corpus, self.device, plan.trust)
        taught = distilled or brain.settings.consistency_weight or brain.settings.interpolation_share
        used = replace(corpus, train=[source for source in corpus.train if taught or source.kind != "unlabeled"])
        if len(used.train) < len(corpus.train):
            logger.info("Unlabelled audio is not used: only consistency_weight or distill_from gives it targets.")
        drawing = {
            key: getattr(plan, key)
            for key in ("batch_size", "steps_per_epoch", "seed", "num_workers", "rare_class_share")
        }
        drawing |= {"use_unheard": bool(taught), "on_grid": bool(brain.cache)}
        loader = training_batches(used, network, distilled=distilled, **drawing)
        with ExitStack() as stack:
            if log is not None:
                stack.callback(log.close)
                stack.enter_context(tracking_energy(self.folder / ENERGY_FILE if plan.track_energy else None))
            brain.fit(EpochCounter(plan.number_of_epochs), loader, HeldOut(corpus, "valid", plan.frame_seconds))

    def _trained(self, brain: MeanTeacherBrain, family: str, earlier_seconds: float) -> Trained:
        """Leave the best weights in the network."""
        plan, (weights, trainable) = self.plan, self._count_weights()
        if chosen := brain.load_best():
            logger.info("Validation chose the %s of epoch %d.", chosen["model"], chosen["epoch"])
        facts = {
            "chosen": chosen,
            "seed": plan.seed,
            "steps": brain.optimizer_step,
            "weights": weights,
            "trainable_weights": trainable,
            "training_seconds": brain.training_seconds + earlier_seconds,
            "device": self.device,
            "precision": brain.precision,
            "decoder_in_recipe": plan.decoder,
            "history": brain.history,
        }
        return Trained(self.folder, self.blueprint, self.network, self.corpus, facts, self.device, family)
