"""A finished model's frame scores on the training audio, as targets for another."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mtda_sb.data.corpus import Corpus
from mtda_sb.data.windows import NOT_TAUGHT, SoftTargets
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.inference.model_files import find_model
from mtda_sb.inference.model_folder import load_model
from mtda_sb.inference.ready_made import is_ready_made, load_ready_made
from mtda_sb.inference.torch_pipeline import torch_pipeline
from mtda_sb.training.processes import score_sources
from mtda_sb.utils.errors import UserError, first_few

logger = logging.getLogger(__name__)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name.casefold()).strip()


def matching_columns(classes: Sequence[str], taught: Sequence[str]) -> list[int | None]:
    """By the same name; else by that without case and punctuation; else by one name among those between commas.

    >>> matching_columns(["dog", "Dishes", "baby_cry", "owl"], ["Baby cry, infant cry", "Dishes, pots", "Dog"])
    [2, 1, 0, None]
    """
    exact = {name: column for column, name in enumerate(taught)}
    whole, parts = defaultdict(set), defaultdict(set)
    for name, column in exact.items():
        whole[_plain(name)].add(column)
        for part in name.split(","):
            parts[_plain(part)].add(column)
    found = ({exact[name]} if name in exact else whole[_plain(name)] or parts[_plain(name)] for name in classes)
    return [min(columns) if len(columns) == 1 else None for columns in found]


def soft_targets(source: Path, corpus: Corpus, device: str, trust: bool) -> SoftTargets:
    """Raw scores on every training recording, labelled or not. The frame rates may differ.

    A class that the model lacks has `NOT_TAUGHT`.
    """
    stored = load_ready_made(source) if is_ready_made(source) else load_model(find_model(source), trust)
    matches = dict(zip(corpus.classes, matching_columns(corpus.classes, stored.decoder.classes), strict=True))
    lacking = [name for name, column in matches.items() if column is None]
    if len(lacking) == len(matches):
        raise UserError(f"{source} cannot teach {first_few(lacking)}: it was not trained on these classes.")
    if lacking:
        logger.warning(
            "%s has no class like %s. These are learnt from the labels alone.", source, first_few(lacking, 20)
        )
    for name, column in matches.items():
        if column is not None and stored.decoder.classes[column] != name:
            logger.info("%s is taught by %r.", name, stored.decoder.classes[column])
    columns, taught = [column or 0 for column in matches.values()], [name not in lacking for name in matches]
    network = stored.network.to(device)
    logger.info("Scoring the training audio with %s.", source)
    recordings = {f"{own.name}/{each.name}": each.audio for own in corpus.train for each in own.recordings}
    scores = score_sources(
        torch_pipeline(lambda wav: network(wav).frames[..., columns], network, device), {"": recordings}
    )
    return {recordings[name]: partial(_between, each, taught) for name, each in scores[""].items()}


def _between(scores: FrameScores, taught: Sequence[bool], edges: np.ndarray) -> np.ndarray:
    return np.where(taught, scores.between(edges), NOT_TAUGHT)
