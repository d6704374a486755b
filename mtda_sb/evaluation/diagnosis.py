"""Tells a user when a run has learnt nothing, and what to look at."""

from collections.abc import Mapping
from typing import Any

from mtda_sb.evaluation.metrics import MAIN_METRIC
from mtda_sb.utils.errors import first_few

ABOUT_ZERO = {"psds1": 0.02, "mpauc": 0.1, "clip_f1": 0.02}  # guessing gives an mpAUC of 0.05
CAUSES = """Likely causes:
  - The labels do not fit the audio. Look at report.html, or at `mtda-sb detect MODEL AUDIO --plot --labels LABELS`.
  - Sounds were left unlabelled, and count as false alarms.
  - The events are too short for the frames, or too high for the sample rate. `mtda-sb check` lists their lengths.
  - There are too few examples, or too few steps. Label more, or raise --number_of_epochs."""


def diagnose(results: Mapping[str, Any]) -> str | None:
    """None unless every validation source's main metric is about 0."""
    learnt: dict[str, bool] = {}
    for values in results["valid"].values():
        metric = MAIN_METRIC[values["kind"]]
        if (values[metric] or 0) >= ABOUT_ZERO[metric]:
            return None
        for name, own in values["per_class"].items():
            if own[metric] is not None:
                learnt[name] = learnt.get(name, False) or own[metric] >= ABOUT_ZERO[metric]
    if not learnt:
        return None
    which = f" about {first_few((name for name in learnt if not learnt[name]), 10)}" if any(learnt.values()) else ""
    if all(learnt.values()):
        return f"The validation score is about 0: the model has learnt almost nothing. {CAUSES}"
    return f"The validation score is about 0: the model has learnt nothing{which}. {CAUSES}"
