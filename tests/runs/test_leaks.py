"""No model is validated or tested on audio that it has learnt from."""

import shutil

import numpy as np
import pytest
import soundfile
import soxr
from helpers import HEADER, TINY, TRUTH, cli, encode, scene, tone, train, write, write_audio

from mtda_sb.data.corpus import read_corpus


@pytest.fixture
def leaky(corpus, tmp_path):
    """The corpus after a training recording has been moved to the test, under another name and rate."""
    folder = shutil.copytree(corpus.parent, tmp_path / "leaky")
    moved = folder / "train/strong/train_strong_0003.wav"
    write_audio(folder / "test/home/new.flac", soxr.resample(soundfile.read(moved)[0], 16000, 44100), 44100)
    moved.unlink()
    write(folder / "test/home.tsv", (folder / "test/home.tsv").read_text() + "new.flac\t0\t1\tlow\n")
    return folder / "corpus.yaml"


def test_an_earlier_models_training_audio_is_refused_in_the_test(run, corpus, leaky, tmp_path, capsys):
    first, second = shutil.copytree(run, tmp_path / "first"), tmp_path / "second"
    train(corpus, second, "--skip_test")
    assert cli("ensemble", first, second, "--output", tmp_path / "both", "--decoder", "none", "--skip_test") == 0
    new_run = ["train", "small", TINY, "--output_folder", tmp_path / "new"]
    for words in (
        ["tune", first],
        ["ensemble", first, second, "--output", tmp_path / "other"],
        [*new_run, "--init_from", first],
        [*new_run, "--distill_from", first / "model"],
        [*new_run, "--distill_from", tmp_path / "both"],
    ):
        assert cli(*words, "--corpus", leaky) == 1
        assert "was trained on 1 recordings of test/home (new.flac)" in capsys.readouterr().err
    assert cli(*new_run, "--init_from", first, "--corpus", leaky, "--skip_test") == 0
    assert cli("tune", tmp_path / "new") == 1  # it has inherited what the first one learnt
    shared = b"".join(file.read_bytes() for folder in (first / "model", tmp_path / "both") for file in folder.iterdir())
    known = read_corpus(corpus).train[0].recordings[0]
    assert known.name.encode() not in shared and known.facts.digest.encode() not in shared


def test_it_is_refused_in_validation_too(run, corpus, tmp_path, capsys):
    folder = shutil.copytree(corpus.parent, tmp_path / "data")
    shutil.move(folder / "train/strong/train_strong_0003.wav", folder / "valid/home/valid_home_0000.wav")
    words = ["--corpus", folder, "--output_folder", tmp_path / "new", "--skip_test", "--init_from", run]
    assert cli("train", "small", TINY, *words) == 1 and "of valid/home" in capsys.readouterr().err


def corpus_of(folder):
    for split in ("train", "test"):
        rows = "".join(f"{file.name}\t0\t0.5\tx\n" for file in (folder / split).iterdir())
        write(folder / f"{split}.tsv", HEADER + rows)
    text = "train: {s: {audio: train, labels: train.tsv}}\ntest: {s: {audio: test, labels: test.tsv}}"
    return read_corpus(write(folder / "corpus.yaml", text))


def test_copies_are_removed_and_recordings_that_are_only_alike_stay(tmp_path):
    def noise(seed):
        return np.random.default_rng(seed).normal(0, 0.008, 8 * 16000)

    original = scene(TRUTH, 8)
    write_audio(tmp_path / "test/0.wav", original)
    write_audio(tmp_path / "test/hum.wav", 0.3 * tone(60, 8) + noise(1))
    write_audio(tmp_path / "train/resampled.flac", 0.3 * soxr.resample(original, 16000, 8000), 8000)
    write_audio(tmp_path / "train/lossy.mp3", soxr.resample(original, 16000, 44100), 44100)
    write_audio(tmp_path / "train/vorbis.ogg", original)
    encode(tmp_path / "train/phone.m4a", original, 16000, bit_rate=48000)
    write_audio(tmp_path / "train/0.wav", original - scene([], 8) + noise(2))  # the same sounds at the same times
    write_audio(tmp_path / "train/same_background.wav", scene([(3, 4, "high")], 8))
    write_audio(tmp_path / "train/same_hum.wav", 0.3 * tone(60, 8) + noise(3))
    removed = corpus_of(tmp_path).removed["test"]
    assert removed == {"train/s": ["lossy.mp3", "phone.m4a", "resampled.flac", "vorbis.ogg"]}


def test_among_real_sounds_only_the_copies_are_found(real_data, tmp_path):
    files = sorted(real_data.glob("esc10/*/*.ogg"))
    for file in files:
        link = tmp_path / ("test" if file.name[0] == "5" else "train") / file.name
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(file)
    originals = [file for file in files if file.name[0] == "5"][::4]
    for file in originals:
        samples, rate = soundfile.read(file)
        write_audio(tmp_path / f"train/copy-{file.stem}.mp3", 0.7 * soxr.resample(samples, rate, 16000))
    removed = corpus_of(tmp_path).removed["test"]["train/s"]
    assert all(name.startswith("copy") for name in removed) and len(removed) >= 0.9 * len(originals)
