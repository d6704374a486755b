"""After training: store the model, choose its decoder on validation, measure it, and publish the results."""

import logging
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

from speechbrain.utils.distributed import if_main_process, run_on_main

from mtda_sb.data.audio.reading import read_excerpt
from mtda_sb.data.corpus import Corpus, fingerprint
from mtda_sb.data.corpus_file import SPLITS
from mtda_sb.data.summary import summarise
from mtda_sb.decoding.decoder import Decoder
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.evaluation.metrics import Scores
from mtda_sb.evaluation.score_files import write_score_folder
from mtda_sb.evaluation.tuning import Goal, decode_all, meet_goal, tune_decoder
from mtda_sb.inference.blueprint import Blueprint
from mtda_sb.inference.model_card import model_card
from mtda_sb.inference.model_folder import StoredModel, replacing_model
from mtda_sb.inference.torch_pipeline import torch_pipeline
from mtda_sb.migrations import upgrade_results
from mtda_sb.report.inspection import look_inside
from mtda_sb.runs.folder import REPORT_FILE, RESULTS_FILE, earlier_results
from mtda_sb.training.brain import MeanTeacherBrain
from mtda_sb.training.processes import score_sources
from mtda_sb.utils.files import new_folder, write_json

logger = logging.getLogger(__name__)
SHAREABLE = ("fingerprint", "note", "licence")
PACKAGES = (
    "mtda-sb",
    "torch",
    "torchaudio",
    "speechbrain",
    "sed_scores_eval",
    "numpy",
    "pandas",
    "soundfile",
    "soxr",
    "av",
)


@dataclass(frozen=True)
class Trained:
    """A network that is ready to become a model folder."""

    folder: Path
    blueprint: Blueprint
    network: Any
    corpus: Corpus
    facts: Mapping[str, Any]  # about its training, for results.json
    device: str
    decoder_family: str
    skip_test: bool = False
    report: bool = False
    is_run: bool = True  # otherwise `folder` is itself the model folder, and may be shared
    brain: MeanTeacherBrain | None = None  # that has just trained it
    goal: Goal | None = None  # for the thresholds; by default the best F1

    @property
    def model_folder(self) -> Path:
        return self.folder / "model" if self.is_run else self.folder

    @cached_property
    def data(self) -> dict[str, Any]:
        """What results.json says about the corpus. It reads every label, and is stored up to three times."""
        fingerprints = {split: fingerprint(getattr(self.corpus, split)) for split in SPLITS}
        return summarise(self.corpus) | {"fingerprint": fingerprints}

    def held_out(self, split: str) -> HeldOut:
        return HeldOut(self.corpus, split, self.network.frame_samples / self.network.sample_rate)


class Scored(NamedTuple):
    held_out: HeldOut
    raw: Mapping[str, Scores]  # by source
    measured: dict[str, Any]


def score_held_out(network: Any, held_out: HeldOut, device: str) -> Mapping[str, Scores]:
    network.to(device).eval()
    return score_sources(torch_pipeline(lambda wav: network(wav).frames, network, device), held_out.recordings)


def finish(trained: Trained) -> dict[str, Any]:
    """Write model/, results.json, scores/ and report.html.

    Measuring can fail, so a first model is stored before it. An earlier finished one stays until the very end.
    """
    store_first_model(trained)
    valid = trained.held_out("valid")
    decoder, raw = choose_decoder(trained, valid)
    if trained.goal is not None:
        decoder, unreached = meet_goal(trained.goal, decoder, raw, valid.references)
        trained = replace(trained, facts={**trained.facts, "goal": trained.goal._asdict(), "short_of_goal": unreached})
    _store_unless_finished(trained, decoder)
    scored = {"test": run_test(trained, decoder)} if trained.corpus.test and not trained.skip_test else {}
    scored["valid"] = Scored(valid, raw, valid.measure(raw, decoder))
    results: dict[str, Any] = {split: each.measured for split, each in scored.items()}
    results |= _unmeasured(trained, decoder) | {"finished": True}
    if if_main_process():
        _store(trained, decoder, results, scored)
    if if_main_process() and trained.report:
        _write_report(trained, decoder, results, scored.get("test", scored["valid"]))
    return results


