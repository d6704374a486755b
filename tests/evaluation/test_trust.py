"""The figures that people act on: rates at a threshold, intervals, goals, and other tools' events."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import HEADER, TRUTH, cli, results_of, train, write

from mtda_sb.decoding.decoder import Decoder
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.event_tables import as_scores
from mtda_sb.evaluation.inputs import Truth, from_score_files
from mtda_sb.evaluation.metrics import evaluate
from mtda_sb.evaluation.reference import Reference
from mtda_sb.evaluation.tuning import Goal, candidate_decoders, meet_goal, tune_decoder
from mtda_sb.labels.records import Event

LABELS = HEADER + "a.wav\t0\t4\tdog\na.wav\t10\t14\tdog\na.wav\t20\t24\tcat\nb.wav\t0\t4\tdog\nb.wav\t30\t34\tcat\n"
# A hit, half a dog (a hit), a cat taken for a dog, a dog in silence, and a cat. b.wav has no detection.
FOUND = [(0, 4, "dog", 0.9), (10, 12, "dog", 0.6), (20, 24, "dog", 0.7), (40, 41, "dog", 0.2), (21, 25, "cat", 0.8)]


def figures(capsys, *words):
    capsys.readouterr()
    assert cli("evaluate", "--json", *words) == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture
def truth(tmp_path):
    durations = write(tmp_path / "durations.tsv", "filename\tduration\na.wav\t900\nb.wav\t900\n")
    return ["--labels", write(tmp_path / "labels.tsv", LABELS), "--durations", durations]


def found_table(path, separator=","):
    rows = [("File", "Start (s)", "End (s)", "Species", "Confidence"), *(("A.WAV", *event) for event in FOUND)]
    return write(path, "".join(separator.join(map(str, row)) + "\r\n" for row in rows))


def test_a_case_worked_out_on_paper(truth, tmp_path, capsys):
    values = figures(capsys, *truth, "--events", found_table(tmp_path / "found.csv"))
    rates = ("precision", "recall", "false_alarms_per_hour", "events")
    assert [values["per_class"]["dog"][key] for key in rates] == pytest.approx([2 / 4, 2 / 3, 4, 3])
    assert [values["per_class"]["cat"][key] for key in rates] == pytest.approx([1, 1 / 2, 0, 2])
    assert values["confusions"] == {"dog": {"cat": 1}} and values["intervals"] is None
    stricter = figures(capsys, *truth, "--events", tmp_path / "found.csv", "--threshold", "dog=0.65")
    assert [stricter["per_class"]["dog"][key] for key in rates] == pytest.approx([1 / 2, 1 / 3, 2, 3])
    assert stricter["per_class"]["cat"] == values["per_class"]["cat"]
    cli("evaluate", *truth, "--events", tmp_path / "found.csv")
    text = capsys.readouterr().out
    assert "too little data (5 events)" in text and "cat for dog (1)" in text


def test_events_of_other_names_or_recordings_are_a_question(truth, tmp_path, capsys):
    table = write(tmp_path / "found.tsv", HEADER + "a.wav\t0\t4\tCanis\n")
    assert cli("evaluate", *truth, "--events", table) == 1
    assert "--events_setting 'rename: {Canis: cat}'" in capsys.readouterr().err
    renamed = figures(capsys, *truth, "--events", table, "--events_setting", "rename: {Canis: dog}")
    assert [own["recall"] for own in renamed["per_class"].values()] == pytest.approx([0, 1 / 3])
    assert cli("evaluate", *truth, "--events", write(table, HEADER + "c.wav\t0\t4\tdog\n")) == 1
    assert "names none of the labelled recordings" in capsys.readouterr().err
    assert cli("evaluate", *truth, "--events", write(table, "filename,onset,offset\na.wav,0,4\n")) == 1
    assert "Pass as --events_setting:\n    default_label" in capsys.readouterr().err
    assert figures(capsys, *truth, "--events", write(table, HEADER))["recall"] == 0


@pytest.mark.parametrize("tool, f1", [("deepsqueak", 0.923), ("mupet", 0.922), ("vocalmat", 0.918), ("msa2", 0.871)])
def test_the_published_detections_of_other_tools(real_data, capsys, tool, f1):
    folder = real_data / "mouse_usv"
    values = figures(
        capsys, "--labels", folder / "test.tsv", "--audio", folder / "test", "--events", folder / f"peers/{tool}.tsv"
    )
    assert values["intersection_f1"] == pytest.approx(f1, abs=5e-4) and values["events"] == 68


def test_rates_equal_the_librarys_on_a_real_system(real_data, tmp_path):
    from sed_scores_eval import intersection_based

    shutil.unpack_archive(real_data / "desed_scores/scores.tar.xz", tmp_path, filter="data")
    labels = real_data / "dcase_labels"
    truth = Truth(labels / "validation.tsv", labels / "validation_durations.tsv")
    scores, classes, reference, *_ = from_score_files(truth, tmp_path / "scores")
    ours = evaluate(scores, classes, reference)
    tables = {
        name: pd.DataFrame(
            np.column_stack([s.edges[:-1], s.edges[1:], s.values]), columns=["onset", "offset", *classes]
        )
        for name, s in scores.items()
    }
    events = {name: [event[:3] for event in own] for name, own in reference.events.items()}
    _, precision, recall, counts = intersection_based.fscore(tables, events, 0.5, dtc_threshold=0.5, gtc_threshold=0.5)
    hours = sum(reference.durations.values()) / 3600
    for name, own in ours["per_class"].items():
        theirs = [precision[name], recall[name], counts[name]["fps"] / hours, counts[name]["n_ref"]]
        assert [own[key] for key in ("precision", "recall", "false_alarms_per_hour", "events")] == pytest.approx(theirs)
    assert all(low < ours[key] < high for key, (low, high) in ours["intervals"].items())


def test_a_model_scores_as_in_its_runs_test(run, corpus, capsys):
    test = corpus.parent / "test"
    values = figures(capsys, "--model", run, "--labels", test / "home.tsv", "--audio", test / "home")
    stored = results_of(run)["test"]["home"]
    for key in ("psds1", "intersection_f1", "precision", "recall", "false_alarms_per_hour", "events"):
        assert values[key] == pytest.approx(stored[key])


def simulated(generator, recordings, minutes):
    """Each minute has a difficulty of its own, which its events and false alarms share."""
    scores, events = {}, {}
    for name in map(str, range(recordings)):
        found, events[name] = [], []
        for minute in range(minutes):
            ease = generator.normal(0, 0.6)
            for second in 60 * minute + 3 * generator.permutation(20)[: generator.poisson(9)]:
                span, is_real = (second + 0.5, second + 2.0, "ab"[generator.integers(2)]), generator.random() < 0.45
                events[name] += [Event(*span)] * is_real
                found.append(Event(*span, 1 / (1 + np.exp(-generator.normal((1 + ease) * (2 * is_real - 1), 1.2)))))
        scores[name] = as_scores(found, {"a": 0, "b": 1}, 60 * minutes)
    return evaluate(scores, "ab", Reference.from_events("strong", "ab", events, dict.fromkeys(events, 60 * minutes)))


@pytest.mark.parametrize("recordings, minutes", [(40, 1), (2, 20)])
def test_the_intervals_cover_the_truth_about_95_times_in_100(recordings, minutes):
    generator = np.random.default_rng(0)
    truth = simulated(generator, 200, 60)
    trials = [simulated(generator, recordings, minutes)["intervals"] for _ in range(200)]
    coverage = {key: np.mean([own[key][0] <= truth[key] <= own[key][1] for own in trials]) for key in trials[0]}
    assert len(coverage) == 6 and all(0.91 <= share <= 0.99 for share in coverage.values()), coverage


def test_a_flawless_score_on_few_events_is_not_certain():
    events = {str(number): [Event(1, 2, "a")] for number in range(30)}
    scores = {name: as_scores(own, {"a": 0}, 10) for name, own in events.items()}
    values = evaluate(scores, "a", Reference.from_events("strong", "a", events, dict.fromkeys(events, 10)))
    assert values["recall"] == 1 and 0.88 < values["intervals"]["recall"][0] < 0.95  # Jeffreys' interval: 0.92
    assert values["intervals"]["false_alarms_per_hour"][1] > 20


@pytest.mark.parametrize(
    "goal, lowest, highest, short",
    [
        (Goal(min_precision=0.9), 0.7, 0.8, ["b", "c"]),
        (Goal(min_precision=0.7), 0.3, 0.6, ["b", "c"]),
        (Goal(max_false_alarms_per_hour=0), 0.7, 0.8, ["b", "c"]),
        (Goal(max_false_alarms_per_hour=2), 0.1, 0.2, ["c"]),
    ],
)
def test_a_goal_gives_the_most_hits_within_it(goal, lowest, highest, short):
    ranked = {"a": [(0.9, 1), (0.8, 1), (0.7, 0), (0.6, 1), (0.3, 0), (0.2, 1), (0.1, 0)], "b": [(0.9, 0), (0.5, 1)]}
    values, events = np.zeros((3600, 3)), []
    for column, (label, hits) in enumerate(ranked.items()):
        for position, (score, is_real) in enumerate(hits):
            values[2 * position, column] = score
            events += [Event(2 * position, 2 * position + 1, label)] * is_real
    references = {"valid": Reference.from_events("strong", "abc", {"r": events}, {"r": 3600})}
    decoder = Decoder("abc", 1.0, [{"kind": "none"}] * 3, [0.5] * 3)
    tuned, unreached = meet_goal(goal, decoder, {"valid": {"r": FrameScores.regular(values, 1, 3600)}}, references)
    assert lowest <= tuned.thresholds[0] < highest and tuned.thresholds[1] < 0.5 and unreached == short


def test_a_tuned_goal_is_met_and_stays_with_the_run(run, corpus, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "report.html").unlink()
    assert cli("tune", copy, "--min_precision", 1, "--decoder", "none") == 0
    results = results_of(copy)
    assert "the goal on validation" in capsys.readouterr().out and results["goal"]["min_precision"] == 1
    reached = [
        own for name, own in results["valid"]["home"]["per_class"].items() if name not in results["short_of_goal"]
    ]
    assert reached and all(own["precision"] == 1 for own in reached)
    again = train(corpus, copy, "--steps_per_epoch", 100, "--number_of_epochs", 2, "--decoder", "auto", "--test_only")
    assert again["decoder"] == results["decoder"] and again["goal"] == results["goal"]
    assert cli("tune", copy, "--decoder", "none") == 0 and "goal" not in results_of(copy)


def test_detect_takes_a_threshold_per_class(run, recording, capsys):
    def found(*thresholds):
        assert cli("detect", *(word for each in thresholds for word in ("--threshold", each)), run, recording) == 0
        return {line.split("\t")[3] for line in capsys.readouterr().out.splitlines()[1:]}

    assert found() >= {label for *_, label in TRUTH}
    assert found("low=1") == found() - {"low"} and found("low=0.5", 1) == {"low"}
    assert cli("detect", run, recording, "--threshold", "lov=1") == 1 and "mean low" in capsys.readouterr().err


@pytest.mark.parametrize("seconds_apart, own", [(2, False), (60, True)])
def test_a_class_that_is_heard_on_few_occasions_leans_on_the_others_threshold(seconds_apart, own):
    values, events = np.zeros((3000, 2)), []
    for number in range(0, 40 * seconds_apart, seconds_apart):  # a is best above 0.6, by a little
        events += [Event(number, number + 1, "a")] * (number < 34 * seconds_apart)
        values[number, 0] = 0.9 if number < 34 * seconds_apart else 0.6
    for number in range(0, 2400, 60):
        events.append(Event(number, number + 1, "b"))
        values[number, 1] = 0.3 if number < 1200 else 0.9
    references = {"valid": Reference.from_events("strong", "ab", {"r": events}, {"r": 3000})}
    scores = {"valid": {"r": FrameScores.regular(values, 1, 3000)}}
    tuned = tune_decoder(candidate_decoders("none", "ab", 1.0, {}), scores, references)
    assert (tuned.thresholds[0] >= 0.6) == own and tuned.thresholds[1] < 0.3
