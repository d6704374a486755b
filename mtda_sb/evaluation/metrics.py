"""PSDS, mpAUC and F1, through sed_scores_eval."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.intersections import class_deltas
from mtda_sb.evaluation.reference import Reference

with warnings.catch_warnings(action="ignore"):  # its import of pkg_resources warns
    from sed_scores_eval import collar_based, intersection_based
    from sed_scores_eval.intersection_based import intermediate_statistics as intersection_counts
    from sed_scores_eval.segment_based import intermediate_statistics as segment_counts

Scores = Mapping[str, FrameScores]
PSDS1 = {"dtc_threshold": 0.7, "gtc_threshold": 0.7}
PSDS2 = {"dtc_threshold": 0.1, "gtc_threshold": 0.1, "cttc_threshold": 0.3}
INTERSECTION = {"dtc_threshold": 0.5, "gtc_threshold": 0.5}
COLLARS = {"onset_collar": 0.2, "offset_collar": 0.2, "offset_collar_rate": 0.2}
FIFTY_THRESHOLDS = np.round(np.arange(0.01, 1, 0.02), 2)
MAX_FPR = 0.1
LONGEST_FOR_LIBRARY = 200  # frames; a set with a longer recording is counted by `intersections`
MAIN_METRIC = {"strong": "psds1", "soft": "mpauc", "weak": "clip_f1"}


class Result(NamedTuple):
    overall: float
    per_class: dict[str, float]
    curves: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # class -> (false positive axis, true positive rate)

    @classmethod
    def macro(cls, per_class: Mapping[str, float]) -> "Result":
        return cls(fmean(per_class.values()), {name: float(value) for name, value in per_class.items()})


def _without_repeats(scores: FrameScores) -> FrameScores:
    changes = np.flatnonzero(np.append(True, (scores.values[1:] != scores.values[:-1]).any(1)))
    return FrameScores(scores.values[changes], np.append(scores.edges[changes], scores.edges[-1]))


class Scorer:
    """Measures one set of scores, whose columns are `classes`, against a reference.

    sed_scores_eval sees the classes as "0", "1", ...: it reserves some names and characters.
    """

    def __init__(self, scores: Scores, classes: Sequence[str], reference: Reference) -> None:
        self.reference, self.classes = reference, reference.classes
        columns = [classes.index(name) for name in self.classes]
        self.keys = [str(index) for index in range(len(columns))]
        key = dict(zip(self.classes, self.keys, strict=True))
        self.truth = {
            name: [(e.onset, e.offset, key[e.label]) for e in rows] for name, rows in reference.events.items()
        }
        self.durations = dict(reference.durations)
        self.scores = {
            name: FrameScores(scores[name].values[:, columns].astype(np.float64), scores[name].edges)
            for name in self.truth
        }

    def _tables(self, scores: Scores) -> dict[str, pd.DataFrame]:
        columns = pd.Index(["onset", "offset", *self.keys])
        return {
            name: pd.DataFrame(np.column_stack([each.edges[:-1], each.edges[1:], each.values]), columns=columns)
            for name, each in scores.items()
        }

    def _named(self, by_key: Mapping[str, Any]) -> dict[str, Any]:
        return {name: by_key[key] for name, key in zip(self.classes, self.keys, strict=True)}

    def _deltas(self, scores: Scores, criteria: Mapping[str, float]) -> dict[str, Any]:
        if all(len(each.values) <= LONGEST_FOR_LIBRARY for each in scores.values()):
            return intersection_counts.intermediate_statistics_deltas(self._tables(scores), self.truth, **criteria)
        deltas = {}
        for name in scores:
            times = {k: np.array([e[:2] for e in self.truth[name] if e[2] == k]).reshape(-1, 2) for k in self.keys}
            deltas[name] = {
                key: class_deltas(
                    column, scores[name].edges, times[key], {k: t for k, t in times.items() if k != key}, **criteria
                )
                for key, column in zip(self.keys, scores[name].values.T, strict=True)
            }
        return deltas

    def psds(self, criteria: Mapping[str, float] = PSDS1, thresholds: np.ndarray | None = None) -> Result:
        """Over all thresholds, or over the given ones alone."""
        if len(self.classes) == 1:  # there is no other class to trigger
            criteria = {name: value for name, value in criteria.items() if name != "cttc_threshold"}
        scores = self.scores
        if thresholds is not None:
            scores = {n: FrameScores(np.searchsorted(thresholds, s.values) * 1.0, s.edges) for n, s in scores.items()}
        deltas = self._deltas(scores, criteria)
        if thresholds is not None:  # level 0 is below every threshold, so it is no operating point
            for by_class in deltas.values():
                for key, (levels, counts) in by_class.items():
                    by_class[key] = levels[levels > 0], {name: values[levels > 0] for name, values in counts.items()}
        alpha_ct = 0.5 if "cttc_threshold" in criteria else 0.0
        overall, per_class, _, curves = intersection_based.psds(
            None, self.truth, self.durations, deltas=deltas, **criteria, alpha_ct=alpha_ct, alpha_st=1.0, max_efpr=100.0
        )
        per_class = {name: float(value) for name, value in self._named(per_class).items()}
        return Result(float(overall), per_class, {name: (c[1], c[0]) for name, c in self._named(curves).items()})

    @cached_property
    def _segment_statistics(self) -> dict[str, Any]:
        """Per second. Against soft labels a second's score is its mean, as in DCASE 2024; otherwise its peak."""
        scores = self.scores
        if self.reference.kind == "soft":
            scores = {name: each.per_segment(1.0, self.durations[name]) for name, each in scores.items()}
        deltas = segment_counts.intermediate_statistics_deltas(self._tables(scores), self.truth, self.durations)
        return self._named(segment_counts.accumulated_intermediate_statistics_from_deltas(deltas))

    def mpauc(self) -> Result:
        """The area under the ROC curve up to a false positive rate of 0.1, divided by 0.1."""
        areas, curves = {}, {}
        for name, (_, counts) in self._segment_statistics.items():
            true_rate = counts["tps"][::-1] / max(counts["n_ref"], 1)
            false_rate = counts["fps"][::-1] / max(counts["fps"][0], 1)
            areas[name] = true_rate @ np.diff(np.minimum(false_rate, MAX_FPR), append=MAX_FPR) / MAX_FPR
            curves[name] = false_rate, true_rate
        return Result.macro(areas)._replace(curves=curves)

    def f1_curves(self, kind: str, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        """Per class, the intersection, segment or clip F1 of the scores above each threshold.

        thresholds: [classes, count]
        """
        if kind == "clip":
            statistics = self._clip_statistics()
        elif kind == "segment":
            statistics = self._segment_statistics
        else:
            deltas = self._deltas(self.scores, INTERSECTION)
            statistics = self._named(
                intersection_counts.accumulated_intermediate_statistics_from_deltas(deltas, self.truth)
            )
        curves = {}
        for (name, (levels, counts)), own in zip(statistics.items(), thresholds, strict=True):
            at = np.searchsorted(levels, own, side="right")
            curves[name] = (
                2 * counts["tps"][at] / np.maximum(counts["tps"][at] + counts["fps"][at] + counts["n_ref"], 1)
            )
        return curves

    def _clip_statistics(self) -> dict[str, Any]:
        """A recording's score is its peak: a class is tagged when an event of it is detected."""
        peaks = {name: FrameScores(s.values.max(0, keepdims=True), np.arange(2.0)) for name, s in self.scores.items()}
        truth = {name: [(0.0, 1.0, key) for key in {e[2] for e in events}] for name, events in self.truth.items()}
        deltas = segment_counts.intermediate_statistics_deltas(self._tables(peaks), truth, dict.fromkeys(truth, 1.0))
        return self._named(segment_counts.accumulated_intermediate_statistics_from_deltas(deltas))

    def f1(self, kind: str, thresholds: Mapping[str, float]) -> Result:
        """The event, intersection, segment or clip F1 at each class's threshold, by default 0.5."""
        levels = np.array([thresholds.get(name, 0.5) for name in self.classes])
        if kind != "event":
            return Result.macro({name: curve[0] for name, curve in self.f1_curves(kind, levels[:, None]).items()})
        binary = {n: _without_repeats(FrameScores(1.0 * (s.values > levels), s.edges)) for n, s in self.scores.items()}
        return Result.macro(self._named(collar_based.fscore(self._tables(binary), self.truth, 0.5, **COLLARS)[0]))

    def main(self) -> Result:
        """The metric by which models are chosen on this kind of label."""
        kind = self.reference.kind
        return self.psds() if kind == "strong" else self.mpauc() if kind == "soft" else self.f1("clip", {})


def evaluate(
    scores: Scores, classes: Sequence[str], reference: Reference, thresholds: Mapping[str, float] | None = None
) -> dict[str, Any]:
    """Every metric that the kind of label allows, overall and per class, as `results.json` holds them."""
    scorer, thresholds = Scorer(scores, classes, reference), thresholds or {}
    if reference.kind == "weak":
        results = {"clip_f1": scorer.f1("clip", thresholds)}
    else:
        results = {
            "psds1": scorer.psds(),
            "psds1_50_thresholds": scorer.psds(thresholds=FIFTY_THRESHOLDS),
            "psds2": scorer.psds(PSDS2),
            "mpauc": scorer.mpauc(),
            **{f"{kind}_f1": scorer.f1(kind, thresholds) for kind in ("event", "intersection", "segment")},
        }
    report: dict[str, Any] = {metric: result.overall for metric, result in results.items()}
    if "psds1" in report:
        eventful = reference.only(name for name, events in reference.events.items() if events)
        same = len(eventful.events) == len(reference.events)
        report["psds1_without_empty_clips"] = (
            report["psds1"] if same else Scorer(scores, classes, eventful).psds().overall
        )
    return report | {
        "per_class": {name: {m: result.per_class[name] for m, result in results.items()} for name in scorer.classes},
        "kind": reference.kind,
        "recordings": len(reference.events),
        "merged_events": reference.merged,
        "classes_without_events": [name for name in reference.wanted if name not in scorer.classes],
    }