def choose_decoder(trained: Trained, valid: HeldOut) -> tuple[Decoder, Mapping[str, Scores]]:
    """Also returns the raw validation scores that it was chosen on."""
    logger.info("Choosing decoders and thresholds on validation.")
    known = trained.brain.best_scores if trained.brain else None
    raw = known or score_held_out(trained.network, valid, trained.device)
    prior = upgrade_results(trained.facts)["threshold_prior"]
    return tune_decoder(valid.decoders(trained.decoder_family), raw, valid.references, prior), raw


def run_test(trained: Trained, decoder: Decoder) -> Scored:
    logger.info("Testing.")
    test = trained.held_out("test")
    if trained.brain is not None:
        measured = trained.brain.evaluate(test, decoder=decoder)
        if not trained.brain.debug:  # which ends after a few batches, perhaps within the first recording
            return Scored(test, trained.brain.metrics["student"].by_source, measured)
    raw = score_held_out(trained.network, test, trained.device)
    return Scored(test, raw, test.measure(raw, decoder))


def _store_unless_finished(trained: Trained, decoder: Decoder) -> None:
    if trained.is_run and if_main_process() and not earlier_results(trained.folder).get("finished"):
        _store(trained, decoder, _unmeasured(trained, decoder))


def store_first_model(trained: Trained) -> None:
    """Give a run that has no model yet one with the default decoder."""

    def store() -> None:
        if trained.is_run and not trained.model_folder.exists():
            decoder = trained.held_out("valid").default_decoder
            _store(trained, decoder, _unmeasured(trained, decoder))

    run_on_main(store)


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"


def _unmeasured(trained: Trained, decoder: Decoder) -> dict[str, Any]:
    """The results without any score."""
    choices = zip(decoder.classes, decoder.thresholds, decoder.settings, strict=True)
    return {
        **trained.facts,
        "decoder_family": trained.decoder_family,
        "decoder": {name: {"threshold": threshold, **setting} for name, threshold, setting in choices},
        "data": trained.data,
        "versions": {package: _version(package) for package in PACKAGES},
        "finished": False,
    }


def _store(
    trained: Trained, decoder: Decoder, results: Mapping[str, Any], scored: Mapping[str, Scored] | None = None
) -> None:
    """All figures go before the model changes, and come back last. So a kill never leaves those of another model."""
    folder, model = trained.folder, StoredModel(trained.blueprint, trained.network, decoder)
    with replacing_model(trained.model_folder, model, model_card(model, results)):
        if trained.is_run:
            unmeasured = {key: value for key, value in results.items() if key not in ("valid", "test", "decoder")}
            write_json(folder / RESULTS_FILE, unmeasured | {"finished": False})
            (folder / REPORT_FILE).unlink(missing_ok=True)
            for split in ("valid", "test"):
                shutil.rmtree(folder / "scores" / split, ignore_errors=True)
    if not trained.is_run:  # beside a model that may be shared, the results name no recording
        write_json(
            folder / RESULTS_FILE,
            {**results, "data": {key: results["data"][key] for key in SHAREABLE if key in results["data"]}},
        )
        return
    for split, each in (scored or {}).items():
        with new_folder(folder / "scores" / split) as fresh:
            for source, scores in each.raw.items():
                write_score_folder(fresh / source, decode_all(decoder, scores), decoder.classes)
    write_json(folder / RESULTS_FILE, results)


def _write_report(trained: Trained, decoder: Decoder, results: Mapping[str, Any], scored: Scored) -> None:
    from mtda_sb.report.page import write_report
    from mtda_sb.report.plots import adapter_figure, attention_figure

    network = trained.network.eval()
    recordings = next(iter(scored.held_out.sources.values())).recordings
    example = max(recordings, key=lambda recording: len(recording.labels))
    seconds = network.window_samples / network.sample_rate
    first_onset = min((event.onset for event in example.events), default=0)
    start = max(example.start, min(first_onset - seconds / 10, example.end - seconds))
    samples = read_excerpt(example.file, example.facts.layout, network.sample_rate, start, start + seconds)
    outputs, attention = look_inside(network, samples)
    inside = {}
    if outputs:
        figure = adapter_figure(example.file, start, start + seconds, outputs)
        inside[f"M3A in the last block, on {example.name}"] = figure
    if attention:
        inside[f"DBMF's attention, on {example.name}"] = attention_figure(start, start + seconds, attention)
    write_report(trained.folder / REPORT_FILE, results, scored.held_out, scored.raw, decoder, inside)
