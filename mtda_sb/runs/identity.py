"""What makes a run this run, so that a folder is never continued as another."""

import inspect
import pydoc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml

from mtda_sb import migrations
from mtda_sb.config.plan import Plan
from mtda_sb.config.recipe import Recipe, entries, mapping_node, node_of
from mtda_sb.data.batches import rank_and_size
from mtda_sb.data.corpus import Corpus, fingerprint, has_fingerprint, with_drawn_split
from mtda_sb.inference import blueprint
from mtda_sb.inference.model_files import WEIGHTS_FILE, find_model
from mtda_sb.inference.ready_made import is_ready_made, ready_made_file
from mtda_sb.runs.folder import record_if_begun
from mtda_sb.runs.keys import keys_that_shape_the_weights
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import sha256
from mtda_sb.utils.plain_yaml import compose
from mtda_sb.utils.weights import frozen_weights, weights_hash

NOT_SET = "not set"


def _plain(node: yaml.Node) -> Any:
    """A node as JSON, for comparing two recipes key by key."""
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item) for item in node.value]
    tag = {"class": node.tag.partition(":")[2]} if node.tag.startswith(("!new", "!name")) else {}
    if isinstance(node, yaml.MappingNode) or tag:
        return tag | {key: _plain(value) for key, value in entries(node).items()}
    try:
        return f"{float(node.value):.12g}"
    except ValueError:
        return node.value


def _node(plain: Any) -> yaml.Node:
    if isinstance(plain, list):
        return yaml.SequenceNode("tag:yaml.org,2002:seq", [_node(item) for item in plain])
    if not isinstance(plain, dict):
        return node_of(plain)
    node = mapping_node({key: _node(value) for key, value in plain.items() if key != "class"})
    node.tag = f"!name:{plain['class']}" if "class" in plain else node.tag
    return node


def _plain_value(value: Any) -> Any:
    return _plain(compose(blueprint.dump({"value": value}), "") or node_of(None))["value"]


def _weights_of(run: str | None) -> str | None:
    if not run:
        return None
    return sha256(ready_made_file(run) if is_ready_made(run) else find_model(Path(run).expanduser()) / WEIGHTS_FILE)[
        :16
    ]


def identity_of(
    recipe: Recipe, plan: Plan, description: partial, network: torch.nn.Module, corpus: Corpus
) -> dict[str, Any]:
    """What a rerun into the same folder must keep. The test sources are not part of it: they shape nothing."""
    return {
        "classes": list(corpus.classes),
        "corpus": {str(source.spec): fingerprint([source]) for source in corpus.train + corpus.valid},
        "aliases": corpus.aliases,
        "model": _plain_value(description),
        "setting": {key: _plain(recipe.nodes[key]) for key in sorted(keys_that_shape_the_weights(recipe))},
        "frozen weights": weights_hash(frozen_weights(network)),
        "starting weights": _weights_of(plan.init_from),
        "distilled model": _weights_of(plan.distill_from),
        "windows on a grid (encoder_cache)": bool(recipe["encoder_cache"]),
        "processes": rank_and_size()[1],
    }


def keys_to_keep(folder: Path, recipe: Recipe) -> list[str]:
    """The recipe keys that are younger than the run in a folder. It goes on as it began, unless the user sets one."""
    if (record := record_if_begun(folder)) is None:
        return []
    earlier = migrations.later_recipe_keys()
    younger = [key for key in earlier if key not in record["identity"]["setting"]]
    named = {key.partition(".")[0] for key in recipe.overrides}
    differing = [
        key for key in record.get("kept_keys", []) + younger if _plain(recipe.nodes[key]) != _plain(earlier[key])
    ]
    return [key for key in differing if key not in named and _plain(recipe.nodes[key]) == _shipped_value(key)]


def _shipped_value(key: str) -> Any:
    return _plain(Recipe.read("mtda").nodes[key])


def as_validated_by(runs: Iterable[Path], corpus: Corpus) -> Corpus:
    """With the split of an earlier release, if one of the runs had that. It has heard today's validation audio."""
    name, share = migrations.V1_DRAWN_SPLIT
    earlier = with_drawn_split(corpus, name, share)
    valid = [source for source in earlier.valid if source.name == name]
    for run in runs if earlier is not corpus else ():
        record = record_if_begun(run.parent if run.name == "model" else run)
        if record and has_fingerprint(valid, record["identity"]["corpus"].get(f"valid/{name}", "")):
            return earlier
    return corpus


def changes(record: Mapping[str, Any], identity: Mapping[str, Any], corpus: Corpus) -> list[str]:
    """How `identity` differs from that in a run's record. What only one of two releases knows is no difference."""
    stored = dict(record["identity"])
    model = _node(stored["model"])
    migrations.upgrade_model(model, record["format_version"])
    stored["model"] = _plain(model)

    stored["corpus"] = dict(stored["corpus"])
    for source in corpus.train + corpus.valid:
        name = str(source.spec)
        if name in stored["corpus"] and has_fingerprint([source], stored["corpus"][name]):
            stored["corpus"][name] = identity["corpus"][name]

    settings = {key: _node(value) for key, value in stored["setting"].items()}
    migrations.upgrade_recipe(settings)
    stored["setting"] = {
        key: _plain(settings[key]) if key in settings else own for key, own in identity["setting"].items()
    }
    return [line for key in identity if key in stored for line in _differences(stored[key], identity[key], key)]


def _differences(old: Any, new: Any, name: str) -> Iterator[str]:
    """An argument that one side does not name has its default there."""
    if not (isinstance(old, dict) and isinstance(new, dict)) or old.get("class") != new.get("class"):
        if old != new:
            yield f"{name}: was {_brief(old)}, is now {_brief(new)}"
        return
    is_call = name.startswith(("model", "setting")) and "class" in new
    defaults = _defaults(new["class"]) if is_call and old.keys() != new.keys() else {}
    for key in new | old:
        default = defaults.get(key, NOT_SET)
        yield from _differences(old.get(key, default), new.get(key, default), f"{name} {key}")


def _brief(value: Any) -> Any:
    return value.get("class", value) if isinstance(value, dict) else value


def _defaults(name: str) -> dict[str, Any]:
    defaults = {}
    for key, parameter in inspect.signature(pydoc.locate(name)).parameters.items():  # type: ignore[arg-type]
        with suppress(UserError):  # one that YAML cannot hold
            defaults[key] = _plain_value(parameter.default)
    return defaults
