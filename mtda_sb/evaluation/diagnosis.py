"""Tells a user when a run has learnt nothing, and what to look at."""

from collections.abc import Mapping
from typing import Any

from mtda_sb.evaluation.metrics import MAIN_METRIC
from mtda_sb.utils.errors import first_few

# By kind of label: a model that reaches every figure of one row has learnt something. Guessing gives an mpAUC of 0.05.
# PSDS1 allows 100 false alarms an hour, so on dense song it stays at 0 for a model that finds half of the events.
SIGNS_OF_LEARNING = {
    "strong": [{"psds1": 0.02}, {"intersection_f1": 0.2, "mpauc": 0.2}],
    "soft": [{"mpauc": 0.1}],
    "weak": [{"clip_f1": 0.02}],
}
CAUSES = """Likely causes:
  - The labels do not fit the audio. Look at report.html, or at `mtda-sb detect MODEL AUDIO --plot --labels LABELS`.
  - Sounds were left unlabelled, and count as false alarms.
  - The events are too short for the frames, or too high for the sample rate. `mtda-sb check` lists their lengths.
  - There are too few examples, or too few steps. Label more, or raise --number_of_epochs."""


def _has_learnt(figures: Mapping[str, Any], kind: str) -> bool:
    if figures[MAIN_METRIC[kind]] is None:
        return False
    defined = {name for name, value in figures.items() if value is not None}  # song in every second has no mpAUC
    return any(all(figures[name] >= row[name] for name in row.keys() & defined) for row in SIGNS_OF_LEARNING[kind])


def diagnose(results: Mapping[str, Any]) -> str | None:
    """None unless no validation source shows a sign of learning."""
    learnt: dict[str, bool] = {}
    for values in results["valid"].values():
        if _has_learnt(values, values["kind"]):
            return None
        for name, own in values["per_class"].items():
            if own[MAIN_METRIC[values["kind"]]] is not None:
                learnt[name] = learnt.get(name, False) or _has_learnt(own, values["kind"])
    if not learnt:
        return None
    which = f" about {first_few((name for name in learnt if not learnt[name]), 10)}" if any(learnt.values()) else ""
    if all(learnt.values()):
        return f"The validation score is about 0: the model has learnt almost nothing. {CAUSES}"
    return f"The validation score is about 0: the model has learnt nothing{which}. {CAUSES}"
