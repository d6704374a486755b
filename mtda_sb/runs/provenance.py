"""What a model was trained on, so that it is never validated or tested on the same audio.

The record names recordings by their hashes. It lies in the run's folder, never in a model folder that may be shared.
"""

import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mtda_sb.data.corpus import Corpus, has_fingerprint, read_corpus
from mtda_sb.data.recordings import Source
from mtda_sb.data.splits import Identity, identities, shared_recordings
from mtda_sb.inference.ready_made import is_ready_made
from mtda_sb.runs.folder import RESULTS_FILE, RUN_FILE, read_record
from mtda_sb.utils.errors import UserError, first_few
from mtda_sb.utils.files import new_file, read_json

logger = logging.getLogger(__name__)
TRAINED_ON_FILE = "trained_on.npz"


def record_training_audio(run: Path, recordings: Sequence[Identity]) -> None:
    unique = sorted(set(recordings))
    with new_file(run / TRAINED_ON_FILE) as partial, partial.open("wb") as file:
        np.savez_compressed(
            file,
            keys=np.array(["\n".join(each.keys) for each in unique]),
            seconds=np.array([each.seconds for each in unique]),
            spans=np.array([(each.start, each.end) for each in unique]),
            sketches=np.array([np.frombuffer(each.sketch, np.int8) for each in unique]),
        )


def _read(path: Path) -> list[Identity]:
    try:
        with np.load(path) as stored:
            rows = zip(
                stored["keys"].tolist(),
                stored["seconds"].tolist(),
                stored["sketches"],
                stored["spans"].tolist(),
                strict=True,
            )
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise UserError(
            f"{path} is damaged. Delete it, and repeat that run's train command to write it anew."
        ) from None
    return [Identity(tuple(keys.split("\n")), seconds, sketch.tobytes(), *span) for keys, seconds, sketch, span in rows]


def training_audio(model: Path, corpus: Corpus) -> list[Identity] | None:
    """What a run, its model folder or an ensemble has learnt from, or None if nothing says so."""
    model = model.resolve()
    folder = model.parent if model.name == "model" and not (model / RUN_FILE).exists() else model
    if (folder / TRAINED_ON_FILE).exists():
        return _read(folder / TRAINED_ON_FILE)
    if (folder / RUN_FILE).exists():
        return _from_fingerprints(folder, corpus)
    ensemble = read_json(model / RESULTS_FILE).get("ensemble", {}) if (model / RESULTS_FILE).exists() else {}
    runs = [model / run for run in ensemble.get("runs", [])]
    members = [training_audio(run, corpus) if (run / RUN_FILE).exists() else None for run in runs]
    if not members or None in members:
        return None
    return [identity for member in members for identity in member or ()]


def _from_fingerprints(run: Path, corpus: Corpus) -> list[Identity] | None:
    """Without a record, a run's training sources serve as one if they are unchanged, here or where they were."""
    record = read_record(run)
    stored = {name: value for name, value in record["identity"]["corpus"].items() if name.startswith("train/")}

    def unchanged(candidate: Corpus) -> list[Identity] | None:
        sources = {str(source.spec): source for source in candidate.train}
        if all(name in sources and has_fingerprint([sources[name]], value) for name, value in stored.items()):
            return identities(sources[name] for name in stored)
        return None

    try:
        return unchanged(corpus) or unchanged(read_corpus(Path(record["corpus"]), Path(record["data_folder"])))
    except UserError:
        return None


def refuse_leaks(model: Path, learnt: Sequence[Identity], held_out: Sequence[Source]) -> None:
    leaks = [
        f"{len(shared)} recordings of {source.spec} ({first_few(shared)})"
        for source in held_out
        if (shared := shared_recordings(source, learnt))
    ]
    if leaks:
        raise UserError(
            f"{model} was trained on {' and '.join(leaks)}, so scores on them would be too high. Move them to a "
            "training source. If they were held out by default, list other recordings under `valid`."
        )


def inherited_audio(models: Sequence[Path], corpus: Corpus, skip_test: bool) -> list[Identity]:
    """What the models that a run starts or learns from were trained on. None of it may be held out."""
    inherited = []
    for model in (each for each in models if not is_ready_made(each)):  # like any pretrained encoder, it has no record
        learnt = training_audio(model, corpus)
        if learnt is None:
            logger.warning(
                "Nothing says what %s was trained on, so a leak into validation or the test cannot be ruled out. "
                "The folder of its run would say.",
                model,
            )
        else:
            refuse_leaks(model, learnt, corpus.valid + ([] if skip_test else corpus.test))
            inherited += learnt
    return inherited
