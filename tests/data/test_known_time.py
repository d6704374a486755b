"""Time that nobody listened to, or was unsure about, counts neither for nor against."""

import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import HEADER, cli, results_of, scene, train, write, write_audio
from hypothesis import given, settings
from hypothesis import strategies as st

from mtda_sb.data.batches import training_batches
from mtda_sb.data.checks import load_corpus
from mtda_sb.data.corpus import read_corpus
from mtda_sb.data.recordings import Recording
from mtda_sb.data.targets import RecordingTargets
from mtda_sb.data.windows import TENSORS, Batch
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.metrics import evaluate
from mtda_sb.evaluation.mistakes import worst_mistakes
from mtda_sb.evaluation.reference import Reference
from mtda_sb.labels.records import ALL, Event
from mtda_sb.labels.spans import SECOND, Known, within
from mtda_sb.nnet.head import Prediction
from mtda_sb.training.augment import Mix
from mtda_sb.training.losses import MaskedLosses, loss_totals
from mtda_sb.utils.errors import UserError

CLOCK = SimpleNamespace(sample_rate=16000, frames=20, frame_samples=1600)
LENGTH = 400  # in tenths of a second


def spans(labels, most):
    one = st.tuples(st.integers(0, LENGTH - 1), st.integers(1, most), st.sampled_from(labels))
    return st.lists(one.map(lambda x: Event(x[0] / 10, min(x[0] + x[1], LENGTH) / 10, x[2])), max_size=6)


def painted(events, label):
    tenths = np.zeros(LENGTH, bool)
    for event in events:
        tenths[round(event.onset * 10) : round(event.offset * 10)] |= event.label in (ALL, label)
    return tenths


@settings(max_examples=60, derandomize=True, deadline=None)
@given(spans("ab", 30), spans([ALL, ALL, "a"], 200), spans([ALL, "b"], 30), st.sampled_from(["strong", "soft"]))
def test_scores_in_unknown_time_change_no_metric_and_no_loss(events, heard, unsure, kind):
    known = Known((*heard, Event(0, 2, ALL)), tuple(unsure))
    events = within([*events, Event(0.5, 1.5, "a")], known.heard)
    is_known = np.stack([painted(known.heard, c) & ~painted(unsure, c) | painted(events, c) for c in "ab"], 1)
    for column, label in enumerate("ab"):
        own = [Event(*span, ALL) for span in known.of(label, events, 40) / SECOND]
        assert (painted(own, label) == is_known[:, column]).all()

    edges, generator = np.arange(0, LENGTH + 1, 4) / 10, np.random.default_rng(0)
    truth = np.stack([painted(events, label) for label in "ab"], 1).reshape(-1, 4, 2).mean(1)
    first = 0.5 * truth + 0.5 * generator.random(truth.shape)
    second = np.where(is_known.reshape(-1, 4, 2).any(1), first, generator.random(truth.shape))
    reference = Reference.from_events(kind, "ab", {"x": events}, {"x": 40}).knowing({"x": known})
    measured = [evaluate({"x": FrameScores(values, edges)}, "ab", reference) for values in (first, second)]
    assert measured[0] == measured[1]

    targets = RecordingTargets(Recording("x", None, None, tuple(events), (), known, (0, 40)), {"a": 0, "b": 1})
    assert (targets.known(edges) == is_known.reshape(-1, 4, 2).all(1)).all()
    fields = dict.fromkeys(["timed", "consistency", "group", "wav"], 1) | {"distilled": np.zeros((100, 0))}
    fields |= {"frames": targets.frames(edges), "known": targets.known(edges), "frame_mask": np.ones(100)}
    fields |= {"class_mask": [1, 1], "tags": [0, 0], "tag_weight": [0, 0]}
    batch = Batch(**{name: torch.tensor(value, dtype=torch.float32)[None] for name, value in fields.items()})
    predictions = [
        Prediction(torch.tensor(values[None]).float(), torch.zeros(1, 2), None) for values in (first, second)
    ]
    one, other = (MaskedLosses()(prediction, None, batch, loss_totals(batch)) for prediction in predictions)
    assert one == other and one["frames"] > 0


