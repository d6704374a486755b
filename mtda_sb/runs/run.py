"""From a recipe to a finished run."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml
from speechbrain.core import Stage
from speechbrain.utils.distributed import (
    ddp_barrier,
    ddp_init_group,
    if_main_process,
    is_distributed_initialized,
    run_on_main,
)

from mtda_sb.config import run_options
from mtda_sb.config.datasets import locate_corpus
from mtda_sb.config.plan import Experiment, Timing
from mtda_sb.config.recipe import Recipe
from mtda_sb.config.run_recipe import RECIPE_FILE
from mtda_sb.config.stages import as_it_runs, stages
from mtda_sb.data.checks import FRAME_CHOICES, load_corpus
from mtda_sb.data.corpus import Corpus, has_fingerprint
from mtda_sb.data.splits import identities
from mtda_sb.data.windows import WindowDataset
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.evaluation.tuning import PRIOR_OCCASIONS, Goal
from mtda_sb.inference.model_files import find_model
from mtda_sb.inference.model_folder import blueprint_of
from mtda_sb.migrations import later_recipe_keys, upgrade_results
from mtda_sb.nnet.model import DualBranchSED
from mtda_sb.runs import trial
from mtda_sb.runs.auto_settings import choose_settings
from mtda_sb.runs.distillation import soft_targets
from mtda_sb.runs.finish import Trained, finish, store_first_model
from mtda_sb.runs.folder import (
    REPORT_FILE,
    claim,
    earlier_results,
    has_begun,
    record_if_begun,
    refuse_foreign_files,
    register,
)
from mtda_sb.runs.identity import as_validated_by, changes, identity_of, keys_to_keep
from mtda_sb.runs.keys import checked_stages, given_run_options, plan_of
from mtda_sb.runs.provenance import TRAINED_ON_FILE, inherited_audio, record_training_audio
from mtda_sb.runs.warm_start import load_teacher, warm_start
from mtda_sb.training import checkpoints
from mtda_sb.training.brain import MeanTeacherBrain
from mtda_sb.utils.allocator import keep_freed_memory
from mtda_sb.utils.energy import ENERGY_FILE, tracking_energy
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import write_text

logger = logging.getLogger(__name__)


class Outcome(NamedTuple):
    folder: Path  # after --debug it is gone
    results: dict[str, Any]  # of the last stage; none after --profile_training


def train(recipe: Recipe) -> Outcome:
    """Train, or continue, every stage of a recipe."""
    last = checked_stages(recipe)[-1]
    options = run_options.resolve(given_run_options(last))
    keep_freed_memory()
    if "RANK" in os.environ and not is_distributed_initialized():
        ddp_init_group(options)
    plan = plan_of(last)
    path, root = run_on_main(locate_corpus, [plan.corpus, plan.dataset, plan.data_folder, plan.sounds_folder])
    frame_seconds = FRAME_CHOICES[-1] if plan.frame_seconds == "auto" else plan.frame_seconds
    corpus = run_on_main(load_corpus, [path, root, frame_seconds, plan.allow_incomplete_test or plan.skip_test])
    plans = list(map(plan_of, stages(recipe)))
    earlier = [*(each.folder for each in plans), *plans[0].earlier_models]
    corpus = run_on_main(as_validated_by, [earlier, corpus])
    if options["debug"]:
        corpus = trial.shortened(corpus, options["debug_batches"])
    with trial.folder_for(plan.folder, options) as folder:
        try:
            placed = recipe if folder == plan.folder else recipe.replaced(output_folder=folder)
            return Outcome(folder, _run_stages(placed, corpus, root))
        except SystemExit as stop:  # this is how SpeechBrain ends a profile
            if stop.code or not options["profile_training"]:
                raise
            logger.info("The profile is in %s. Open it with TensorBoard.", folder)
            return Outcome(folder, {})


def _run_stages(recipe: Recipe, corpus: Corpus, root: Path) -> dict[str, Any]:
    all_stages = stages(recipe)
    folders = [plan_of(stage).folder for stage in all_stages]
    results: dict[str, Any] = {}
    with ExitStack() as stack:
        for folder in reversed(folders) if if_main_process() else ():
            stack.enter_context(claim(folder))
        last_has_begun = run_on_main(has_begun, [folders[-1]])
        run_on_main(refuse_foreign_files, [folders[-1]])
        for stage in all_stages:
            run = Run(stage, corpus, root)
            if len(all_stages) > 1:
                run.recipes[folders[-1]] = as_it_runs(recipe)
            if last_has_begun and stage is not all_stages[-1]:
                results = run.finished_results()
            else:
                results = run.complete(results.get("training_seconds", 0.0))
        ddp_barrier()
    return results


def _stored_settings(record: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    stored = record.get("automatic", {"values": {}, "reason": ""})
    return stored | {"values": {key: own for key, own in stored["values"].items() if given[key] in ("auto", 0, own)}}


def automatic_settings(folder: Path, recipe: Recipe, corpus: Corpus) -> dict[str, Any]:
    """The `values` that follow from the corpus, and their `reason`. A run that has begun keeps its own."""
    given = recipe.load(Timing.names())
    if record := record_if_begun(folder):
        stored = _stored_settings(record, given)
        if "auto" not in (given | stored["values"]).values():
            return stored
    elif (earlier := plan_of(recipe).init_from) and (
        record := record_if_begun(find_model(Path(earlier).expanduser()).parent)
    ):
        stored = _stored_settings(record, given)  # its weights suit the settings that they were trained with
        with suppress(UserError):  # unless a new class lies above its band
            return stored | {"values": stored["values"] | choose_settings(corpus, given | stored["values"])[0]}
    values, reason = choose_settings(corpus, given)
    if reason:
        logger.info(reason)
    return {"values": values, "reason": reason}


def build_model(recipe: Recipe, seed: int) -> DualBranchSED:
    """The first weights depend on the seed alone, whatever else the recipe builds."""
    node = recipe.nodes["model"]
    build = recipe.replaced(model=yaml.MappingNode(node.tag.replace("!new:", "!name:"), node.value))["model"]
    torch.manual_seed(seed)
    try:
        return build()
    except (TypeError, ValueError) as error:
        raise UserError(f"The model cannot be built: {error}.") from None


def build_brain(recipe: Recipe, model: DualBranchSED) -> MeanTeacherBrain:
    """Build the experiment's other objects around the model."""
    hparams = recipe.load(recipe.nodes.keys() - {"second_stage"}, built={"model": model})
    experiment = Experiment.pick(hparams)
    if not isinstance(experiment.modules, dict) or experiment.modules.get("model") is not model:
        raise UserError("modules must hold `model: !ref <model>`. Other modules may stand beside it.")
    return experiment.brain(experiment.modules, experiment.opt_class, hparams, checkpointer=experiment.checkpointer)


