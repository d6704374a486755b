"""Soundscapes, and the recipes that are mixed from them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import cli, tone, write, write_audio

from mtda_sb.config.datasets import dataset_script, locate_corpus
from mtda_sb.data.audio.reading import read_excerpt
from mtda_sb.data.checks import load_corpus
from mtda_sb.labels.records import Event
from mtda_sb.synthesis.mixing import Mixing, Sound, _label_rows, cut_at_silence, mix_scene, rms


def test_silence_is_trimmed_and_only_long_pauses_split():
    parts = [
        np.zeros(8000),
        tone(500, 0.3),
        np.zeros(4800),
        tone(500, 0.2),
        np.zeros(32000),
        tone(500, 0.4),
        np.zeros(999),
    ]
    assert [len(part) / 16000 for part in cut_at_silence(np.concatenate(parts))] == [0.8, 0.4]
    assert cut_at_silence(np.zeros(16000)) == []


def test_a_sound_lies_where_its_label_says_at_the_level_asked_for():
    mixing = Mixing(5, events=(1, 1), snr_db=(20, 20), background_db=(-40, -40))
    samples, (event,) = mix_scene(
        np.random.default_rng(0), mixing, [Sound("x", tone(500, 1))], backgrounds=[np.ones(99)]
    )
    heard = np.flatnonzero(np.abs(samples - 0.01) > 1e-9)
    assert (heard[0] / 16000, heard[-1] / 16000) == pytest.approx(event[:2], abs=2e-4)
    assert rms(samples[heard] - 0.01) == pytest.approx(0.1, rel=0.05)


def test_a_soft_label_is_the_share_of_its_second():
    rows = _label_rows("soft", "a", [Event(0.75, 2.5, "x")], 4)
    assert [row[1:] for row in rows] == [[0, 1, "x", "0.25"], [1, 2, "x", "1"], [2, 3, "x", "0.5"]]


def test_synthesize_is_seeded_and_keeps_a_recording_in_one_split(tmp_path, capsys):
    for label in ("dog", "Öl, 1"):
        for index in range(4):  # each source recording has a pitch of its own, and two takes
            hertz = 500 + 400 * index + 200 * (label == "dog")
            for take, seconds in zip("AB", (0.3, 0.4), strict=True):
                write_audio(
                    tmp_path / "sounds" / label / f"1-{hertz}-{take}.wav", np.pad(0.3 * tone(hertz, seconds), 8000)
                )
    words = [
        "synthesize",
        tmp_path / "sounds",
        "--seconds",
        2,
        "--events",
        1,
        1,
        "--train",
        20,
        "--valid",
        8,
        "--test",
        8,
    ]
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert cli(*words, "--snr", 20, 30, "--output", tmp_path / name, "--seed", seed) == 0
    a, b, c = ([file.read_bytes() for file in sorted((tmp_path / name).rglob("*.wav"))] for name in "abc")
    assert a == b != c
    corpus, pitches = load_corpus(tmp_path / "a/corpus.yaml"), []
    for source in corpus.sources:
        sounds = [read_excerpt(each.file, each.facts.layout, 16000, *each.events[0][:2]) for each in source.recordings]
        assert {round(len(sound) / 16000, 2) for sound in sounds} == {0.3, 0.4}
        pitches += {int(np.abs(np.fft.rfft(sound, 16000))[300:].argmax() + 350) // 100 for sound in sounds}
    assert len(pitches) == len(set(pitches)) == 8 and corpus.classes == ("dog", "Öl, 1")
    assert cli(*words, "--output", tmp_path / "a") == 1 and "not empty" in capsys.readouterr().err
    assert cli("synthesize", tmp_path / "sounds/dog", "--output", tmp_path / "d") == 1


SLOW_PREPARE = """
import time
def prepare(folder):
    if not (folder / "corpus.yaml").exists():
        time.sleep(0.2)
        (folder / "corpus.yaml").open("x").close()
    return folder / "corpus.yaml"
"""


def test_runs_that_start_together_prepare_a_dataset_once(tmp_path):
    write(tmp_path / "prepare.py", SLOW_PREPARE)
    with ThreadPoolExecutor() as pool:
        found = set(pool.map(lambda _: locate_corpus(None, str(tmp_path), str(tmp_path), None), range(3)))
    assert found == {(tmp_path / "corpus.yaml", tmp_path)}


def test_esc10_from_class_folders_or_from_the_repository(real_data, tmp_path):
    script = dataset_script("esc10")
    clips = script["find_clips"](real_data / "esc10")
    table = pd.DataFrame([(file.name, fold, name, True) for name, fold, file in clips] + [("x.wav", 1, "cat", False)])
    write(
        tmp_path / "ESC-50/meta/esc50.csv", table.to_csv(index=False, header=["filename", "fold", "category", "esc10"])
    )
    from_table = script["find_clips"](tmp_path / "ESC-50")
    assert len(clips) == 400 and [(n, f, p.name) for n, f, p in clips] == [(n, f, p.name) for n, f, p in from_table]

    corpus = load_corpus(script["prepare"](tmp_path / "out", real_data / "esc10"))
    assert not corpus.findings.warnings and len(corpus.classes) == 11 and corpus.aliases == {"barking": "dog"}
    shape = [(source.kind, len(source.recordings), source.recordings[0].duration) for source in corpus.sources]
    assert shape[:4] == [("strong", 400, 10), ("weak", 150, 10), ("unlabeled", 400, 10), ("soft", 50, 60)]
    assert shape[4:] == [("strong", 150, 10), ("soft", 15, 60), ("strong", 300, 10), ("soft", 30, 60)]
    # The benchmark is fixed: these counts change only if the mixing does.
    assert [sum(len(each.events) for each in source.recordings) for source in corpus.test] == [550, 1291]
