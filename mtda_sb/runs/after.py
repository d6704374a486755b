"""Choices that are made on finished runs: another decoder, or an ensemble."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mtda_sb.data.checks import load_corpus
from mtda_sb.data.corpus import Corpus, has_fingerprint
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.evaluation.metrics import Scores
from mtda_sb.evaluation.selection import choose
from mtda_sb.evaluation.tuning import PRIOR_OCCASIONS, Goal
from mtda_sb.inference.blueprint import Blueprint
from mtda_sb.inference.model_folder import StoredModel, load_model
from mtda_sb.inference.torch_pipeline import torch_pipeline
from mtda_sb.nnet.ensemble import MEANS, Ensemble
from mtda_sb.runs.finish import Trained, finish
from mtda_sb.runs.folder import REPORT_FILE, RESULTS_FILE, claim, read_run
from mtda_sb.runs.identity import as_validated_by
from mtda_sb.runs.provenance import refuse_leaks, training_audio
from mtda_sb.training.processes import score_sources
from mtda_sb.utils.devices import choose_device
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import new_folder, read_json, require_empty

logger = logging.getLogger(__name__)
RECOMPUTED = ("test", "valid", "decoder", "decoder_family", "data", "versions", "finished", "goal", "short_of_goal")


def _corpus_of(runs: Sequence[Path], stored: StoredModel, options: Mapping[str, Any]) -> Corpus:
    """The first run's corpus, or the one given. Every run must have been validated on the same recordings."""
    records = [read_run(run) for run in runs]
    path = options["corpus"] or Path(records[0]["corpus"])
    root = options["data_folder"] or (None if options["corpus"] else Path(records[0]["data_folder"]))
    path = path / "corpus.yaml" if path.is_dir() else path
    if not path.exists():
        raise UserError(f"The corpus file {path} is not there. Pass its new place with --corpus.")
    corpus = load_corpus(
        path, root, stored.decoder.frame_seconds, options["allow_incomplete_test"] or options["skip_test"]
    )
    corpus = as_validated_by(runs[:1], corpus)
    valid = {str(source.spec): source for source in corpus.valid}
    for run, record in zip(runs, records, strict=True):
        own = {name: value for name, value in record["identity"]["corpus"].items() if name.startswith("valid/")}
        same = own.keys() == valid.keys() and all(has_fingerprint([valid[name]], own[name]) for name in own)
        if record["identity"]["classes"] != list(corpus.classes) or not same:
            raise UserError(f"{run} was trained with other classes or other validation data than {path} has.")
        _check_unseen(run, corpus, options["skip_test"])
    return corpus


def _check_unseen(run: Path, corpus: Corpus, skip_test: bool) -> None:
    test = [] if skip_test else corpus.test
    if (learnt := training_audio(run, corpus)) is not None:
        refuse_leaks(run, learnt, corpus.valid + test)
    elif test and not has_fingerprint(test, read_json(run / RESULTS_FILE)["data"]["fingerprint"]["test"]):
        raise UserError(
            f"{run} has no record of its training audio, and its training and test sources have changed. So it may "
            "have been trained on this test. Pass the corpus as it was with --corpus, or --skip_test."
        )


def _goal(options: Mapping[str, Any]) -> Goal | None:
    goal = Goal(*(options.get(name) for name in Goal._fields))
    return None if goal == Goal() else goal


def tune(run: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """Choose a finished run's decoders and thresholds again, and update its model and results."""
    read_run(run)
    device = choose_device(options["device"])
    with claim(run):
        stored = load_model(run / "model", options["trust"])
        corpus = _corpus_of([run], stored, options)
        facts = {key: value for key, value in read_json(run / RESULTS_FILE).items() if key not in RECOMPUTED}
        trained = Trained(run, stored.blueprint, stored.network, corpus, facts, device, options["decoder"])
        trained = replace(trained, skip_test=options["skip_test"], goal=_goal(options))
        return finish(replace(trained, report=(run / REPORT_FILE).exists()))


def choose_rules(rule: str, members: Sequence[Any], valid: HeldOut, device: str) -> list[str]:
    """Each class's rule of `Ensemble`, judged on validation after the adaptive median filter."""
    classes = valid.corpus.classes
    if rule in MEANS:
        return [rule] * len(classes)
    probe = Ensemble(members, [MEANS[0]] * len(classes)).to(device).eval()
    pipeline = torch_pipeline(lambda wav: probe.every_rule(wav)[0].sigmoid().flatten(2), probe, device)
    side_by_side = score_sources(pipeline, valid.recordings)

    def under_rule(index: int, source: str) -> Scores:
        columns = slice(index * len(classes), (index + 1) * len(classes))
        return {
            name: valid.default_decoder.decode(FrameScores(scores.values[:, columns], scores.edges))
            for name, scores in side_by_side[source].items()
        }

    candidates = {name: partial(under_rule, index) for index, name in enumerate(probe.rule_names)}
    if rule == "best_member":
        candidates = {name: each for name, each in candidates.items() if name not in MEANS}
    chosen = choose(candidates, classes, valid.references, per_class=rule != "per_domain", guard=rule == "auto")
    return [chosen[name] for name in classes]


def ensemble(runs: Sequence[Path], output: Path, rule: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Combine runs into one model folder, which also holds its results.json."""
    require_empty(output)
    device = choose_device(options["device"])
    runs = [run.parent if run.name == "model" else run for run in runs]
    if len({run.resolve() for run in runs}) < 2:
        raise UserError("An ensemble needs at least two different runs.")
    for run in runs:
        read_run(run)
    members = [load_model(run / "model", options["trust"]) for run in runs]
    clocks = [(m.network.sample_rate, m.network.frames, m.network.frame_samples) for m in members]
    for run, clock in zip(runs, clocks, strict=True):
        if clock != clocks[0]:
            raise UserError(
                f"{run} and {runs[0]} differ in sample_rate, window_seconds or frame_seconds. They must agree."
            )
    corpus = _corpus_of(runs, members[0], options)
    networks = [member.network for member in members]
    rules = choose_rules(rule, networks, HeldOut(corpus, "valid", members[0].decoder.frame_seconds), device)
    results = [read_json(run / RESULTS_FILE) for run in runs]
    facts = {
        "ensemble": {
            "members": [run.resolve().name for run in runs],
            "runs": [os.path.relpath(run.resolve(), output.resolve()) for run in runs],
            "rules": dict(zip(corpus.classes, rules, strict=True)),
        },
        "threshold_prior": PRIOR_OCCASIONS,
        **{key: sum(each[key] for each in results) for key in ("weights", "trainable_weights", "training_seconds")},
    }
    plan = Blueprint(Ensemble, members=[member.blueprint for member in members], rules=rules)
    with new_folder(output) as folder:
        trained = Trained(folder, plan, Ensemble(networks, rules), corpus, facts, device, options["decoder"])
        return finish(replace(trained, skip_test=options["skip_test"], goal=_goal(options), is_run=False))
