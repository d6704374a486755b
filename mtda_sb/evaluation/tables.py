"""Scores as rows, for the terminal, the model card and the report."""

from collections.abc import Mapping
from typing import Any

TITLES = {
    "psds1": "PSDS1",
    "psds1_50_thresholds": "PSDS1 (50)",
    "psds2": "PSDS2",
    "mpauc": "mpAUC",
    "event_f1": "event F1",
    "intersection_f1": "intersection F1",
    "segment_f1": "segment F1",
    "clip_f1": "clip F1",
    "precision": "precision",
    "recall": "recall",
    "false_alarms_per_hour": "false alarms/h",
}
Rows = tuple[list[str], list[list[object]]]


def metric_rows(first: str, scores: Mapping[str, Mapping[str, Any]]) -> Rows:
    titles = TITLES | {"coverage": "coverage"}
    keys = [key for key in titles if any(key in values for values in scores.values())]
    return [first, *(titles[key] for key in keys)], [[name, *map(values.get, keys)] for name, values in scores.items()]


def summary_rows(results: Mapping[str, Any]) -> Rows:
    """Each validation and test source after the decoder, and each test source before it too."""
    scores = {}
    for split in ("valid", "test"):
        for name, values in results.get(split, {}).items():
            scores[f"{split}/{name}"] = values
            if split == "test" or "test" not in results:
                scores[f"{split}/{name}, raw scores"] = values["raw"]
    return metric_rows("source", scores)


def left_out(values: Mapping[str, Any]) -> list[str]:
    """A sentence for each reason why a source's means leave classes out."""
    reasons = {
        "classes_without_events": "Left out, because they do not occur",
        "classes_without_negatives": "Left out of mpAUC, because they sound in every second",
    }
    return [f"{reason}: {', '.join(values[key])}." for key, reason in reasons.items() if values.get(key)]


def class_rows(values: Mapping[str, Any]) -> Rows:
    header, rows = metric_rows("class", values["per_class"])
    return header, [*rows, ["(all)", *(values[key] for key in TITLES if key in values)]]
