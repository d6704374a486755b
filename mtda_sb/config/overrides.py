"""Command-line overrides. Each one takes effect or is refused; none is ignored."""

import pydoc
import re
from collections.abc import Collection, Sequence

import yaml

from mtda_sb.config import run_options
from mtda_sb.config.recipe import MAP, TEXT, Recipe, entries, find_file, mapping_node, node_of, walk
from mtda_sb.config.run_recipe import PATH_KEY, point_at_its_run
from mtda_sb.utils.errors import UserError, suggest
from mtda_sb.utils.plain_yaml import BOOLEANS, compose
from mtda_sb.utils.signatures import parameters_of

CALLABLE = re.compile(r"!(new|name|apply):(.+)")


def _kind(node: yaml.Node) -> str:
    return node.tag.removeprefix("tag:yaml.org,2002:")


def read_command(words: Sequence[str]) -> Recipe:
    """`FILE... [--key value]...` as a recipe. A true-or-false key needs no value; a dotted key is nested."""
    words, files = list(words), []
    while words and not words[0].startswith("--"):
        files.append(words.pop(0))
    if not files:
        raise UserError("Name a recipe first, such as hparams/demo.yaml.")
    recipe = Recipe.read(*files)
    point_at_its_run(recipe, find_file(files[0]))
    while words:
        word = words.pop(0)
        if not word.startswith("--"):
            raise UserError(
                f"Unexpected {word!r}. Recipe files come first, then --key value. Quote a value with spaces."
            )
        key, equals, value = word[2:].partition("=")
        key = key.replace("-", "_")
        if not equals:
            value = words.pop(0) if words and not words[0].startswith("--") else ""
        override(recipe, key, value)
        recipe.overrides[key] = value
    return recipe


def override(recipe: Recipe, key: str, value: str) -> None:
    first, *rest = key.split(".")
    if first in run_options.ONLY_IN_SCRIPTS:
        raise UserError(f"--{key} cannot be used: {run_options.ONLY_IN_SCRIPTS[first]}.")
    if first not in recipe.nodes:
        if first not in run_options.defaults():
            raise UserError(f"Unknown override --{key}. {suggest(first, [*recipe.nodes, *run_options.defaults()])}")
        recipe.nodes[first] = node_of(run_options.defaults()[first])
    node = recipe.nodes[first]
    if first == "second_stage" and rest and isinstance(node, yaml.MappingNode):
        stage = Recipe(recipe.nodes | entries(node))
        override(stage, ".".join(rest), value)
        recipe.nodes[first] = mapping_node(entries(node) | {rest[0]: stage.nodes[rest[0]]})
    else:
        recipe.nodes[first] = _set(recipe, node, rest, key, value)


def _followed(recipe: Recipe, node: yaml.Node) -> yaml.Node:
    for _ in recipe.nodes:  # references that run in a circle end here
        if node.tag == "!ref" and node.value.strip("<>") in recipe.nodes:
            node = recipe.nodes[node.value.strip("<>")]
    return node


def _set(recipe: Recipe, node: yaml.Node | None, path: Sequence[str], key: str, value: str) -> yaml.Node:
    node = None if node is None else _followed(recipe, node)
    if not path:
        return _parse(node, key, value)
    if node is None or not (isinstance(node, yaml.MappingNode) or (CALLABLE.match(node.tag) and not node.value)):
        raise UserError(f"--{key}: what stands before {path[0]!r} has no settings. Give it a whole new value instead.")
    items = entries(node)
    if node.tag == MAP and path[0] not in items:
        raise UserError(f"Unknown override --{key}. {suggest(path[0], items)}")
    return mapping_node(items | {path[0]: _set(recipe, items.get(path[0]), path[1:], key, value)}, node.tag)


def _parse(old: yaml.Node | None, key: str, value: str) -> yaml.Node:
    """The node for a value, which must be of the kind that it replaces."""
    kind = "null" if old is None else _kind(old)
    if kind == "bool":
        if value.lower() not in ("", *BOOLEANS):
            raise UserError(f"--{key} is true or false, not {value!r}.")
        return node_of(BOOLEANS.get(value.lower(), True))
    if not value:
        raise UserError(f"--{key} needs a value.")
    if value in ("null", "None"):
        return node_of(None)
    if PATH_KEY.fullmatch(key):
        return node_of(value)
    if kind in ("int", "float"):
        try:
            return node_of(int(value) if re.fullmatch(r"[-+]?\d+", value) else float(value))
        except ValueError:
            if value != "auto" and not value.startswith(("!", "[")):
                raise UserError(f"--{key} is a number, not {value!r}.") from None
    if CALLABLE.match(kind) and re.match(r"\w+\.[\w.]+( |$)", value):
        value = f"{kind.partition(':')[0]}:{value}"
    node = compose(value, f"--{key}") or node_of(None)
    if kind.startswith("!name:") and node.tag.startswith("!new:"):  # the model builds a slot, once per place
        node.tag = node.tag.replace("!new:", "!name:", 1)
    if CALLABLE.match(kind) and not node.tag.startswith("!") and _kind(node) != "null":
        raise UserError(
            f"--{key} holds a class. Give another, as in --{key} '!name:package.Class {{size: 8}}', "
            f"or null for none, or change one setting with --{key}.SETTING VALUE."
        )
    return node


def check_recipe(recipe: Recipe, read: Collection[str]) -> None:
    """Refuse keys that reach nothing, classes that do not exist and arguments that they do not take.

    `read` are the keys that the program reads itself.
    """
    used = recipe.needed_by(read)
    for key in {key.partition(".")[0] for key in recipe.overrides} - used:
        raise UserError(f"--{key} would have no effect: nothing in this recipe uses it.")
    for key, where in recipe.added.items():
        if key not in recipe.needed_by(recipe.nodes.keys() - {key}) and key not in read:
            raise UserError(f"{where}: nothing uses the key {key!r}. {suggest(key, recipe.nodes.keys() - {key})}")
    for key in sorted(used):
        for node in walk(recipe.nodes[key]):
            if match := CALLABLE.match(node.tag):
                _check_call(key, match[2], node)
            elif node.tag == TEXT and node.value.startswith(("name:", "new:")):
                raise UserError(f"{key}: write !{node.value}, in single quotes on the command line.")


def _check_call(key: str, name: str, node: yaml.Node) -> None:
    try:
        target = pydoc.locate(name)
    except pydoc.ErrorDuringImport as error:
        raise UserError(f"{key}: importing {name} failed: {error.value}") from None
    if not callable(target):
        home = pydoc.locate(name.rpartition(".")[0]) if "." in name else None
        hint = suggest(name.rpartition(".")[2], [n for n in dir(home) if n[0] != "_"]) if home else "Is it installed?"
        raise UserError(f"{key}: cannot find {name}. {hint}")
    parameters = parameters_of(target) if entries(node) else {}
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        for argument in entries(node).keys() - parameters.keys():
            raise UserError(f"{key}: {name} has no setting {argument!r}. {suggest(argument, parameters)}")