def test_false_alarms_are_per_hour_of_known_time(tmp_path, capsys):
    rows = [(0, 10, 0), (10, 11, 0.8), (11, 20, 0), (20, 21, 0.9), (21, 100, 0), (100, 101, 1), (101, 3600, 0)]
    write(tmp_path / "scores/a.tsv", "onset\toffset\tdog\n" + "".join(f"{a}\t{b}\t{c}\n" for a, b, c in rows))
    labels = write(tmp_path / "labels.tsv", HEADER + "a\t10\t11\tdog\n")
    durations = write(tmp_path / "durations.tsv", "filename\tduration\na\t3600\n")
    words = ["evaluate", "--labels", labels, "--scores", tmp_path / "scores", "--durations", durations, "--json"]

    def figures(*more):
        assert cli(*words, *more) == 0
        report = json.loads(capsys.readouterr().out)
        return report["psds1"], report["intersection_f1"], report["false_alarms_per_hour"]

    assert figures() == pytest.approx((0.98, 1 / 2, 2))
    heard = write(tmp_path / "heard.csv", "filename,onset,offset\na,0,72\n")
    assert figures("--annotated", heard) == pytest.approx((0.5, 2 / 3, 50))  # one in 72 s
    write(labels, labels.read_text() + "a\t0\t72\tdone\na\t20.1\t20.9\tdog?\n")
    assert figures("--annotated", "done", "--setting", "unsure: ['*?']") == (
        1,
        1,
        0,
    )  # its edges stick out of the doubt


def test_the_report_lists_no_false_alarm_in_unknown_time():
    reference = Reference.from_events("strong", "x", {"a": [Event(0, 1, "x")]}, {"a": 9})
    reference = reference.knowing({"a": Known((Event(0, 5, ALL),), (Event(1.9, 3, ALL),))})
    detected = {"a": [Event(onset, onset + 1, "x", 0.9) for onset in (0, 2, 4, 6)]}
    _, alarms = worst_mistakes({"a": FrameScores(np.ones((9, 1)), np.arange(10.0))}, detected, ["x"], reference, 5)
    assert [alarm.event.onset for alarm in alarms] == [4]


def test_a_mix_is_unknown_where_either_window_is():
    batch = Batch(**dict.fromkeys(TENSORS, torch.ones(2, 1, 1)) | {"known": torch.tensor([1.0, 0]).view(2, 1, 1)})
    for weight, expected in ((0.5, [0, 0]), (1.0, [1, 0])):
        assert Mix(torch.tensor([1, 0]), torch.full((2,), weight)).batch(batch).known.ravel().tolist() == expected


def songs(folder, count, seconds, labelled_until, sounding_until=None, settings=""):
    """Two tones in turn, about one a second."""
    rows = []
    for number in range(count):
        generator = np.random.default_rng(number)
        onsets = np.arange(0, (sounding_until or seconds) - 1) + generator.uniform(
            0, 0.3, (sounding_until or seconds) - 1
        )
        events = [(round(t, 2), round(t, 2) + 0.5, ["low", "high"][generator.integers(2)]) for t in onsets]
        write_audio(
            folder / f"audio/{number}.wav", scene(events, seconds) + generator.normal(0, 0.008, 16000 * seconds)
        )
        rows += [f"{number}.wav\t{on}\t{off}\t{label}\n" for on, off, label in events if on < labelled_until]
    write(folder / "labels.tsv", HEADER + "".join(rows))
    write(folder / "heard.txt", "".join(f"{number}.wav\t0\t{labelled_until}\n" for number in range(count)))
    return write(folder / "corpus.yaml", f"train: {{s: {{audio: audio, labels: labels.tsv, {settings}}}}}")


def test_labels_that_stop_while_the_sound_goes_on_are_asked_about(tmp_path):
    with pytest.raises(UserError, match=r"(?s)the sound goes on \(0.wav has no label from 5\..*    annotated: "):
        load_corpus(songs(tmp_path / "partial", 4, 12, 6))
    assert load_corpus(songs(tmp_path / "then quiet", 4, 12, 12, sounding_until=6)).classes
    assert load_corpus(songs(tmp_path / "said", 4, 12, 6, settings="annotated: heard.txt")).classes


@pytest.mark.parametrize("name", ["finch", "nips4b", "sprsound", "mouse_usv"])
def test_real_corpora_do_not_look_partial(real_data, name):
    assert not read_corpus(real_data / name / "corpus.yaml").findings.problems


