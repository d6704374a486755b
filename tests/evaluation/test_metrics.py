"""Metrics against sed_scores_eval and known values, and the choices made from them."""

import json
import shutil
import tracemalloc
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from helpers import HEADER, cli, write

from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.metrics import PSDS2, Scorer, evaluate
from mtda_sb.evaluation.reference import Reference
from mtda_sb.evaluation.score_files import read_scores, write_scores
from mtda_sb.evaluation.selection import choose
from mtda_sb.evaluation.tuning import candidate_decoders, tune_decoder
from mtda_sb.labels.records import Event


def noisy_case(seed, recordings=3, frames=120, frame_seconds=5.0, classes="abc", noise=0.4):
    generator, scores, events = np.random.default_rng(seed), {}, {}
    for name in map(str, range(recordings)):
        values, events[name] = generator.uniform(0, noise, (frames, len(classes))), []
        for column, label in enumerate(classes):
            for start in generator.uniform(0, frames - 20, 3):
                stop = start + generator.uniform(2, 15)
                events[name].append(Event(round(start * frame_seconds, 3), round(stop * frame_seconds, 3), label))
                values[int(start) : int(stop) + generator.integers(-1, 4), column] += generator.uniform(0.1, 0.6)
        scores[name] = FrameScores.regular(values.round(1 + seed % 3), frame_seconds, frames * frame_seconds)
    return (
        scores,
        list(classes),
        Reference.from_events("strong", classes, events, dict.fromkeys(events, frames * frame_seconds)),
    )


def for_the_library(scores, classes, reference):
    tables = {
        name: pd.DataFrame(
            np.column_stack([s.edges[:-1], s.edges[1:], s.values]), columns=["onset", "offset", *classes]
        )
        for name, s in scores.items()
    }
    return tables, {name: [event[:3] for event in own] for name, own in reference.events.items()}


def library_figures(scores, classes, reference):
    from sed_scores_eval import collar_based, intersection_based, segment_based

    inputs, durations = for_the_library(scores, classes, reference), dict(reference.durations)
    psds = partial(intersection_based.psds, *inputs, durations, alpha_st=1.0, max_efpr=100.0)
    collars = {"onset_collar": 0.2, "offset_collar": 0.2, "offset_collar_rate": 0.2}
    figures = {
        "psds1": psds(dtc_threshold=0.7, gtc_threshold=0.7)[:2],
        "psds2": psds(dtc_threshold=0.1, gtc_threshold=0.1, cttc_threshold=0.3, alpha_ct=0.5)[:2],
    }
    with patch("numpy.argsort", partial(np.argsort, kind="stable")):  # the library leaves tied points to chance
        areas = segment_based.auroc(*inputs, durations, segment_length=1.0, max_fpr=0.1)[0]
    per_class = {
        "mpauc": areas,
        "event_f1": collar_based.fscore(*inputs, 0.5, **collars)[0],
        "intersection_f1": intersection_based.fscore(*inputs, 0.5, dtc_threshold=0.5, gtc_threshold=0.5)[0],
        "segment_f1": segment_based.fscore(*inputs, durations, 0.5, segment_length=1.0)[0],
    }
    matching = {"dtc_threshold": 0.5, "gtc_threshold": 0.5}
    _, per_class["precision"], per_class["recall"], counts = intersection_based.fscore(*inputs, 0.5, **matching)
    per_class["false_alarms_per_hour"] = {
        name: counts[name]["fps"] * 3600 / sum(durations.values()) for name in classes
    }
    return figures | {metric: (np.mean([own[name] for name in classes]), own) for metric, own in per_class.items()}


@pytest.mark.parametrize("frame_seconds", [0.03, 0.3, 5.0, 40.0])
@pytest.mark.parametrize("seed", range(6))
def test_every_figure_is_sed_scores_evals(seed, frame_seconds):
    scores, classes, reference = noisy_case(seed, frame_seconds=frame_seconds, noise=0.3 + seed / 15)
    scores["short"] = FrameScores.regular(np.array([[0.9, 0.1, 0.1], [0.1, 0.8, 0.1]]), 5.0, 9.5)
    events, durations = {**reference.events, "short": [Event(0, 5, "a")]}, {**reference.durations, "short": 9.5}
    reference = Reference.from_events("strong", classes, events, durations)
    ours = evaluate(scores, classes, reference)
    for metric, (overall, per_class) in library_figures(scores, classes, reference).items():
        assert ours[metric] == pytest.approx(overall, abs=1e-9), metric
        assert [ours["per_class"][name][metric] for name in classes] == pytest.approx([per_class[n] for n in classes])
    assert ours["psds2"] > 0 or frame_seconds < 1


