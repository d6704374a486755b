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

V1 = Path(__file__).parent / "stored/v1"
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
