"""Whole runs: learning, every shipped recipe, stages, tuning, ensembles, studies and submissions."""

import hashlib
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, TINY, assert_same, cli, last_weights, results_of, train, write, write_random_whisper
from safetensors.torch import load_file

from mtda_sb import SoundEventDetector, UserError
from mtda_sb.data.checks import load_corpus
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.nnet.ensemble import Ensemble
from mtda_sb.runs.after import choose_rules
from mtda_sb.runs.study_file import plan_study
from mtda_sb.training.brain import MeanTeacherBrain

RECIPES = sorted([*ROOT.glob("hparams/*.yaml"), *ROOT.glob("hparams/systems/*.yaml")])


def copy_with_shuffled_labels(corpus, folder, split):
    """Each recording gets another one's labels."""
    shutil.copytree(corpus.parent, folder)
    for path in folder.glob(f"{split}/*.tsv"):
        table = pd.read_csv(path, sep="\t")
        names = table.filename.unique()
        table.assign(filename=table.filename.map(dict(zip(names, np.roll(names, 1), strict=True)))).to_csv(
            path, sep="\t", index=False
        )
    return folder / "corpus.yaml"


def test_training_learns_and_does_not_when_the_labels_are_shuffled(run, corpus, tmp_path):
    learnt = results_of(run)["test"]
    assert learnt["home"]["psds1"] > 0.7 and learnt["park"]["mpauc"] > 0.8
    shuffled = copy_with_shuffled_labels(corpus, tmp_path / "data", "train")
    assert (
        train(shuffled, tmp_path / "run", "--steps_per_epoch", 100, "--number_of_epochs", 2)["test"]["home"]["psds1"]
        < 0.3
    )


def test_a_run_writes_what_it_promises(run):
    results = results_of(run)
    keys = {"psds1", "psds1_50_thresholds", "psds2", "mpauc", "event_f1", "intersection_f1", "segment_f1", "per_class"}
    assert keys <= results["test"]["home"].keys() & results["test"]["home"]["raw"].keys()
    assert list(results["test"]["park"]["per_class"]) == ["high", "hum"]
    assert (results["seed"], results["versions"]["torch"], results["test"]["home"]["coverage"]) == (
        1,
        torch.__version__.split("+")[0],
        1,
    )
    assert len(set(results["data"]["fingerprint"].values())) == 3
    assert len(list(run.glob("scores/test/home/*.tsv"))) == 8
    assert sorted(file.name for file in (run / "model").iterdir()) == [
        "README.md",
        "hyperparams.yaml",
        "model.safetensors",
    ]
    judged = [
        (v["objective"], -v["loss"], e["epoch"], name) for e in results["history"] for name, v in e["valid"].items()
    ]
    assert max(judged)[2:] == (results["chosen"]["epoch"], results["chosen"]["model"])
    chosen = run / f"checkpoints/CKPT+step-{100 * max(judged)[2]:08d}/{max(judged)[3]}.ckpt"
    assert_same(load_file(run / "model/model.safetensors"), load_file(chosen))


def test_validation_scores_are_the_chosen_epochs_not_the_last_ones(corpus, tmp_path, monkeypatch):
    judge, objectives = HeldOut.validate, iter([0.1, 0.2, 0.1, 0.9, 0.3, 0.3])  # student and teacher in turn
    monkeypatch.setattr(HeldOut, "validate", lambda *arguments: judge(*arguments) | {"objective": next(objectives)})
    chosen = train(corpus, tmp_path, "--number_of_epochs", 3, "--skip_test")["chosen"]
    assert (chosen["model"], chosen["epoch"]) == ("teacher", 2)
    fresh = SoundEventDetector.from_hparams(tmp_path).score_file(corpus.parent / "valid/home/valid_home_0000.wav")
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "scores/valid/home/valid_home_0000.tsv", sep="\t"), fresh, atol=1e-5
    )


def test_detect_and_evaluate_give_the_reported_scores(run, corpus, tmp_path, capsys):
    for source, classes in (("home", ["low", "<b>x</b>"]), ("park", ["high", "hum"])):
        audio = corpus.parent / "test" / source
        assert (
            cli("detect", run / "model", audio, "--scores", tmp_path / source, "--output", tmp_path / "events.tsv") == 0
        )
        words = ["--labels", f"{audio}.tsv", "--scores", tmp_path / source, "--audio", audio, "--classes", *classes]
        assert cli("evaluate", *words, "--json") == 0
        report, reported = json.loads(capsys.readouterr().out), results_of(run)["test"][source]
        assert [report[key] for key in ("psds1", "psds2", "mpauc")] == pytest.approx(
            [reported[key] for key in ("psds1", "psds2", "mpauc")]
        )


