"""Scores as rows, for the terminal, the model card and the report."""

from collections.abc import Mapping
from typing import Any

from mtda_sb.utils.errors import first_few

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
    "events": "events",
}
MOST_CONFUSIONS = 5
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


def remarks(values: Mapping[str, Any]) -> list[str]:
    """Sentences on a source's figures: how far to trust them, which classes are confused, and which are left out."""
    sentences = []
    if intervals := values.get("intervals"):
        spans = (
            f"{title} {intervals[key][0]:.2f} to {intervals[key][1]:.2f}"
            for key, title in TITLES.items()
            if key in intervals
        )
        sentences.append(f"95% intervals: {', '.join(spans)}.")
    elif "intervals" in values:
        sentences.append(
            f"There is too little data ({values['events']} events) to say how far these figures can be trusted."
        )
    pairs = [(count, true, found) for found, own in values.get("confusions", {}).items() for true, count in own.items()]
    if pairs:
        worst = (f"{true} for {found} ({count})" for count, true, found in sorted(pairs, key=lambda pair: -pair[0]))
        sentences.append(f"False alarms that take one class for another: {first_few(worst, MOST_CONFUSIONS)}.")
    reasons = {
        "classes_without_events": "Left out, because they do not occur",
        "classes_without_negatives": "Left out of mpAUC, because they sound in every second",
    }
    return sentences + [f"{why}: {first_few(values[key], 30)}." for key, why in reasons.items() if values.get(key)]


def class_rows(values: Mapping[str, Any]) -> Rows:
    header, rows = metric_rows("class", values["per_class"])
    return header, [*rows, ["(all)", *(values[key] for key in TITLES if key in values)]]


def short_of_goal(results: Mapping[str, Any]) -> str:
    if not results["short_of_goal"]:
        return "Every class reaches the goal on validation."
    return (
        f"These classes cannot be shown to reach the goal on validation: {first_few(results['short_of_goal'], 100)}. "
        "Each has the threshold that comes nearest, or its usual one if it is never found there."
    )
