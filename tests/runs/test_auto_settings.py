"""Rate, frame and window follow from the corpus, and every time stays in seconds of the recording."""

import json

import numpy as np
import pytest
import soundfile
import torch
from helpers import HEADER, cli, results_of, write, write_audio
from onnxruntime import InferenceSession

from mtda_sb import SoundEventDetector, UserError
from mtda_sb.data.checks import load_corpus
from mtda_sb.runs import run as training
from mtda_sb.runs.auto_settings import choose_settings

AUTO = dict.fromkeys(["sample_rate", "frame_seconds", "window_seconds", "frames_per_step"], "auto")
AUTO |= {"native_sample_rate": 32000, "lowest_sample_rate": 0}
SHORT = ["--encoder_checkpoint", "null", "--steps_per_epoch", 60, "--batch_size", 4, "--num_workers", 0]
SHORT += ["--decoder", "none", "--report", "false", "--noprogressbar", "--device", "cpu"]


def calls(folder, rate, hertz, length, seconds=2.0, files=8):
    """Tones of each frequency in turn, in noise. A class is named by its frequency."""
    generator, rows = np.random.default_rng(0), []
    for file in range(files):
        samples = generator.normal(0, 0.005, round(seconds * rate))
        for index, onset in enumerate(np.arange(length, seconds - 3 * length, 5 * length)):
            onset, pitch = round(onset + generator.uniform(0, length), 4), hertz[index % len(hertz)]
            tone = 0.2 * np.sin(2 * np.pi * pitch * np.arange(round(length * rate)) / rate)
            samples[round(onset * rate) :][: len(tone)] += tone
            rows.append(f"{file}.wav\t{onset}\t{onset + length}\t{pitch} Hz\n")
        write_audio(folder / f"audio/{file}.wav", samples, rate)
    write(folder / "labels.tsv", HEADER + "".join(rows))
    return write(folder / "corpus.yaml", "train: {s: {audio: audio, labels: labels.tsv}}")


@pytest.mark.parametrize(
    ("rate", "hertz", "length", "seconds", "expected"),
    [
        (8000, [200], 1.0, 12, (32000, 0.064, 8.192)),  # low and long
        (8000, [200], 0.03, 2, (32000, 0.004, 1.024)),  # low and short: slowed down, it would sink out of hearing
        (44100, [3000, 5000], 0.06, 4, (128000, 0.008, 2.048)),  # short, in the middle of the band
        (44100, [3000, 12000], 0.4, 4, (32000, 0.064, 3.968)),  # a window is no longer than the recordings
        (192000, [35000, 60000], 0.03, 2, (256000, 0.004, 1.024)),
        (96000, [25000], 0.4, 4, (64000, 0.032, 3.968)),  # high and long
    ],
)
def test_band_and_frame_are_separate_needs(tmp_path, rate, hertz, length, seconds, expected):
    corpus = load_corpus(calls(tmp_path, rate, hertz, length, seconds, files=3), frame_seconds=0.001)
    chosen, reason = choose_settings(corpus, AUTO)
    assert list(chosen.values())[:3] == pytest.approx(expected, abs=0.033) and chosen["frame_seconds"] == expected[1]
    assert f"sample_rate {expected[0]}" in reason and "\n" not in reason
    given, _ = choose_settings(corpus, AUTO | {"frame_seconds": 0.004, "sample_rate": 192000})
    assert given.keys() - {"lowest_sample_rate"} == {"window_seconds", "frames_per_step"}
    assert given["window_seconds"] == 0.512 and given["frames_per_step"] == 1


