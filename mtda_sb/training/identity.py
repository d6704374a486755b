"""What makes a run this run, so that a folder is never continued as another."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml

from mtda_sb.config.plan import FREE_KEYS, Plan
from mtda_sb.config.recipe import Recipe, entries, node_of
from mtda_sb.data.batches import rank_and_size
from mtda_sb.data.corpus import Corpus, fingerprint
from mtda_sb.data.plain_yaml import compose
from mtda_sb.files import sha256
from mtda_sb.inference import blueprint
from mtda_sb.inference.model_folder import (
    WEIGHTS_FILE,
    find_model,
)
from mtda_sb.nnet.weights import frozen_weights, weights_hash
from mtda_sb.training.settings import READ_KEYS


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


def _weights_of(run: str | None) -> str | None:
    return run and sha256(find_model(Path(run).expanduser()) / WEIGHTS_FILE)[:16]


def identity_of(
    recipe: Recipe, plan: Plan, description: partial, network: torch.nn.Module, corpus: Corpus
) -> dict[str, Any]:
    """What a rerun into the same folder must keep. The test sources are not part of it: they shape nothing."""
    keys = recipe.needed_by(set(READ_KEYS) - FREE_KEYS - {"model"})
    return {
        "classes": list(corpus.classes),
        "corpus": {str(source.spec): fingerprint([source]) for source in corpus.train + corpus.valid},
        "aliases": corpus.aliases,
        "model": _plain(compose(blueprint.dump({"model": description}), "") or node_of(None))["model"],
        "setting": {key: _plain(recipe.nodes[key]) for key in sorted(keys)},
        "frozen weights": weights_hash(frozen_weights(network)),
        "starting weights": _weights_of(plan.init_from),
        "distilled model": _weights_of(plan.distill_from),
        "windows on a grid (encoder_cache)": bool(recipe["encoder_cache"]),
        "processes": rank_and_size()[1],
    }
