"""What earlier releases stored still opens, and gives what it gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, results_of
from onnxruntime import InferenceSession

from mtda_sb import SoundEventDetector
from mtda_sb.inference.model_folder import load_model
from mtda_sb.labels.records import Event
from mtda_sb.nnet.features import LogMel

V1 = Path(__file__).parent / "v1"
STOPPED = {
    "interrupted": "augmented tiny.yaml --number_of_epochs 2 --steps_per_epoch 20",
    "second_stage": "crnn mtda_plus tiny.yaml --number_of_epochs 1 --steps_per_epoch 20",
}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy to work in."""
    monkeypatch.chdir(shutil.copytree(V1, tmp_path / "v1"))
    return tmp_path / "v1"


def assert_scores_as_stored(model, name, tolerance=1e-5):
    scores = SoundEventDetector.from_hparams(model).score_file(V1 / "probe.flac", decoded=False)
    expected = pd.read_csv(V1 / f"scores/{name}.tsv", sep="\t")
    pd.testing.assert_frame_equal(scores, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("model", [*sorted(V1.glob("models/*")), V1 / "finished"], ids=lambda path: path.name)
def test_a_stored_model_gives_its_scores_and_events(model):
    assert_scores_as_stored(model, model.name)
    events = SoundEventDetector.from_hparams(model).detect_file(V1 / "probe.flac")
    expected = pd.read_csv(V1 / f"scores/{model.name}.events.tsv", sep="\t")
    pd.testing.assert_frame_equal(events, expected, atol=1e-5, rtol=0, check_dtype=False)


def test_a_stored_onnx_file_agrees_with_its_model():
    detector = SoundEventDetector.from_hparams(V1 / "models/exported")
    wav = detector.load_audio(V1 / "probe.flac")[None, : detector.mods.model.window_samples]
    (scores,) = InferenceSession(V1 / "exported.onnx").run(None, {"waveform": wav.numpy()})
    np.testing.assert_allclose(scores, detector.score_batch(wav, decoded=False), atol=1e-4)


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_continues_with_its_command(stored, capsys, name):
    words = [*STOPPED[name].split(), "--corpus", "corpus/corpus.yaml", "--output_folder", name]
    assert cli("train", "small", *words) == 0
    assert "Continuing from step 14" in capsys.readouterr().err
    assert_scores_as_stored(stored / name, name, tolerance=2e-3)


def test_a_finished_run_is_tuned_to_the_same_choices(stored):
    before = results_of(stored / "finished")
    assert cli("tune", "finished", "--corpus", "corpus/corpus.yaml") == 0
    after = results_of(stored / "finished")
    assert after["decoder"] == before["decoder"] and after["history"] == before["history"]
    for metric in ("psds1", "psds2", "mpauc", "event_f1", "intersection_f1", "segment_f1"):
        assert after["test"]["home"][metric] == pytest.approx(before["test"]["home"][metric])
    assert_scores_as_stored(stored / "finished", "finished")


def test_a_stored_corpus_file_reads_the_same(capsys):
    assert cli("check", V1 / "corpus/corpus.yaml", "--json") == 0
    now, then = json.loads(capsys.readouterr().out), results_of(V1 / "finished")["data"]
    assert (now["classes"], now["held_out"], now["domains"]) == (then["classes"], then["held_out"], then["domains"])
    for split in ("train", "valid", "test"):
        for name, facts in then[split].items():
            assert all(now[split][name][key] == facts[key] for key in ("kind", "recordings", "hours", "per_class"))


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_continues_from_its_own_recipe_anywhere(tmp_path, monkeypatch, capsys, name):
    run = shutil.copytree(V1, tmp_path / "moved") / name
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mtda_sb.config.recipe.shipped", lambda folder: tmp_path / "no recipes")
    assert cli("train", run / "hyperparams.yaml") == 0
    assert "Continuing from step 14" in capsys.readouterr().err and not (tmp_path / name).exists()
    assert_scores_as_stored(run, name, tolerance=2e-3)


def test_a_changed_default_changes_no_stored_model(run, monkeypatch):
    before = SoundEventDetector.from_hparams(run).score_file(V1 / "probe.flac")
    monkeypatch.setattr(LogMel.__init__, "__defaults__", (128, 2, "fixed"))
    assert_scores_as_stored(V1 / "finished", "finished")
    pd.testing.assert_frame_equal(SoundEventDetector.from_hparams(run).score_file(V1 / "probe.flac"), before)


@pytest.mark.parametrize("model", [*sorted(V1.glob("models/*")), V1 / "finished/model"], ids=lambda path: path.name)
def test_the_migrations_leave_no_argument_to_a_default(model):
    from mtda_sb.nnet.slots.filling import with_all_arguments

    whole = load_model(model).blueprint
    for blueprint in whole.keywords.get("members", [whole]):
        slots = {name: slot for name, slot in blueprint.keywords.items() if callable(slot)}
        for name, slot in slots.items():
            assert with_all_arguments(slot, name).keywords.keys() == slot.keywords.keys(), name


def test_a_new_field_or_argument_does_not_make_it_another_run(stored, monkeypatch):
    monkeypatch.setattr(Event, "__repr__", lambda event: f"Event{(*event, 'a new field')}")
    words = [*STOPPED["interrupted"].split(), "--corpus", "corpus", "--output_folder", "interrupted"]
    assert cli("train", "small", *words, "--time_shift.share", 0.1) == 1
    assert cli("train", "small", *words, "--time_shift.share", 0.5, "--features.window_hops", 8) == 0  # the defaults


def test_a_run_without_a_record_of_its_audio_is_not_tested_on_it(stored, capsys):
    (stored / "corpus/strong/a.flac").replace(stored / "corpus/test/j.flac")
    assert cli("tune", "finished", "--corpus", "corpus") == 1
    assert "trained on" in capsys.readouterr().err