@pytest.mark.parametrize("file", RECIPES, ids=lambda file: file.stem)
def test_every_recipe_trains_exports_and_detects(corpus, tmp_path, file):
    words = [
        "small",
        file,
        TINY,
        "--corpus",
        corpus,
        "--output_folder",
        tmp_path,
        "--steps_per_epoch",
        1,
        "--skip_test",
    ]
    frozen = [] if file.stem in ("small", "demo", "beats_strategy1") else ["--train_encoder", "false"]
    frozen = frozen if file.stem not in ("atst_sed", "beats_strategy2", "mtda_plus") else []
    if file.stem in ("mobilenet", "quick"):
        words += ["--encoder_checkpoint", "null"]
    if file.stem == "beats_strong":
        words += ["--beats_checkpoint", "null"]
    if file.stem in ("whisper", "quick_whisper", "student"):
        words += ["--encoder.source", write_random_whisper(tmp_path / "whisper")]
    assert cli("train", *words, *frozen) == 0
    assert results_of(tmp_path)["steps"] == 1
    detector = SoundEventDetector.from_hparams(tmp_path / "model")
    recording = corpus.parent / "valid/home/valid_home_0000.wav"
    stored = pd.read_csv(tmp_path / "scores/valid/home/valid_home_0000.tsv", sep="\t")
    np.testing.assert_allclose(detector.score_file(recording), stored, atol=1e-5)
    assert detector.detect_file(recording, threshold=0).offset.tolist() == [3.0] * 4


@pytest.mark.parametrize("file", sorted(ROOT.glob("hparams/studies/*.yaml")), ids=lambda file: file.stem)
def test_every_study_names_working_recipes(file, tmp_path):
    planned = plan_study(file, ["demo"], tmp_path, [4, 5]).systems.values()
    assert len({system.folders[0] for system in planned}) == len(planned) > 0
    recipes = [recipe for system in planned for recipe in system.recipes]
    datasets = ["demo", "esc10"] if file.stem == "five_corpora" else ["demo"]  # one of its systems names its own
    expected = {(seed, dataset) for seed in (4, 5) for dataset in datasets}
    assert {(recipe["seed"], recipe["dataset"]) for recipe in recipes} == expected


def test_the_second_stage_starts_from_the_first_and_unfreezes_the_encoder(corpus, tmp_path):
    frozen = write(tmp_path / "frozen.yaml", "train_encoder: false")
    train(corpus, tmp_path / "both", files=[frozen, "beats_strategy2"])
    first = tmp_path / "both/stage1"
    assert not any("encoder." in name for name in last_weights(first))
    before, after = (load_file(folder / "model/model.safetensors") for folder in (first, tmp_path / "both"))
    assert 0 < (after["encoder.patches.weight"] - before["encoder.patches.weight"]).abs().max() < 0.003
    train(corpus, tmp_path / "again", "--init_from", first, files=[frozen, "beats_strategy2"])
    assert not (tmp_path / "again/stage1").exists()
    assert_same(last_weights(tmp_path / "again"), last_weights(tmp_path / "both"))
    longer = train(corpus, tmp_path / "both", "--number_of_epochs", 2, files=[frozen, "beats_strategy2"])
    assert (results_of(first)["steps"], longer["steps"]) == (2, 4)


def test_the_second_stage_takes_student_and_teacher_apart(corpus, tmp_path, monkeypatch):
    train(corpus, tmp_path / "first")
    seen = {}

    def note(brain, *_):
        seen.update(torch.nn.ModuleDict(brain.models).state_dict())
        raise KeyboardInterrupt

    monkeypatch.setattr(MeanTeacherBrain, "fit", note)
    with pytest.raises(KeyboardInterrupt):
        train(corpus, tmp_path / "second", "--init_from", tmp_path / "first", "--seed", 5)
    assert_same(seen, last_weights(tmp_path / "first"))


def test_test_labels_change_no_choice(corpus, tmp_path):
    changed = copy_with_shuffled_labels(corpus, tmp_path / "data", "test")
    labels = changed.parent / "test/home.tsv"
    write(labels, labels.read_text() + "test_home_0000.wav\t0\t1\tunheard of\n")
    outcomes = []
    for name, file in (("a", corpus), ("b", changed)):
        runs = [tmp_path / name / str(seed) for seed in (1, 2)]
        for folder in runs:
            train(
                file,
                folder,
                "--seed",
                folder.name,
                "--steps_per_epoch",
                15,
                "--number_of_epochs",
                2,
                "--decoder",
                "median",
            )
        assert cli("ensemble", *runs, "--output", tmp_path / name / "both") == 0
        folders = [runs[0] / "model", tmp_path / name / "both"]
        outcomes.append(
            [(folder / file).read_bytes() for folder in folders for file in ("hyperparams.yaml", "model.safetensors")]
        )
    assert outcomes[0] == outcomes[1]
    assert results_of(tmp_path / "a/both")["test"] != results_of(tmp_path / "b/both")["test"]