def test_ultrasound_is_learnt_with_no_setting(tmp_path, capsys, monkeypatch):
    corpus, folder = calls(tmp_path, 192000, [35000, 60000], 0.03), tmp_path / "run"
    command = ["train", "quick", "--corpus", corpus, "--output_folder", folder, *SHORT]
    assert cli(*command) == 0 and "8 times slower" in capsys.readouterr().err
    assert results_of(folder)["valid"]["s"]["intersection_f1"] > 0.9
    assert "sample_rate: 256000" in (folder / "hyperparams.yaml").read_text()

    detector, file = SoundEventDetector.from_hparams(folder), tmp_path / "audio/0.wav"
    events, rows = detector.detect_file(file), (tmp_path / "labels.tsv").read_text().splitlines()
    onsets = [float(row.split("\t")[1]) for row in rows if row.startswith("0.wav")]
    assert events.onset.tolist() == pytest.approx(onsets, abs=0.012)
    live = detector.stream(sample_rate=192000)
    streamed = live.push(soundfile.read(file)[0]) + live.finish()
    assert sorted(event.onset for event in streamed) == pytest.approx(events.onset.tolist())

    for too_slow in (
        lambda: detector.detect_file(write_audio(tmp_path / "cd.wav", rate=44100)),
        lambda: detector.stream(44100),
    ):
        with pytest.raises(UserError, match="44100 Hz, and this model's events begin at"):
            too_slow()

    assert cli("export", folder, "--output", tmp_path / "model.onnx") == 0
    session, wav = InferenceSession(tmp_path / "model.onnx"), detector.load_audio(file)[None, :262144]
    assert json.loads(session.get_modelmeta().custom_metadata_map["frame_seconds"]) == 0.004
    (scores,) = session.run(None, {"waveform": wav.numpy()})
    torch.testing.assert_close(torch.from_numpy(scores), detector.mods.model(wav).frames, atol=1e-3, rtol=0)

    monkeypatch.setattr(training, "choose_settings", None)  # a run that has begun keeps its choice
    assert cli(*command) == 0 and cli("train", folder / "hyperparams.yaml") == 0


def test_a_fixed_rate_stops_below_the_events_and_any_recipe_takes_auto(tmp_path, capsys):
    command = [
        "train",
        "small",
        "--corpus",
        calls(tmp_path, 96000, [30000], 0.1, files=3),
        "--output_folder",
        tmp_path / "run",
    ]
    assert cli(*command) == 1
    remedy = capsys.readouterr().err.partition("30000 Hz at")[2].partition("add ")[2].rstrip(".\n").split()
    assert cli(*command, *remedy, "--debug", "--report", "false") == 0 and "--sample_rate" in remedy


def test_the_users_ultrasound(real_data, tmp_path, capsys):
    words = ["--corpus", real_data / "user_cases/ultrasound/corpus.yaml", "--output_folder", tmp_path]
    assert cli("train", "small", *words) == 1 and "--sample_rate auto" in capsys.readouterr().err
    assert (
        cli("train", "quick", *words, *SHORT, "--encoder_checkpoint", real_data / "pretrained/mn04_as_folded.pt") == 0
    )
    assert results_of(tmp_path)["valid"]["mine"]["intersection_f1"] == 1


@pytest.mark.parametrize("system", ["dbmf_both_ways", "m3a_only"])
def test_the_papers_parts_fit_the_mobilenet(corpus, tmp_path, system):
    words = ["--corpus", corpus, "--output_folder", tmp_path, *SHORT, "--steps_per_epoch", 2, "--skip_test", "--report"]
    assert cli("train", "small", "mobilenet", system, *words) == 0
    model = SoundEventDetector.from_hparams(tmp_path).mods.model
    assert len(model.fusions if "dbmf" in system else model.adapters) == (1 if "dbmf" in system else 3)


def test_a_class_that_is_still_audible_below_the_limit_is_not_refused(tmp_path):
    corpus = calls(tmp_path, 44100, [12000], 0.2, files=3)
    fixed = {"sample_rate": 16000, "frame_seconds": 0.064, "window_seconds": 2, "native_sample_rate": 16000}
    fixed["frames_per_step"] = 1
    with pytest.raises(UserError, match="above this recipe's band"):
        choose_settings(load_corpus(corpus), AUTO | fixed)
    for file in (tmp_path / "audio").iterdir():
        samples = soundfile.read(file)[0]
        sounding = np.convolve(np.abs(samples), np.ones(40) / 40, "same") > 0.05
        write_audio(
            file, samples + 0.007 * sounding * np.sin(2 * np.pi * 3000 * np.arange(len(samples)) / 44100), 44100
        )
    assert choose_settings(load_corpus(corpus), AUTO | fixed) == ({}, "")
