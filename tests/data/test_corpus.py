"""Corpus files, checks, windows and batches."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from helpers import HEADER, cli, tone, write, write_audio

from mtda_sb.data import batches
from mtda_sb.data.audio import audit
from mtda_sb.data.checks import load_corpus
from mtda_sb.data.corpus import fingerprint, read_corpus
from mtda_sb.data.corpus_file import read_corpus_file
from mtda_sb.data.windows import WindowDataset
from mtda_sb.utils.errors import UserError

CLOCK = SimpleNamespace(sample_rate=16000, frames=20, frame_samples=1600)


@pytest.fixture
def plain(tmp_path):
    """Three splits of four clips. Every split calls them 0.wav to 3.wav."""
    for split in ("train", "valid", "test"):
        for index in range(4):
            write_audio(tmp_path / split / f"{index}.wav")
        write(tmp_path / f"{split}.tsv", HEADER + "".join(f"{index}.wav\t0.2\t0.8\tdog\n" for index in range(4)))
    text = "".join(f"{split}:\n  s: {{audio: {split}, labels: {split}.tsv}}\n" for split in ("train", "valid", "test"))
    return write(tmp_path / "corpus.yaml", text)


def append(path, text):
    write(path, path.read_text() + text)


def warnings(corpus):
    return "\n".join(corpus.findings.warnings)


def test_equal_names_in_two_splits_are_different_recordings(plain):
    corpus = load_corpus(plain)
    assert [source.recordings[0].path.parent.name for source in corpus.sources] == ["train", "valid", "test"]
    assert [len(source.recordings) for source in corpus.sources] == [4, 4, 4]
    assert not corpus.findings.warnings


def test_missing_training_clips_are_skipped_and_listed(plain):
    (plain.parent / "train/1.wav").unlink()
    corpus = load_corpus(plain)
    (warning,) = corpus.findings.warnings
    assert "1 of 4" in warning and len(corpus.train[0].recordings) == 3
    assert pd.read_csv(warning.split("all are in ")[1].split(").")[0], sep="\t").filename.tolist() == ["1.wav"]


def test_an_incomplete_test_set_takes_a_setting(plain):
    (plain.parent / "test/1.wav").unlink()
    with pytest.raises(UserError, match="--allow_incomplete_test"):
        load_corpus(plain)
    assert load_corpus(plain, allow_incomplete_test=True).test[0].coverage == 0.75


def test_an_optional_source_may_be_absent(plain):
    text = plain.read_text().replace("train:\n", "train:\n  more: {audio: gone, labels: gone.tsv, optional: true}\n")
    assert load_corpus(write(plain, text)).absent == ["train/more"]
    with pytest.raises(UserError, match="train/more: cannot find"):
        load_corpus(write(plain, text.replace("true", "false")))


def test_a_shared_recording_is_removed_by_content_even_in_another_container(plain):

    folder = plain.parent
    soundfile.write(folder / "train/copy.flac", *soundfile.read(folder / "test/2.wav", dtype="int16"))
    append(folder / "train.tsv", "copy.flac\t0\t1\tdog\n")
    shutil.copy(folder / "valid/0.wav", folder / "train/0.wav")
    corpus = load_corpus(plain)
    assert corpus.removed == {"test": {"train/s": ["copy.flac"]}, "valid": {"train/s": ["0.wav"]}}
    assert [recording.name for recording in corpus.train[0].recordings] == ["1.wav", "2.wav", "3.wav"]


def test_a_shared_recording_is_removed_by_name_where_names_are_global(plain):
    write_audio(plain.parent / "train/own.wav")
    append(plain.parent / "train.tsv", "own\t0\t1\tdog\n")
    text = (
        plain.read_text()
        .replace("train.tsv", "train.tsv, name_space: web")
        .replace("test.tsv", "test.tsv, name_space: web")
    )
    assert [recording.name for recording in load_corpus(write(plain, text)).train[0].recordings] == ["own.wav"]


def test_one_folder_and_one_table_are_enough(tmp_path):
    for index in range(36):
        write_audio(tmp_path / "wavs" / f"day{index % 2}" / f"{index}.wav")
    write(tmp_path / "l.tsv", HEADER + "".join(f"{index}\t0\t1\tclass {index % 12}\n" for index in range(36)))
    corpus = load_corpus(write(tmp_path / "corpus.yaml", "train: {mine: {audio: wavs, labels: l.tsv}}"))
    train, valid = ({recording.name for recording in source.recordings} for source in corpus.sources)
    assert len(corpus.classes) == 12 and len(valid) == 6 and len(train | valid) == 36
    assert Counter(name[:4] for name in valid) == {"day0": 3, "day1": 3}
    assert corpus.held_out == load_corpus(tmp_path / "corpus.yaml").held_out == {"mine": sorted(valid)}


def test_a_long_recording_is_not_held_out_from_a_short_one(tmp_path):
    for long, short in ("ab", "ba"):
        write_audio(tmp_path / long / f"{long}.wav", seconds=30)
        write_audio(tmp_path / long / f"{short}.wav")
        write(tmp_path / "l.tsv", HEADER + "a\t0\t1\tdog\nb\t0\t1\tdog\n")
        corpus = load_corpus(write(tmp_path / "corpus.yaml", f"train: {{s: {{audio: {long}, labels: l.tsv}}}}"))
        assert corpus.held_out == {"s": [f"{short}.wav"]}


def test_short_events_are_said_before_training(plain):
    write(plain.parent / "train.tsv", HEADER + "".join(f"{index}\t0.2\t0.27\tdog\n" for index in range(4)))
    assert "--frame_seconds 0.016" in warnings(load_corpus(plain))
    write(plain.parent / "train.tsv", HEADER + "".join(f"{index}\t0.2\t0.22\tdog\n" for index in range(4)))
    with pytest.raises(UserError, match="no positive frame. Use --frame_seconds 0.004"):
        load_corpus(plain)


def test_check_lists_every_problem_in_one_pass(plain, capsys):
    folder = plain.parent
    write(folder / "train/0.wav", "not audio")
    write_audio(folder / "valid/0.wav", np.full(100, np.nan), subtype="FLOAT")
    append(folder / "train.tsv", "1.wav\t5\t6\tdog\n2.wav\t0.9\t0.1\tdog\n3.wav\t0\t1\tDog\n")
    (folder / "test/3.wav").unlink()
    assert cli("check", plain) == 1
    output = "".join(capsys.readouterr())
    for expected in ("train/0.wav", "NaN", "line 6", "line 7", "1 of 4", "'Dog' and 'dog'", "Problems: 5"):
        assert expected in output


def test_check_counts(corpus, capsys):
    assert cli("check", corpus, "--json") == 0
    report = json.loads(capsys.readouterr().out)
    strong = report["train"]["strong"]
    assert (strong["recordings"], strong["classes"]) == (30, ["<b>x</b>", "low"])
    assert strong["events"] == len(pd.read_csv(corpus.parent / "train/strong.tsv", sep="\t").dropna())
    assert strong["hours"] == pytest.approx(90 / 3600)
    assert report["domains"] == {"home": ["<b>x</b>", "low"], "park": ["high", "hum", "low"]}
    assert [source["kind"] for source in report["train"].values()] == ["strong", "weak", "unlabeled", "soft"]


def test_check_and_evaluate_import_no_torch(corpus):
    code = (
        "import sys; from mtda_sb.cli.main import main; from mtda_sb.evaluation import metrics, score_files;"
        "assert main(['check', sys.argv[1]]) == 0; assert not {'torch', 'speechbrain'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, corpus], capture_output=True).returncode == 0


def test_audio_is_checked_once_until_it_changes(plain, monkeypatch):
    before = fingerprint(load_corpus(plain).train)
    files = sorted(plain.parent.rglob("*"))
    inspected, inspect = [], audit.inspect_audio
    monkeypatch.setattr(audit, "inspect_audio", lambda file: inspected.append(file.path) or inspect(file))
    changed = write_audio(plain.parent / "train/2.wav", seconds=1.5)
    assert fingerprint(load_corpus(plain).train) != before
    assert inspected == [changed]
    assert sorted(plain.parent.rglob("*")) == files  # nothing is written beside the corpus


def test_classes_that_a_split_lacks_or_adds_are_named(plain):
    append(plain.parent / "train.tsv", "0.wav\t0\t1\tcat\n")
    append(plain.parent / "test.tsv", "0.wav\t0\t1\tcow\n")
    corpus = load_corpus(plain)
    assert corpus.classes == ("cat", "dog")
    assert "test/s has no event of cat" in warnings(corpus) and "no training labels for cow" in warnings(corpus)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  s: {audio: a, lables: b}", "line 2: unknown key 'lables'. Did you mean labels"),
        ("train:\n  s: {audio: a, labels: b}\n  s: {audio: c}", "line 3: 's' stands twice"),
        ("train:\n\ts: {audio: a}", "line 2: not valid YAML"),
        ("train:\n  s: {audio: a}", "needs a labelled source"),
        ("train:\n  s: {audio: a, labels: b, per_batch: 0}", "at least 1"),
        ("train:\n  s: {audio: a, labels: b, valid_share: '0,1'}", "such as 0.1"),
        ("train:\n  ../s: {audio: a, labels: b}", "Leave out slashes"),
        ("train: !!python/object/apply:os.getcwd []", "plain YAML"),
        ("aliases: {a: b, b: a}\ntrain:\n  s: {audio: a, labels: b}", "circle"),
        ("", "is empty"),
    ],
)
def test_corpus_file_faults(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_corpus_file(write(tmp_path / "corpus.yaml", text))


def test_corpus_file_from_windows_keeps_names_as_text(tmp_path):
    text = "\ufeffAliases: {no: 007}\r\nTRAIN:\r\n  1: {Audio: a\\b, labels: 2024, domain: on}\r\n"
    file = read_corpus_file(write(tmp_path / "corpus.yaml", text))
    (source,) = file.sources
    assert (file.vocabulary.aliases, source.name, source.domain, source.audio) == (
        {"no": "007"},
        "1",
        "on",
        tmp_path / "a/b",
    )


def test_a_raven_selection_that_crosses_files_is_split(plain):
    header = "Selection\tBegin Time (s)\tEnd Time (s)\tBegin File\tEnd File\tFile Offset (s)\tSpecies\n"
    write(
        plain.parent / "train.tsv",
        header + "1\t0.7\t1.25\t0.wav\t1.wav\t0.7\tdog\n2\t1.5\t1.9\t1.wav\t1.wav\t0.5\tdog\n",
    )
    recordings = read_corpus(plain).train[0].recordings
    assert [sorted(event[:2] for event in each.events) for each in recordings] == [[(0.7, 1)], [(0, 0.25), (0.5, 0.9)]]


def test_aliases_take_the_maximum_run_one_way_and_unmask_their_target(tmp_path):
    for name in ("a/0", "b/0", "v/0"):
        write_audio(tmp_path / f"{name}.wav")
    write(tmp_path / "a.tsv", HEADER + "0\t0\t1\tSpeech\n0\t0\t1\tDog\n")
    write(tmp_path / "b/0.txt", "0\t1\ttalking\t0.9\n0\t1\tchildren\t0.1\n")
    text = """
    aliases: {talking: Speech, children: Speech}
    train: {a: {audio: a, labels: a.tsv, domain: a}, b: {audio: b, labels: b, domain: b}}
    valid: {v: {audio: v, labels: a.tsv, domain: a}}
    """
    corpus = load_corpus(write(tmp_path / "corpus.yaml", text))
    hard, soft = (WindowDataset(corpus, CLOCK)[index, 0.0] for index in (0, 1))
    assert corpus.classes == ("Dog", "Speech", "children", "talking")
    assert (hard["frames"][0].tolist(), hard["class_mask"].tolist()) == ([1, 1, 0, 0], [1, 1, 0, 0])
    assert (soft["frames"][0].tolist(), soft["class_mask"].tolist()) == (
        pytest.approx([0, 0.9, 0.1, 0.9]),
        [0, 1, 1, 1],
    )
    assert hard["frame_mask"].tolist() == [1] * 10 + [0] * 10 and not hard["wav"][16000:].any()


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_a_window_holds_the_audio_of_its_labels(plain, rate):
    samples = np.zeros(20 * rate)
    samples[12 * rate : 13 * rate] = 0.5 * tone(440, 1, rate)
    write_audio(plain.parent / "train/0.wav", np.stack([samples, samples], 1), rate)
    write(plain.parent / "train.tsv", HEADER + "0\t12\t13\tdog\n")
    window = WindowDataset(load_corpus(plain), CLOCK)[0, 11.5]
    assert window["frames"][:, 0].tolist() == pytest.approx([0] * 5 + [1] * 10 + [0] * 5, abs=1e-6)
    np.testing.assert_allclose(window["wav"][9000:23000], 0.5 * tone(440, 1)[1000:15000], atol=2e-3)


def test_a_tag_counts_by_the_share_of_its_recording_in_the_window(corpus):
    loaded = load_corpus(corpus)
    window = WindowDataset(loaded, CLOCK)[len(loaded.train[0].recordings) + 2, 0.0]
    assert window["timed"] == 0 and window["tags"].any()
    torch.testing.assert_close(window["tag_weight"], window["class_mask"] * torch.where(window["tags"] > 0, 2 / 3, 1.0))


def test_batches_keep_their_quotas_and_cover_each_source_in_a_new_order(corpus):
    sampler = batches.training_batches(load_corpus(corpus), CLOCK, 6, 20, rare_class_share=0).batch_sampler
    drawn = np.array([[recording for recording, _ in sampler.batch(number)] for number in range(40)])
    assert (np.digitize(drawn, [30, 36, 42]) == [0, 0, 0, 1, 2, 3]).all()
    first, second = drawn[:20, :3].ravel(), drawn[20:, :3].ravel()
    assert sorted(first) == sorted(second) == sorted(2 * list(range(30))) and list(first) != list(second)


def test_processes_keep_the_quotas_and_draw_different_windows(corpus):
    sampler = batches.training_batches(load_corpus(corpus), CLOCK, 6, 5).batch_sampler
    alone = sampler.batch(0) + sampler.batch(1)
    sampler.world_size, shares = 2, []
    for sampler.rank in (0, 1):
        shares += sampler.batch(0)
    assert shares == alone


def test_finch_gives_the_same_targets_as_audacity_and_raven_files(real_data, tmp_path):
    table = pd.read_csv(real_data / "finch/train.tsv", sep="\t")
    for name, rows in table.groupby("filename"):
        own = [f"{row.onset:.6f}\t{row.offset:.6f}\t{row.event_label}\n" for row in rows.itertuples()]
        write(tmp_path / "audacity" / f"{name[:-5]}.txt", "".join(own))
        selections = "".join(f"{number}\tSpectrogram 1\t{row}" for number, row in enumerate(own, 1))
        header = "Selection\tView\tBegin Time (s)\tEnd Time (s)\tSpecies\n"
        write(tmp_path / "raven" / f"{name[:-5]}.Table.1.selections.txt", header + selections)
    clock, targets = SimpleNamespace(sample_rate=16000, frames=2500, frame_samples=128), []
    for labels in (real_data / "finch/train.tsv", "audacity", "raven"):
        text = json.dumps({"train": {"finch": {"audio": str(real_data / "finch/train"), "labels": str(labels)}}})
        dataset = WindowDataset(load_corpus(write(tmp_path / "corpus.yaml", text), frame_seconds=0.008), clock)
        targets.append(torch.stack([dataset[index, 0.0]["frames"] for index in range(len(dataset))]))
    assert targets[0].sum() > 1000 and torch.equal(targets[0], targets[1]) and torch.equal(targets[0], targets[2])