def test_dense_events_are_matched_one_to_one_as_the_library_matches_them():
    generator = np.random.default_rng(0)
    events = [Event(t / 10, t / 10 + 0.06, "a") for t in range(100) if generator.random() < 0.7]
    scores = {"a": FrameScores.regular(generator.random((330, 2)), 0.032, 10.56)}
    reference = Reference.from_events("strong", "ab", {"a": [*events, Event(1, 2, "b")]}, {"a": 12})
    expected = library_figures(scores, ["a", "b"], reference)["event_f1"][1]["a"]
    assert evaluate(scores, "ab", reference)["per_class"]["a"]["event_f1"] == pytest.approx(expected) and expected > 0.5


def test_a_class_whose_scores_are_all_tiny_is_scored():
    reference = Reference.from_events("strong", ["x"], {"a": [Event(0, 1, "x")]}, {"a": 4})
    report = evaluate({"a": FrameScores(np.array([[0.005], [0], [0], [0]]), np.arange(5.0))}, ["x"], reference)
    assert (report["psds1"], report["psds1_50_thresholds"], report["intersection_f1"]) == (1, 0, 0)


def test_mpauc_leaves_out_a_class_that_always_sounds(tmp_path, capsys):
    write(tmp_path / "scores/a.tsv", "onset\toffset\thum\tdog\n0\t1\t0.1\t0.2\n1\t2\t0.9\t0.8\n")
    durations = write(tmp_path / "durations.tsv", "filename\tduration\na.wav\t2\n")
    labels = write(tmp_path / "labels.tsv", HEADER + "a.wav\t0\t2\thum\na.wav\t0\t1\tdog\n")
    words = ["evaluate", "--labels", labels, "--scores", tmp_path / "scores", "--durations", durations]
    assert cli(*words, "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["mpauc"], report["per_class"]["hum"]["mpauc"]) == (0, None)
    assert cli(*words, "--classes", "hum") == 0 and "sound in every second: hum" in capsys.readouterr().out


def peak_mebibytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_square_of_events_or_classes():
    events = [Event(k / 5, k / 5 + 0.1, "a") for k in range(3000)]
    values = np.resize(np.repeat([0.9, 0.1], 5), 30000)[:, None]
    dense = (
        {"a": FrameScores.regular(values, 0.02, 600)},
        ["a"],
        Reference.from_events("strong", "a", {"a": events}, {"a": 600}),
    )
    assert peak_mebibytes(lambda: evaluate(*dense)) < 30
    many = noisy_case(0, recordings=4, frames=30, frame_seconds=0.3, classes=[f"c{k}" for k in range(120)])
    assert peak_mebibytes(lambda: evaluate(*many)) < 10


def test_an_hour_long_recording_can_be_scored():
    scores, classes, reference = noisy_case(2, recordings=1, frames=56250, frame_seconds=0.064, classes="a", noise=0.05)
    assert Scorer(scores, classes, reference).psds(PSDS2).overall == 1


def test_soft_labels_are_scored_on_each_seconds_mean_and_from_above_one_half():
    values = np.zeros((48, 1))
    values[:4], values[4], values[8:12] = (
        0.5,
        1.0,
        0.1,
    )  # the second second has the highest peak, but not the highest mean
    rows = [Event(0, 1, "x", 0.9), Event(1, 2, "x", 0.5), Event(2, 3, "x", 0.6)]
    reference = Reference.from_events("soft", ["x"], {"a": rows}, {"a": 12})
    assert Scorer({"a": FrameScores.regular(values, 0.25, 12)}, ["x"], reference).mpauc().overall == pytest.approx(0.5)


def test_awkward_classes_and_touching_events():
    classes = ["onset", "mean", "a\\b", "absent"]
    rows = [Event(*span, label) for label in classes[:3] for span in ((0, 1), (1, 2), (0, 1.5))]
    reference = Reference.from_events("strong", classes, {"a": rows, "empty": []}, {"a": 4, "empty": 4})
    scores = {
        n: FrameScores(np.repeat([[v], [0.0]], 4, 1), np.array([0.0, 2, 4])) for n, v in (("a", 0.8), ("empty", 0.9))
    }
    report = evaluate(scores, classes, reference)
    assert (report["merged_events"], report["classes_without_events"]) == (6, ["absent"])
    assert (report["psds1"], report["psds1_without_empty_clips"]) == (0, 1)  # the false alarms in the empty clip count
    assert report["event_f1"] == report["intersection_f1"] == pytest.approx(2 / 3)


def test_fifty_thresholds_cannot_separate_close_scores():
    reference = Reference.from_events("strong", ["x"], {"a": [Event(0, 1, "x")]}, {"a": 4})
    report = evaluate({"a": FrameScores(np.array([[0.999], [0], [0.995], [0]]), np.arange(5.0))}, ["x"], reference)
    assert (report["psds1"], report["psds1_50_thresholds"]) == (1, 0)


def test_score_files_keep_every_float(tmp_path):
    scores = FrameScores.regular(np.random.default_rng(0).random((9, 2), np.float32) ** 9, 0.064, 0.55)
    write_scores(tmp_path / "a.tsv", scores, ['a "b", c', "1"])
    read, classes = read_scores(tmp_path / "a.tsv")
    assert classes == ['a "b", c', "1"] and (read.values.astype(np.float32) == scores.values).all()
    assert (read.edges == scores.edges).all()


def test_evaluate_reproduces_the_desed_table(real_data, tmp_path, capsys):
    shutil.unpack_archive(real_data / "desed_scores/scores.tar.xz", tmp_path, filter="data")
    labels, durations = (real_data / f"dcase_labels/validation{part}.tsv" for part in ("", "_durations"))
    assert cli("evaluate", "--labels", labels, "--scores", tmp_path / "scores", "--durations", durations, "--json") == 0
    report = json.loads(capsys.readouterr().out)
    expected = {"psds1": 0.33449, "psds1_without_empty_clips": 0.33513, "psds2": 0.52810, "mpauc": 0.72991}
    expected |= {"event_f1": 0.39993, "intersection_f1": 0.63732}
    assert {key: report[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert report["psds1_50_thresholds"] == pytest.approx(0.334, abs=1e-3)


def test_evaluate_refuses_missing_scores_and_unknown_classes(tmp_path, capsys):
    write(tmp_path / "scores/a.tsv", "onset\toffset\tdog\n0\t1\t0.9\n1\t2\t0\n")
    durations = write(tmp_path / "durations.tsv", "filename\tduration\na.wav\t2\nb.wav\t2\n")
    labels = write(tmp_path / "labels.tsv", HEADER + "a.wav\t0\t1\tdog\nb.wav\t0\t1\tdog\n")
    words = ["evaluate", "--labels", labels, "--scores", tmp_path / "scores", "--durations", durations]
    assert cli(*words) == 1 and "1 of 2" in capsys.readouterr().err
    assert cli(*words, "--allow_incomplete_test") == 0 and "coverage 50.0%" in capsys.readouterr().out
    write(labels, HEADER + "a.wav\t0\t1\tDog\n")
    assert cli(*words) == 1 and "Did you mean dog" in capsys.readouterr().err
    assert cli(*words, "--alias", "Dog", "dog", "--classes", "dog", "--json") == 0
    assert json.loads(capsys.readouterr().out)["psds1"] == 1
    write(durations, "filename\tduration\na.wav\t4\n")
    assert (
        cli(*words, "--alias", "Dog", "dog", "--classes", "dog") == 1 and "cover only a part" in capsys.readouterr().err
    )


def selection_case(recordings):
    """Each recording has one event of each class. `scores(hits)` finds class c only in the recordings hits[c]."""
    events = {str(index): [Event(1, 2, label) for label in "abc"] for index in range(recordings)}
    reference = Reference.from_events("strong", "abc", events, dict.fromkeys(events, 3))

    def scores(*hits):
        rows = {name: [[0] * 3, [int(name) in own for own in hits], [0] * 3] for name in events}
        return lambda source: {name: FrameScores(np.array(row, float), np.arange(4.0)) for name, row in rows.items()}

    return {"valid": reference}, scores


@pytest.mark.parametrize(
    ("recordings", "gain_in", "expected"),
    [(40, range(40), "special"), (8, range(8), "default"), (40, [*range(0, 40, 2), 1, 3], "default")],
    ids=["clear gain", "too few events", "gain in one half only"],
)
def test_a_class_gets_its_own_candidate_only_on_enough_evidence(recordings, gain_in, expected):
    references, scores = selection_case(recordings)
    candidates = {"default": scores(range(40), range(40), range(4)), "special": scores([], [], gain_in)}
    assert choose(candidates, "abc", references) == {"a": "default", "b": "default", "c": expected}
    assert choose(candidates, "abc", references, guard=False)["c"] == "special"


def test_tuning_smooths_dropouts_and_finds_a_low_threshold():
    values = np.full((100, 1), 0.05, np.float32)
    values[20:80] = 0.25
    values[22:78:3] = 0.0
    events = {name: [Event(2, 8, "x")] for name in "abcd"}
    references = {"valid": Reference.from_events("strong", ["x"], events, dict.fromkeys(events, 10))}
    scores = {"valid": dict.fromkeys(events, FrameScores.regular(values, 0.1, 10))}
    decoder = tune_decoder(candidate_decoders("auto", ["x"], 0.1, {"x": [0.1]}), scores, references)
    assert decoder.settings[0]["kind"] == "median" and 0.05 <= decoder.thresholds[0] < 0.25
    (event,) = decoder.events(scores["valid"]["a"])
    assert event[:2] == pytest.approx((2, 8), abs=0.15)