def test_tune_repeats_or_changes_the_choice(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    assert cli("tune", copy) == 0
    assert results_of(copy) == results_of(run)
    assert cli("tune", copy, "--decoder", "boxes", "--skip_test") == 0
    assert {each["kind"] for each in SoundEventDetector.from_hparams(copy).decoder.settings} == {"boxes"}
    assert "test" not in results_of(copy)


def test_reruns_keep_a_tuned_decoder_the_test_scores_and_the_users_files(corpus, tmp_path):
    train(corpus, tmp_path)
    mine = [write(tmp_path / name, "mine") for name in ("model/.git/config", "scores/own/a.tsv", "model/README.md")]
    assert cli("tune", tmp_path, "--decoder", "none") == 0
    tuned = results_of(tmp_path)
    assert train(corpus, tmp_path, "--skip_test") == tuned == results_of(tmp_path) and "test" in tuned
    assert train(corpus, tmp_path, "--report")["decoder"] == tuned["decoder"]
    assert [file.read_text() for file in (*mine[:2], *tmp_path.glob("model/README.*.md"))] == ["mine"] * 3


def test_ensemble_rules(run, corpus, detector, tmp_path, capsys):
    train(corpus, tmp_path / "poor", files=["crnn"])
    members = [SoundEventDetector.from_hparams(tmp_path / "poor").mods.model, detector.mods.model]
    wav = 0.1 * torch.randn(2, members[0].window_samples)
    first, second = (member(wav) for member in members)
    scores = Ensemble(members, ["mean_score", "mean_logit", "member_0", "member_1"])(wav).frames
    expected = [
        (first.frames + second.frames) / 2,
        ((first.logits + second.logits) / 2).sigmoid(),
        first.frames,
        second.frames,
    ]
    torch.testing.assert_close(scores, torch.stack([each[..., column] for column, each in enumerate(expected)], -1))
    valid = HeldOut(load_corpus(corpus), "valid", 0.064)
    assert choose_rules("best_member", members, valid, "cpu") == ["member_1"] * 4
    x, high, hum, low = choose_rules("per_domain", members, valid, "cpu")
    assert x == low != "member_0" and high == hum != "member_0"

    assert cli("ensemble", tmp_path / "poor", run, "--rule", "best_member", "--output", tmp_path / "both") == 0
    recording = corpus.parent / "test/home/test_home_0000.wav"
    combined = SoundEventDetector.from_hparams(tmp_path / "both")
    pd.testing.assert_frame_equal(
        combined.score_file(recording, False), detector.score_file(recording, False), atol=1e-6
    )
    assert cli("detect", tmp_path / "both", recording) == 0
    assert str(corpus.parent) not in (tmp_path / "both/results.json").read_text()
    assert cli("ensemble", tmp_path / "poor", run, "--output", tmp_path / "both") == 1
    train(corpus, tmp_path / "other", "--window_seconds", 1)
    assert cli("ensemble", tmp_path / "other", run, "--output", tmp_path / "mixed") == 1
    assert "window_seconds" in capsys.readouterr().err


def test_a_study_continues_after_an_interruption(corpus, tmp_path, monkeypatch):
    file = write(
        tmp_path / "study.yaml", "seeds: [1, 2]\nsystems:\n  '=CRNN | <i>': crnn\n  Wider: crnn --gru_width 24\n"
    )
    words = ["study", file, "small", TINY, "--corpus", corpus, "--output_folder", tmp_path / "out"]
    started, fit = [], MeanTeacherBrain.fit

    def fit_or_stop(brain, *arguments):
        started.append((brain.student.head.gru.hidden_size, brain.settings.seed))
        if len(started) == 3:
            raise KeyboardInterrupt
        fit(brain, *arguments)

    monkeypatch.setattr(MeanTeacherBrain, "fit", fit_or_stop)
    assert (cli(*words), cli(*words)) == (130, 0)
    assert started == [(16, 1), (16, 2), (24, 1), (24, 1), (24, 2)]
    table = pd.read_csv(tmp_path / "out/table.csv")
    own = [results_of(tmp_path / f"out/wider/seed{seed}") for seed in (1, 2)]
    values = [each["test"]["park"]["mpauc"] for each in own]
    assert (
        table.system.tolist() == ["'=CRNN | <i>", "Wider"] and table.trainable_weights[1] == own[0]["trainable_weights"]
    )
    assert table.loc[1, ["park mpAUC mean", "park mpAUC std"]].tolist() == pytest.approx(
        [np.mean(values), np.std(values, ddof=1)]
    )
    assert "| =CRNN \\| &lt;i&gt; | 2 |" in (tmp_path / "out/table.md").read_text()
    assert cli(*words, "--lr", 0.5) == 1  # finished runs of another recipe are not passed off as these
    assert cli(*words, "--corpus", copy_with_shuffled_labels(corpus, tmp_path / "data", "train")) == 1


DISTILLING = """
seeds: [1, 2]
compare: [Median]
systems:
  One: crnn
  Both: {ensemble: One}
  Student: {train: crnn, distill_from: Both, seeds: [7]}
"""


def test_a_study_combines_its_runs_and_distils_them(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    words = ["study", write(tmp_path / "s.yaml", DISTILLING), "small", TINY, "--corpus", corpus]
    words += ["--output_folder=~"]  # a shell leaves this tilde as it is
    assert cli(*words, "--skip_test") == 0 and "test" not in results_of(tmp_path / "both/ensemble")
    assert cli(*words) == 0
    weights = tmp_path / "both/ensemble/model.safetensors"
    written = weights.stat().st_mtime_ns
    assert cli(*words) == 0 and weights.stat().st_mtime_ns == written
    table = pd.read_csv(tmp_path / "table.csv")
    assert table.seeds.tolist() == [2, 1, 1] and set(table.split) == {"test"}
    assert table.trainable_weights[1] == 2 * table.trainable_weights[0]
    student = results_of(tmp_path / "student/seed7")
    student["test"]["park"]["median"]["mpauc"] = 0.123  # in so short a run, all decoders score alike
    write(tmp_path / "student/seed7/results.json", json.dumps(student))
    assert cli(*words) == 0
    row = pd.read_csv(tmp_path / "table.csv").iloc[2]
    assert row["park mpAUC, median mean"] == 0.123 != row["park mpAUC mean"]
    identity = json.loads((tmp_path / "student/seed7/run.json").read_text())["identity"]
    assert hashlib.sha256(weights.read_bytes()).hexdigest().startswith(identity["distilled model"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ensemble: One", "ensemble: Onee", "no system above"),
        ("[1, 2]", "[1]", "two or more runs"),
        ("train: crnn, ", "", "either `train`"),
        ("Median", "mean", "raw, median, boxes"),
    ],
)
def test_a_faulty_study_stops_before_it_trains(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        plan_study(write(tmp_path / "s.yaml", DISTILLING.replace(old, new)), ["demo"], tmp_path, None)


def test_submit(run, corpus, detector, tmp_path):
    from sed_scores_eval.base_modules.io import read_sed_scores

    train(corpus, tmp_path / "second", "--track_energy", "--skip_test", files=["crnn"])
    third, audio = shutil.copytree(run / "model", tmp_path / "third"), corpus.parent / "test/home"
    assert (
        cli("submit", run, tmp_path / "second", third, "--audio", audio, "--output", tmp_path / "out", "--energy") == 0
    )
    for kind, decoded in (("unprocessed", False), ("postprocessed", True)):
        scores = read_sed_scores(tmp_path / "out/run_3" / kind)
        assert len(scores) == 8
        np.testing.assert_allclose(
            scores["test_home_0001"], detector.score_file(audio / "test_home_0001.wav", decoded), atol=1e-5
        )
    for name in ("energy_train.csv", "energy_test.csv"):
        assert pd.read_csv(tmp_path / "out/run_2" / name).energy_consumed[0] > 0
    cost = json.loads((tmp_path / "out/complexity.json").read_text())
    assert cost["run_1"] == cost["run_3"] and 0 < cost["run_2"]["macs_per_10_s"] < cost["run_1"]["macs_per_10_s"]


def test_multiply_accumulates_of_known_layers():
    from mtda_sb.cli.submission import multiply_accumulates
    from mtda_sb.nnet.cpu.fast import Linear

    network = torch.nn.Sequential(Linear(512, 256), torch.nn.GRU(256, 8))
    assert multiply_accumulates(network, torch.zeros(100, 512)) == 100 * (512 * 256 + 3 * 8 * (256 + 8))
