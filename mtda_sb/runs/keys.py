"""Which recipe keys the trainer reads, and their checks. Any other key counts only if one of these refers to it."""

from collections.abc import Iterable
from typing import Any

from mtda_sb.config import run_options
from mtda_sb.config.overrides import check_recipe
from mtda_sb.config.plan import Experiment, Plan, Sizes, Timing
from mtda_sb.config.recipe import Recipe
from mtda_sb.config.stages import stages
from mtda_sb.evaluation.tuning import check_family
from mtda_sb.training.brain import MeanTeacherBrain
from mtda_sb.training.settings import StepSettings
from mtda_sb.utils.errors import UserError

DECLARED = (Plan, Timing, StepSettings, Experiment)


def _load_present(recipe: Recipe, keys: Iterable[str]) -> dict[str, Any]:
    return recipe.load(key for key in keys if key in recipe.nodes)


def plan_of(recipe: Recipe) -> Plan:
    return Plan.pick(recipe.load(Plan.names()))


def given_run_options(recipe: Recipe) -> dict[str, Any]:
    return _load_present(recipe, run_options.defaults())


def keys_that_shape_the_weights(recipe: Recipe) -> set[str]:
    """A rerun into the same folder may change any other key. The model is compared apart, as it was built."""
    fixed = [name for settings in DECLARED for name in settings.names() if name not in settings.free_names()]
    return recipe.needed_by([*fixed, *run_options.SHAPE_THE_WEIGHTS])


def _own_keys_of_the_brain(recipe: Recipe) -> Iterable[str]:
    """A user's subclass may read any key that the user has added."""
    brain = recipe["brain"]
    brain = getattr(brain, "func", brain)
    if not (isinstance(brain, type) and issubclass(brain, MeanTeacherBrain)):
        raise UserError("brain must be a subclass of mtda_sb.MeanTeacherBrain, as in '!name:mine.MyBrain'.")
    return () if brain is MeanTeacherBrain else recipe.added


def checked_stages(recipe: Recipe) -> list[Recipe]:
    """The recipe's stages, after everything that can be checked without the data."""
    if "class_count" in recipe.overrides:
        raise UserError("--class_count would have no effect: the classes are read from the training labels.")
    checked = stages(recipe)
    for stage in checked:
        Sizes.pick(_load_present(stage, Sizes.names()))
        Timing.pick(stage.load(Timing.names()))
        check_family(plan_of(stage).decoder)
        options = given_run_options(stage)
        declared = [name for settings in DECLARED for name in settings.names()]
        check_recipe(stage, [*declared, *options, *_own_keys_of_the_brain(stage), "model", "second_stage"])
        run_options.resolve(options)
        StepSettings.pick(stage.load(StepSettings.names()))
    if options.get("test_only") and plan_of(checked[-1]).skip_test:
        raise UserError("test_only and skip_test leave nothing to do. Add --skip_test false.")
    return checked
