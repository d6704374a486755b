"""A two-stage system is two runs: the second starts from the first, with the keys under `second_stage`."""

from pathlib import Path

from mtda_sb.config.overrides import override
from mtda_sb.config.recipe import Recipe, entries, mapping_node, node_of
from mtda_sb.config.run_recipe import FIRST_STAGE
from mtda_sb.utils.errors import UserError, suggest


def stages(recipe: Recipe) -> list[Recipe]:
    """The runs to make, in order. With `init_from`, that run stands in for the first stage."""
    recipe.needed_by(["model", "second_stage"])
    changes = entries(recipe.nodes["second_stage"])
    if not changes:
        return [recipe]
    for key in changes.keys() - recipe.nodes.keys():
        raise UserError(f"second_stage has the unknown key {key!r}. {suggest(key, recipe.nodes)}")
    # A reference in second_stage means the first stage's value, so a key can be defined from itself.
    own = {
        key: node_of(recipe.replaced(value=node)["value"]) if node.tag == "!ref" else node
        for key, node in changes.items()
    }
    second = recipe.replaced(**own, second_stage=None)
    for key, value in recipe.overrides.items():  # the command line overrides both stages
        name = key.partition(".")[0]
        follows_first = name in changes and changes[name].tag == "!ref" and f"<{name}>" in changes[name].value
        if name in changes and not follows_first and f"second_stage.{key}" not in recipe.overrides:
            override(second, key, value)
    if recipe["init_from"]:
        return [second]
    folder = Path(recipe["output_folder"]) / FIRST_STAGE
    first = recipe.replaced(second_stage=None, output_folder=folder, skip_test=True, report=False, decoder="none")
    return [first, second.replaced(init_from=folder)]


def as_it_runs(recipe: Recipe) -> Recipe:
    """A recipe that gives the same stages with no command line."""
    *first, last = stages(recipe)
    if not first:
        return last
    return recipe.replaced(
        second_stage=mapping_node({key: last.nodes[key] for key in entries(recipe.nodes["second_stage"])})
    )
