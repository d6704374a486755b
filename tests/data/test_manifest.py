"""SpeechBrain's manifests as sources."""

import csv
import json

import pytest
import soundfile
import torch
from helpers import scene, train, write, write_audio

from mtda_sb.data.checks import load_corpus
from mtda_sb.data.corpus import read_corpus
from mtda_sb.data.windows import WindowDataset
from mtda_sb.labels.records import Event
from mtda_sb.utils.errors import UserError

CLOCK = type("Clock", (), {"sample_rate": 16000, "frames": 20, "frame_samples": 1600})


def corpus_of(folder, name, text, more=""):
    write(folder / name, text)
    return write(folder / "corpus.yaml", f"train: {{s: {{manifest: {name}{more}}}}}")


def recordings_of(file, root=None):
    corpus = read_corpus(file, root)
    assert not corpus.findings.problems
    return corpus, {each.name: each for source in corpus.sources for each in source.recordings}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", "ID,duration,wav,start,stop,label\nx/1,1.0,$data_root/a.wav,16000,32000,dog\ny,3,b.wav,,,cat\n"),
        ("m.csv", "My clips\n\nid;WAV;Start;Stop;Label\nx/1;$data_root/a.wav;16000;32000;dog\n;;;;\ny;b.wav;;;cat"),
        (
            "m.json",
            '{"x/1": {"wav": {"file": "{data_root}/a.wav", "start": 16000, "stop": 32000}, "label": "dog"},'
            ' "y": {"wav": "{data_root}/b.wav", "label": ["cat"]}}',
        ),
    ],
)
def test_a_labelled_segment_is_a_tagged_clip(tmp_path, name, text):
    samples = [soundfile.read(write_audio(tmp_path / f"data/{each}.wav", seconds=3))[0] for each in "ab"]
    write(tmp_path / "data" / name, text)
    corpus, found = recordings_of(corpus_of(tmp_path, name, ""), tmp_path / "data")
    assert {key: (each.tags, each.start, each.end) for key, each in found.items()} == {
        "x_1": (("dog",), 1, 2),
        "y": (("cat",), 0, 3),
    }
    window = WindowDataset(corpus, CLOCK)[0]
    assert torch.equal(window["wav"][:16000], torch.tensor(samples[0][16000:32000]).float())
    assert not window["wav"][16000:].any() and window["tags"].tolist() == [0, 1] and window["tag_weight"].all()


def test_events_count_from_the_start_of_their_segment(tmp_path):
    write_audio(tmp_path / "a.wav", seconds=9, rate=8000)
    with open(tmp_path / "rows.csv", "w", newline="") as file:
        rows = [
            ["a", "a.wav", 8000, 32000, '[{"onset": 0.5, "offset": 1, "label": "dog"}]'],
            ["b", "a.wav", 40000, "", "[]"],
        ]
        csv.writer(file).writerows([["ID", "wav", "start", "stop", "events"], *rows])
    corpus, found = recordings_of(corpus_of(tmp_path, "m.csv", (tmp_path / "rows.csv").read_text()))
    assert (found["a"].events, found["a"].span, found["b"].span) == ((Event(1.5, 2, "dog"),), (1, 4), (5, 9))
    assert corpus.train[0].kind == "strong"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("ID,wav,start,stop,label\na,a.wav,0,1,dog", "time_unit: seconds"),
        ("ID,wav,start,stop,label\na,a.wav,0.5,1.5,dog", "time_unit: seconds"),
        ("ID,wav,start,stop,label\na,a.wav,0,99000,dog", "line 2: the segment lies past the end"),
        ("ID;wav;start;stop;label\na;a.wav;8,000;16,000;dog", "8,000 may be samples or seconds"),
        ("ID,wav,start,stop,label\na,a.wav,9,3,dog", "before stop"),
        ("ID,wav,label\na,a.wav,dog\nA,a.wav,cat", "line 3: the ID A stands twice"),
        ("ID,wav,onset,offset,label\na,a.wav,0,1,dog", "Name it under `labels`"),
        ("ID,wav,events\na,a.wav,dog 0 1", "line 2: .* a JSON list"),
        ("filename,label\na.wav,dog", "needs the columns ID and wav"),
    ],
)
def test_a_doubtful_manifest_is_refused(tmp_path, rows, message):
    write_audio(tmp_path / "a.wav", seconds=2)
    with pytest.raises(UserError, match=message):
        load_corpus(corpus_of(tmp_path, "m.csv", rows))


def test_segments_of_one_long_file_train_and_never_overlap_the_test(tmp_path):
    events = [(3 * index + 0.5 + index % 3 / 4, 3 * index + 2, ("low", "high")[index % 2]) for index in range(40)]
    write_audio(tmp_path / "long.wav", scene(events, 120))
    entries = {
        f"part{index}": {"wav": "$data_root/long.wav", "start": 3 * index, "stop": 3 * index + 3}
        | {"events": [[onset - 3 * index, 2, label]]}
        for index, (onset, _, label) in enumerate(events)
    }
    write(tmp_path / "train.json", json.dumps(dict(list(entries.items())[:32])))
    write(tmp_path / "test.json", json.dumps(dict(list(entries.items())[30:])))
    text = "".join(f"{split}: {{s: {{manifest: {split}.json, time_unit: seconds}}}}\n" for split in ("train", "test"))
    file = write(tmp_path / "corpus.yaml", text)
    assert load_corpus(file).removed["test"] == {"train/s": ["part30", "part31"]}
    results = train(file, tmp_path / "run", "--steps_per_epoch", 120, "--report")
    assert results["test"]["s"]["intersection_f1"] > 0.9 and results["test"]["s"]["recordings"] == 10

    for entry in entries.values():
        entry["label"] = entry.pop("events")[0][2]
    write(tmp_path / "train.json", json.dumps(dict(list(entries.items())[:30])))
    write(tmp_path / "test.json", json.dumps(dict(list(entries.items())[30:])))
    tagged = train(file, tmp_path / "tagged", "--steps_per_epoch", 120, "--clip_weight", 1, "--report")
    assert tagged["test"]["s"]["clip_f1"] > 0.9
