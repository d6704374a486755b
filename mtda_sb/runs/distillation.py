"""A finished model's frame scores on the training audio, as targets for another."""

import logging
from pathlib import Path

from mtda_sb.data.corpus import Corpus
from mtda_sb.data.windows import SoftTargets
from mtda_sb.inference.model_folder import find_model, load_model
from mtda_sb.inference.pipeline import Pipeline
from mtda_sb.training.processes import score_sources
from mtda_sb.utils.errors import UserError, first_few

logger = logging.getLogger(__name__)


def soft_targets(source: Path, corpus: Corpus, device: str, trust: bool) -> SoftTargets:
    """Raw scores for every class on every training recording, labelled or not. The frame rates may differ."""
    stored = load_model(find_model(source), trust)
    if lacking := [name for name in corpus.classes if name not in stored.decoder.classes]:
        raise UserError(f"{source} cannot teach {first_few(lacking)}: it was not trained on these classes.")
    columns = [stored.decoder.classes.index(name) for name in corpus.classes]
    network = stored.network.to(device)
    logger.info("Scoring the training audio with %s.", source)
    recordings = {f"{own.name}/{each.name}": each.audio for own in corpus.train for each in own.recordings}
    scores = score_sources(Pipeline(lambda wav: network(wav).frames[..., columns], network, device), {"": recordings})
    return {recordings[name]: each.between for name, each in scores[""].items()}
