"""Training ends with a model and with true figures, whatever fails on the way."""

import errno
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
from helpers import assert_same, cli, last_weights, results_of, train, write

from mtda_sb import SoundEventDetector, UserError
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.diagnosis import diagnose
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.evaluation.metrics import evaluate
from mtda_sb.evaluation.reference import Reference
from mtda_sb.labels.records import Event


@pytest.mark.parametrize("step", ["validate", "decoders", "measure"])
def test_a_failure_in_measuring_leaves_a_model_and_loses_no_training(corpus, tmp_path, monkeypatch, step):
    original = getattr(HeldOut, step)

    def failing(held_out, *arguments):
        return original(held_out, *arguments) if arguments == ("adaptive_median",) else 1 / 0

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(HeldOut, step, failing)
        train(corpus, tmp_path / "run", "--decoder", "median")
    assert SoundEventDetector.from_hparams(tmp_path / "run/model").classes
    assert not results_of(tmp_path / "run")["finished"] and last_weights(tmp_path / "run")
    again, undisturbed = (train(corpus, tmp_path / name, "--decoder", "median") for name in ("run", "other"))
    assert (again["test"], again["history"]) == (undisturbed["test"], undisturbed["history"])


def test_a_tune_that_is_killed_at_any_point_leaves_no_figures_of_another_model(corpus, tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def dying(original):
        def operation(path, target):
            moves.append(target)
            if len(moves) >= fatal:
                raise Killed
            return original(path, target)

        return operation

    train(corpus, tmp_path / "trained", "--skip_test")
    for fatal in (1, 2, 3, 4, 8):
        run, moves = shutil.copytree(tmp_path / "trained", tmp_path / str(fatal)), []
        with monkeypatch.context() as patch, pytest.raises(Killed):
            for name in ("rename", "replace"):
                patch.setattr(Path, name, dying(getattr(Path, name)))
            cli("tune", run, "--decoder", "none", "--skip_test")
        if "valid" in results_of(run):
            kinds = {each["kind"] for each in results_of(run)["decoder"].values()}
            assert kinds == {each["kind"] for each in SoundEventDetector.from_hparams(run).decoder.settings}
        assert cli("tune", run, "--decoder", "none", "--skip_test") == 0 and results_of(run)["finished"]


def test_a_run_that_has_learnt_nothing_says_so(command, run, tmp_path, capsys):
    rates = ["--lr", 0, "--adapter_lr", 0, "--encoder_lr", 0, "--output_bias", -9]
    corpus = shutil.copytree(command[3].parent, tmp_path / "data") / "corpus.yaml"
    write(corpus, "\n".join(line for line in corpus.read_text().splitlines() if "audio: valid/park" not in line))
    assert cli("train", *command, *rates, "--corpus", corpus) == 0
    printed = capsys.readouterr().out
    assert "learnt nothing" in printed and "Likely causes" in printed and "Try it" not in printed
    assert cli("tune", shutil.copytree(run, tmp_path / "good"), "--skip_test", "--decoder", "none") == 0
    assert "Try it" in capsys.readouterr().out


@pytest.mark.parametrize("period", [1, 2])  # with a syllable in every second, there is no mpAUC
@pytest.mark.parametrize(("hears", "says_so"), [(True, False), (False, True)])
def test_dense_song_is_not_judged_by_psds1_alone(period, hears, says_so):
    """Every third syllable is followed by a louder false alarm: at least 600 an hour."""
    values, syllables = np.zeros((1000, 1)), [Event(start, start + 0.3, "a") for start in range(0, 100, period)]
    for first in range(0, 1000, 10 * period):
        values[first : first + 3] = 0.8
        values[first + 5] = 0.9 if first % 3 == 0 else 0
    scores = {"song": FrameScores.regular(values if hears else np.roll(values, 4), 0.1, 100)}
    figures = evaluate(scores, ["a"], Reference.from_events("strong", ["a"], {"song": syllables}, {"song": 100}))
    assert figures["psds1"] < 0.02
    assert (diagnose({"valid": {"birds": figures}}) is not None) == says_so


@pytest.mark.parametrize("damage", ["garbage", "not a folder"])
def test_a_bad_cache_only_costs_time(corpus, tmp_path, monkeypatch, damage):
    write(tmp_path / ("cache/audio.sqlite" if damage == "garbage" else "cache"), "not a database" * 100)
    monkeypatch.setenv("MTDA_SB_CACHE", str(tmp_path / "cache"))
    assert cli("check", corpus) == 0 and train(corpus, tmp_path / "run", "--skip_test")["finished"]


@pytest.mark.parametrize("damage", ["full disk", "changed values", "another file"])
def test_a_bad_encoder_cache_only_costs_time(corpus, tmp_path, monkeypatch, damage):
    def train_with_cache(name):
        words = ["--train_encoder", "false", "--encoder_cache", tmp_path / "cache", "--skip_test"]
        train(corpus, tmp_path / name, *words, files=["baseline"])
        return last_weights(tmp_path / name)

    def full(path, content, write_bytes=Path.write_bytes):
        if ".tokens" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    expected, entries = train_with_cache("first"), list(tmp_path.glob("cache/*.tokens"))
    for entry in entries:
        content = entry.read_bytes()
        damaged = content[:-900] + bytes(800) + content[-100:]
        entry.write_bytes(damaged if damage == "changed values" else safetensors.torch.save(expected))
        if damage == "full disk":
            entry.unlink()
    if damage == "full disk":
        monkeypatch.setattr(Path, "write_bytes", full)
    assert entries
    assert_same(train_with_cache("second"), expected)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"threshold: [\d.]+", "threshold: 29", "between 0 and 1"),
        (r"threshold: [\d.]+", "threshold: .nan", "between 0 and 1"),
        (r"decoder: \{.*\}", "decoder: {kind: median, seconds: 1.0e+9}", "between 0 and 600"),
        (r"hidden: 16", "hidden: 3000", "far more weights"),
        (r"BEATs \{layers: 2", "BEATs {layers: 3000", "far more weights"),
        (r"window_hops: 8", "window_hops: 4000", "too many"),
        (r"meetings: 1", "meetings: " + "[" * 400 + "]" * 400, "nested too deeply"),
        (r"meetings: 1", "meetings: &loop [*loop]", "nested too deeply"),
    ],
    ids=lambda value: value[:24],
)
def test_an_impossible_model_is_refused_before_it_is_built(run, tmp_path, pattern, replacement, message):
    path = shutil.copytree(run / "model", tmp_path / "model") / "hyperparams.yaml"
    write(path, re.sub(pattern, replacement, path.read_text()))
    with pytest.raises(UserError, match=message):
        SoundEventDetector.from_hparams(path.parent)


def test_deeply_nested_files_get_a_message(tmp_path, capsys):
    write(tmp_path / "audio/a.wav", "")
    write(tmp_path / "labels.json", "[" * 100_000)
    assert cli("check", write(tmp_path / "corpus.yaml", "train: {s: {audio: audio, labels: labels.json}}")) == 1
    assert cli("train", "small", write(tmp_path / "deep.yaml", "lr: &loop [*loop]")) == 1
    assert capsys.readouterr().err.count("nested too deeply") == 2