def test_half_of_finchs_labels_look_partial(real_data, tmp_path):
    table = pd.read_csv(real_data / "finch/train.tsv", sep="\t")
    table[table.onset < table.groupby("filename").offset.transform("max") / 2].to_csv(
        tmp_path / "half.csv", index=False
    )
    text = json.dumps({"train": {"s": {"audio": str(real_data / "finch/train"), "labels": "half.csv"}}})
    assert "annotated" in read_corpus(write(tmp_path / "corpus.yaml", text)).findings.problems[0]


def drawn(corpus, **more):
    sampler = training_batches(corpus, CLOCK, 10, 1, **more).batch_sampler
    return [window for number in range(100) for window in sampler.batch(number)]


def test_unheard_audio_is_drawn_only_as_unlabelled_data(tmp_path):
    corpus = load_corpus(songs(tmp_path, 3, 40, 6, settings="annotated: heard.txt"))
    assert max(start for _, start in drawn(corpus, use_unlabelled=False)) <= 4
    assert 0.3 < np.mean([start >= 6 for _, start in drawn(corpus)]) <= 0.5
    window = training_batches(corpus, CLOCK, 1, 1).dataset[0, 5.0]
    assert (
        window["known"][:, 0].tolist() == [1] * 10 + [0] * 10 and window["frame_mask"].all() and window["consistency"]
    )


def test_partly_labelled_recordings_train_and_score_as_whole_ones(tmp_path):
    corpus = songs(tmp_path, 8, 12, 6, settings="annotated: heard.txt")
    results = train(corpus, tmp_path / "run", "--steps_per_epoch", 120, "--report")
    assert results["valid"]["s"]["intersection_f1"] > 0.9
    assert results["data"]["train"]["s"]["annotated_hours"] == pytest.approx(results["data"]["train"]["s"]["hours"] / 2)


def test_one_long_recording_is_enough(tmp_path):
    file = songs(tmp_path, 1, 100, 100)
    corpus = load_corpus(file)
    blocks = [(block.start, block.end) for block in corpus.valid[0].recordings]
    assert len(blocks) == 3 and "split by time" in corpus.findings.warnings[0]
    dataset = training_batches(corpus, CLOCK, 1, 1).dataset
    for number, start in drawn(corpus):
        end = min(start + 2, corpus.train[0].recordings[number].end)
        assert all(end <= first - 0.999 or start >= last + 0.999 for first, last in blocks)
    assert not dataset[0, corpus.train[0].recordings[0].end - 1]["wav"][16001:].any()
    assert train(file, tmp_path / "run", "--steps_per_epoch", 120, "--report")["valid"]["s"]["intersection_f1"] > 0.9
    scores = sorted(pd.read_csv(path, sep="\t").onset[0] for path in tmp_path.glob("run/scores/valid/s/*.tsv"))
    assert scores == pytest.approx([first for first, _ in blocks])  # in seconds of the recording
    assert cli("tune", tmp_path / "run", "--decoder", "none") == 0 and results_of(tmp_path / "run")["finished"]


def test_rare_classes_are_drawn_often_and_background_keeps_its_half(tmp_path):
    write_audio(tmp_path / "audio/a.wav", rate=1000, seconds=2000)
    write_audio(tmp_path / "valid/a.wav", rate=1000, seconds=2000)
    events = [Event(100.0 * k, 100.0 * k + 0.5, "owl") for k in range(1, 20)] + [Event(1951.9, 1952.2, "fox")]
    write(tmp_path / "labels.tsv", HEADER + "".join(f"a\t{e.onset}\t{e.offset}\t{e.label}\n" for e in events))
    text = "train: {s: {audio: audio, labels: labels.tsv}}\nvalid: {s: {audio: valid, labels: labels.tsv}}"
    corpus = load_corpus(write(tmp_path / "corpus.yaml", text))

    def shares(**more):
        held = [[e.label for e in events if e.onset < t + 2 and e.offset > t] for _, t in drawn(corpus, **more)]
        return {name: count / len(held) for name, count in Counter(map("".join, held)).items()}

    assert shares() == pytest.approx({"owl": 0.25, "fox": 0.25, "": 0.5}, abs=0.04)
    assert shares(rare_class_share=0)[""] > 0.95