class Run:
    """One stage in one folder. Making it builds the model, and checks that the folder is this run's."""

    def __init__(self, recipe: Recipe, corpus: Corpus, root: Path) -> None:
        self.folder, self.corpus = plan_of(recipe).folder, corpus
        self.kept = run_on_main(keys_to_keep, [self.folder, recipe])
        kept_values = {key: later_recipe_keys()[key] for key in self.kept}
        self.automatic = run_on_main(automatic_settings, [self.folder, recipe, corpus])
        self.recipe = recipe.replaced(class_count=len(corpus.classes), **kept_values, **self.automatic["values"])
        self.plan = plan = plan_of(self.recipe)
        self.options = run_options.resolve(given_run_options(self.recipe))
        self.network = build_model(self.recipe, plan.seed)
        self.blueprint = blueprint_of(self.network)
        self.teacher = warm_start(self.network, Path(plan.init_from).expanduser(), corpus) if plan.init_from else None
        self.recipes = {self.folder: self.recipe}  # to be saved, by folder
        run_on_main(self._register, [root])
        self.earlier = run_on_main(earlier_results, [self.folder])

    def _register(self, root: Path) -> None:
        plan, corpus = self.plan, self.corpus
        if self.options["test_only"] and not has_begun(self.folder):
            raise UserError(f"test_only needs a trained run, and {self.folder} holds none. Check --output_folder.")
        inherited = inherited_audio(plan.earlier_models, corpus, plan.skip_test)
        identity = identity_of(self.recipe, plan, self.blueprint, self.network, corpus)
        places = {"corpus": corpus.path, "data_folder": root, "working_folder": Path()}
        record = {"identity": identity, "kept_keys": self.kept, "automatic": self.automatic}
        record |= {key: str(path.resolve()) for key, path in places.items()}
        register(self.folder, record, partial(changes, identity=identity, corpus=corpus))
        if not has_begun(self.folder):
            (self.folder / TRAINED_ON_FILE).unlink(missing_ok=True)
        if not (self.folder / TRAINED_ON_FILE).exists():
            record_training_audio(self.folder, identities(corpus.train) + inherited)

    def finished_results(self) -> dict[str, Any]:
        """Of a first stage that the second has started from, and that therefore stays as it is."""
        if not self.earlier.get("finished"):
            raise UserError(f"{self.folder.parent} holds another run. Choose another --output_folder, or delete it.")
        return self.earlier

    def complete(self, earlier_seconds: float) -> dict[str, Any]:
        """Do what is left to do. A finished run is not touched, so a decoder from `mtda-sb tune` stays."""
        test_only = self.options["test_only"]
        same_decoder = self.earlier.get("decoder_in_recipe") == self.plan.decoder
        as_before = same_decoder and (test_only or self._has_all_steps())
        if as_before and not test_only and self._has_all_outputs():
            logger.info("%s is finished.", self.folder)
            return self.earlier
        family = self.earlier["decoder_family"] if as_before else self.plan.decoder
        brain = self._brain()
        try:
            self._train(brain)
        except Exception:
            if brain.stage == Stage.VALID and not is_distributed_initialized():  # what was learnt so far can be used
                store_first_model(self._trained(brain, family, earlier_seconds))
            raise
        goal = Goal(**self.earlier["goal"]) if as_before and "goal" in self.earlier else None
        return finish(replace(self._trained(brain, family, earlier_seconds), goal=goal))

    def _planned_batches(self, epochs: int) -> int:
        batches = self.recipe["steps_per_epoch"]
        if self.options["debug"]:
            return min(epochs, self.options["debug_epochs"]) * min(batches, self.options["debug_batches"])
        return epochs * batches

    def _has_all_steps(self) -> bool:
        if self.earlier["steps"] == self.options["optimizer_step_limit"]:
            return True
        history, epochs = self.earlier["history"], self.recipe["epoch_counter"].limit
        return bool(history) and history[-1]["step"] == self._planned_batches(epochs)

    def _has_all_outputs(self) -> bool:
        if not self.earlier["finished"] or (self.plan.report and not (self.folder / REPORT_FILE).exists()):
            return False
        if self.plan.skip_test or not self.corpus.test:
            return True
        return "test" in self.earlier and has_fingerprint(self.corpus.test, self.earlier["data"]["fingerprint"]["test"])

    def _brain(self) -> MeanTeacherBrain:
        brain = build_brain(self.recipe, self.network)
        place = brain.checkpointer and brain.checkpointer.checkpoints_dir.resolve().parent
        if not place or (place != self.folder.resolve() and not brain.debug):  # for which SpeechBrain moves it
            raise UserError("The checkpointer needs a folder in the output folder: !ref <output_folder>/checkpoints.")
        latest, batches = (
            checkpoints.latest(brain.checkpointer),
            self._planned_batches(brain.hparams.epoch_counter.limit),
        )
        if latest is None and self.earlier:
            raise UserError(f"{self.folder} has no checkpoint to continue from. Choose another --output_folder.")
        if latest is not None and latest.meta["batches"] > batches and not brain.test_only:
            raise UserError(
                f"{self.folder} has made {latest.meta['batches']} steps, more than the {batches} of this command. "
                "Pass the same --number_of_epochs as before, or choose another --output_folder."
            )
        if self.teacher and brain.teacher is not None:
            load_teacher(brain.teacher, self.teacher, latest)
        return brain

    def _save_recipes(self) -> None:
        own = {key: self.recipe.nodes[key] for key in ("class_count", *self.kept, *self.automatic["values"])}
        for folder, recipe in self.recipes.items():
            saved = recipe.replaced(**own)
            write_text(folder / RECIPE_FILE, saved.text(saved.nodes.keys() - set(run_options.FOR_ONE_COMMAND)))

    def _count_weights(self) -> tuple[int, int]:
        """All, and the trainable ones."""
        weights = list(self.network.parameters())
        return sum(each.numel() for each in weights), sum(each.numel() for each in weights if each.requires_grad)

    def _train(self, brain: MeanTeacherBrain) -> None:
        plan, corpus, epoch_counter = self.plan, self.corpus, brain.hparams.epoch_counter
        if brain.test_only:
            brain.checkpoints.resume(epoch_counter)  # for the run's history
            return
        run_on_main(self._save_recipes)
        weights, trainable = self._count_weights()
        logger.info(f"Training {trainable:,} of {weights:,} weights on %s, in %s.", brain.device, self.folder)
        distilled = None
        if plan.distill_from:
            distilled = soft_targets(Path(plan.distill_from).expanduser(), corpus, brain.device, plan.trust)
        with tracking_energy(self.folder / ENERGY_FILE if plan.track_energy and if_main_process() else None):
            windows = WindowDataset(corpus, self.network, distilled)
            brain.fit(epoch_counter, windows, HeldOut(corpus, "valid", plan.frame_seconds))

    def _trained(self, brain: MeanTeacherBrain, family: str, earlier_seconds: float) -> Trained:
        """Leave the best weights in the network."""
        plan, (weights, trainable) = self.plan, self._count_weights()
        if chosen := brain.checkpoints.load_best():
            logger.info("Validation chose the %s of epoch %d.", chosen["model"], chosen["epoch"])
        facts = {
            "chosen": chosen,
            "automatic": self.automatic,
            "seed": plan.seed,
            "steps": brain.optimizer_step,
            "weights": weights,
            "trainable_weights": trainable,
            "training_seconds": brain.training_seconds + earlier_seconds,
            "device": brain.device,
            "precision": brain.precision,
            "micro_batch_size": brain.micro_batch_size,
            "decoder_in_recipe": plan.decoder,
            "threshold_prior": upgrade_results(self.earlier)["threshold_prior"] if self.earlier else PRIOR_OCCASIONS,
            "history": brain.history,
        }
        return Trained(
            self.folder,
            self.blueprint,
            self.network,
            self.corpus,
            facts,
            brain.device,
            family,
            skip_test=plan.skip_test,
            report=plan.report,
            brain=brain,
        )
