"""After training: choose the decoder on validation, store the model, and only then run the test."""

import logging
import shutil
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from speechbrain.utils.distributed import if_main_process, run_on_main

from mtda_sb.data.audio import read_audio
from mtda_sb.data.corpus import Corpus, fingerprint
from mtda_sb.data.summary import summarise
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.evaluation.metrics import Scores
from mtda_sb.evaluation.score_files import write_score_folder
from mtda_sb.evaluation.tuning import decode_all, tune_decoder
from mtda_sb.files import new_folder, write_json
from mtda_sb.inference.blueprint import Blueprint
from mtda_sb.inference.inspection import look_inside
from mtda_sb.inference.model_card import model_card
from mtda_sb.inference.model_folder import StoredModel, save_model
from mtda_sb.inference.pipeline import Pipeline
from mtda_sb.training.processes import score_sources
from mtda_sb.training.run_folder import RESULTS_FILE

logger = logging.getLogger(__name__)
PACKAGES = ("mtda-sb", "torch", "torchaudio", "speechbrain", "sed_scores_eval", "numpy", "pandas", "soundfile", "soxr")


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"


def score_held_out(network: Any, held_out: HeldOut, device: str) -> Mapping[str, Scores]:
    network.to(device).eval()
    return score_sources(Pipeline(lambda wav: network(wav).frames, network, device), held_out.recordings)


def finish(
    folder: Path,
    blueprint: Blueprint,
    network: Any,
    corpus: Corpus,
    facts: Mapping[str, Any],
    family: str,
    device: str,
    skip_test: bool,
    report: bool = True,
    model_folder: Path | None = None,
    valid_scores: Mapping[str, Scores] | None = None,
) -> dict[str, Any]:
    """Write model/, results.json, scores/ and report.html. `facts` about the run go into the results.

    `valid_scores` are the network's raw scores on validation, if they are already known.
    """
    model_folder, frame_seconds = model_folder or folder / "model", network.frame_samples / network.sample_rate
    held_out = HeldOut(corpus, "valid", frame_seconds)
    logger.info("Choosing decoders and thresholds on validation.")
    network.to(device).eval()
    raw = valid_scores or score_held_out(network, held_out, device)
    decoder = tune_decoder(held_out.decoders(family), raw, held_out.references)
    stored = StoredModel(blueprint, network, decoder)
    results: dict[str, Any] = {
        "valid": held_out.measure(raw, decoder),
        **facts,
        "decoder_family": family,
        "decoder": {
            name: {"threshold": threshold, **setting}
            for name, threshold, setting in zip(decoder.classes, decoder.thresholds, decoder.settings, strict=True)
        },
        "data": summarise(corpus)
        | {"fingerprint": {s: fingerprint(getattr(corpus, s)) for s in ("train", "valid", "test")}},
        "versions": {package: _version(package) for package in PACKAGES},
        "finished": False,
    }

    def store_the_first() -> None:
        """A failing test must cost neither this model nor an earlier one, which stays until the test has run."""
        if not model_folder.exists():
            save_model(model_folder, stored, model_card(stored, results))
            write_json(folder / RESULTS_FILE, results)

    run_on_main(store_the_first)
    kept = {"valid": raw}
    if corpus.test and not skip_test:
        logger.info("Testing.")
        held_out = HeldOut(corpus, "test", frame_seconds)
        kept["test"] = raw = score_held_out(network, held_out, device)
        results = {"test": held_out.measure(raw, decoder), **results}
    results["finished"] = True
    if if_main_process():
        save_model(model_folder, stored, model_card(stored, results))
        if model_folder != folder:
            shutil.rmtree(folder / "scores" / "test", ignore_errors=True)  # those of an earlier model or decoder
            for split, sources in kept.items():
                with new_folder(folder / "scores" / split) as fresh:
                    for name, scores in sources.items():
                        write_score_folder(fresh / name, decode_all(decoder, scores), decoder.classes)
            (folder / "report.html").unlink(missing_ok=True)
        # Beside a model that may be shared, results.json leaves out the names and paths of recordings.
        shared = results | {"data": {"fingerprint": results["data"]["fingerprint"]}}
        write_json(folder / RESULTS_FILE, shared if model_folder == folder else results)
        if report:
            _write_report(folder / "report.html", results, held_out, raw, stored)
    return results


def _write_report(
    path: Path, results: Mapping[str, Any], held_out: HeldOut, raw: Mapping[str, Scores], stored: StoredModel
) -> None:
    from mtda_sb.evaluation.plots import adapter_figure, attention_figure
    from mtda_sb.evaluation.report import write_report

    network = stored.network
    example = max(next(iter(held_out.sources.values())).recordings, key=lambda recording: len(recording.labels))
    seconds = network.window_samples / network.sample_rate
    start = max(
        0.0, min(min((event.onset for event in example.events), default=0) - seconds / 10, example.duration - seconds)
    )
    outputs, attention = look_inside(network, read_audio(example.path, network.sample_rate, start, start + seconds))
    inside = {}
    if outputs:
        inside[f"M3A in the last block, on {example.name}"] = adapter_figure(
            example.path, start, start + seconds, outputs
        )
    if attention:
        inside[f"DBMF's attention, on {example.name}"] = attention_figure(start, start + seconds, attention)
    write_report(path, results, held_out, raw, stored.decoder, inside)
