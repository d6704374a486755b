"""PSDS, mpAUC and F1 with DCASE's settings. Each equals sed_scores_eval's, which also joins the classes' PSD-ROCs."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.counts import Counts, clip_counts, event_f1, segment_counts
from mtda_sb.evaluation.intersections import CrossTriggers, Detections
from mtda_sb.evaluation.intervals import Bootstrap
from mtda_sb.evaluation.reference import Reference
from mtda_sb.evaluation.timeline import Timeline
from mtda_sb.labels.spans import SECOND, lengths

with warnings.catch_warnings(action="ignore"):  # its import of pkg_resources warns
    from sed_scores_eval.intersection_based.psds import (
        multi_class_psd_roc_from_single_class_psd_rocs,
        psds_from_psd_roc,
    )


class Criteria(NamedTuple):
    dtc: float
    gtc: float
    cttc: float | None = None


Scores = Mapping[str, FrameScores]
Curve = tuple[np.ndarray, np.ndarray]  # the false positive axis, and the true positive rate
PSDS1, PSDS2, INTERSECTION = Criteria(0.7, 0.7), Criteria(0.1, 0.1, 0.3), Criteria(0.5, 0.5)
ALPHA_CT, ALPHA_ST, MAX_PER_HOUR = 0.5, 1.0, 100.0
FIFTY_THRESHOLDS = np.round(np.arange(0.01, 1, 0.02), 2)
MAX_FPR = 0.1
HOUR = 3600 * SECOND
MAIN_METRIC = {"strong": "psds1", "soft": "mpauc", "weak": "clip_f1"}


class Result(NamedTuple):
    """A metric that is undefined for a class leaves it out. If it is for all, `overall` is None."""

    overall: float | None
    per_class: dict[str, float]
    curves: dict[str, Curve] = {}

    @classmethod
    def macro(cls, per_class: Mapping[str, float]) -> "Result":
        overall = fmean(per_class.values()) if per_class else None
        return cls(overall, {name: float(value) for name, value in per_class.items()})

    @classmethod
    def of_psd_rocs(cls, curves: Mapping[str, Curve]) -> "Result":
        rocs = {name: (true_rate, per_hour) for name, (per_hour, true_rate) in curves.items()}
        joined = multi_class_psd_roc_from_single_class_psd_rocs(rocs, alpha_st=ALPHA_ST, max_efpr=MAX_PER_HOUR)
        per_class = {name: float(psds_from_psd_roc(*roc, MAX_PER_HOUR)) for name, roc in rocs.items()}
        return cls(float(psds_from_psd_roc(*joined, MAX_PER_HOUR)), per_class, dict(curves))

    @classmethod
    def of_rocs(cls, curves: Mapping[str, Curve | None]) -> "Result":
        """The area under each ROC curve up to a false positive rate of 0.1, divided by 0.1."""
        defined = {name: curve for name, curve in curves.items() if curve is not None}
        areas = {
            name: true_rate @ np.diff(np.minimum(false_rate, MAX_FPR), append=MAX_FPR) / MAX_FPR
            for name, (false_rate, true_rate) in defined.items()
        }
        return cls.macro(areas)._replace(curves=defined)


def _best_at_each_cost(per_hour: np.ndarray, true_rate: np.ndarray) -> Curve:
    affordable = per_hour <= MAX_PER_HOUR
    per_hour, true_rate = per_hour[affordable], true_rate[affordable]
    order = np.lexsort((-true_rate, per_hour))
    best = np.maximum.accumulate(true_rate[order])
    gains = np.append(True, np.diff(best) > 0)
    return per_hour[order][gains], best[gains]


class ClassScorer:
    """One class's curves and counts. What several metrics need is computed once."""

    def __init__(self, scorer: "Scorer", label: str) -> None:
        self.label, self._scorer, self._track = label, scorer, scorer.timeline.track(label)
        self._counts: dict[Criteria, Counts] = {}
        self.hours = float(lengths(self._track.scored).sum()) / HOUR

    @cached_property
    def _detections(self) -> Detections:
        return Detections(self._track)

    def intersections(self, criteria: Criteria) -> Counts:
        if criteria not in self._counts:
            self._counts[criteria] = self._detections.counts(criteria.dtc, criteria.gtc)
        return self._counts[criteria]

    @cached_property
    def segments(self) -> Counts:
        """Against soft labels a second's score is its mean, as in DCASE 2024; otherwise its peak."""
        by_mean = self._scorer.reference.kind == "soft"
        return segment_counts(self._track, self._scorer.timeline.recordings, by_mean)

    def counts(self, kind: str) -> Counts:
        if kind == "clip":
            return clip_counts(self._track, self._scorer.timeline.recording_of(self._track.scored))
        return self.segments if kind == "segment" else self.intersections(INTERSECTION)

    def f1(self, kind: str, threshold: float) -> float:
        if kind == "event":
            return event_f1(self._track, threshold)
        return float(self.counts(kind).f1(np.array(threshold)))

    def at_threshold(self, threshold: float) -> dict[str, float]:
        """Events are matched as for the intersection F1."""
        counts = self.intersections(INTERSECTION)
        at = counts.above(np.array(threshold))
        hits, false_alarms = float(counts.hits[at]), float(counts.false_alarms[at])
        return {
            **({"precision": hits / (hits + false_alarms)} if hits + false_alarms else {}),
            "recall": hits / counts.positives,
            "false_alarms_per_hour": false_alarms / self.hours,
        }

    def confusions(self, threshold: float) -> dict[str, int]:
        """How many of the false alarms lie on the events of each other class."""
        level = int(self.intersections(INTERSECTION).above(np.array(threshold)))
        false_alarms = self._detections.false_alarms_at(level, INTERSECTION.dtc)
        return self._scorer.cross_triggers.counts(self.label, false_alarms, INTERSECTION.dtc)

    def resample(self, bootstrap: Bootstrap, threshold: float) -> None:
        """Add this class's headline figures in every draw."""
        kind = "clip" if self._scorer.reference.kind == "weak" else "intersection"
        counts, hours = self.counts(kind), bootstrap.hours(self._track.scored)
        at = bootstrap.tally(counts, counts.above(np.array([threshold])))
        bootstrap.add(f"{kind}_f1", 2 * at.hits / (2 * at.hits + at.misses + at.false_alarms))
        if kind == "clip":
            return
        bootstrap.add("recall", at.recall)
        bootstrap.add("false_alarms_per_hour", at.false_alarms / hours)
        if "precision" in self.at_threshold(threshold):
            bootstrap.add("precision", at.hits / (at.hits + at.false_alarms))
        curve = bootstrap.curve(self.intersections(PSDS1), MAX_PER_HOUR * self.hours)
        bootstrap.add_curve("psds1", curve.false_alarms / (MAX_PER_HOUR * hours), curve.recall, less_spread=True)
        if negatives := self.segments.false_alarms[0]:
            curve = bootstrap.curve(self.segments, MAX_FPR * negatives)
            bootstrap.add_curve(
                "mpauc", curve.false_alarms / (MAX_FPR * bootstrap.negatives(self.segments)), curve.recall
            )

    def psd_roc(self, criteria: Criteria, thresholds: np.ndarray | None = None) -> Curve:
        """Over all thresholds, or over the given ones alone."""
        counts = self.intersections(criteria)
        per_hour = counts.false_alarms * (HOUR / lengths(self._track.scored).sum())
        if criteria.cttc is not None:
            per_hour = per_hour + ALPHA_CT * self._cross_triggers_per_hour(criteria, per_hour <= MAX_PER_HOUR)
        at = slice(None) if thresholds is None else np.append(counts.above(thresholds), -1)
        return _best_at_each_cost(per_hour[at], counts.hits[at] / counts.positives)

    def _cross_triggers_per_hour(self, criteria: Criteria, needed: np.ndarray) -> np.ndarray:
        """Per level. It is right only at the `needed` ones, which spares the countless false alarms of the rest."""
        assert criteria.cttc is not None
        found = self._detections
        needed_below = np.append(0, np.cumsum(needed))
        chosen = found.are_false(criteria.dtc) & (needed_below[found.born + 1] > needed_below[found.grows + 1])
        rates = np.zeros(len(chosen))
        rates[chosen] = self._scorer.cross_triggers.rates(self.label, found.spans[chosen], criteria.cttc) * HOUR
        return np.round(found.total(rates), 9)

    def psd_roc_without_empty_clips(self) -> Curve:
        timeline, found, counts = self._scorer.timeline, self._detections, self.intersections(PSDS1)
        eventful, scored = self._scorer.eventful, self._track.scored
        false_alarms = found.total(found.are_false(PSDS1.dtc) & eventful[timeline.recording_of(found.spans)])
        time = lengths(scored)[eventful[timeline.recording_of(scored)]].sum()
        return _best_at_each_cost(false_alarms * (HOUR / time), counts.hits / counts.positives)

    def roc(self) -> Curve | None:
        """On seconds. A class that sounds in every second has none."""
        counts = self.segments
        if not counts.false_alarms[0]:
            return None
        false_rate, true_rate = counts.false_alarms[::-1] / counts.false_alarms[0], counts.hits[::-1]
        kept = np.searchsorted(false_rate, MAX_FPR, "right") + 1
        return false_rate[:kept].copy(), true_rate[:kept] / max(counts.positives, 1)


class Scorer:
    """Measures one set of scores, whose columns are `classes`, against a reference."""

    def __init__(self, scores: Scores, classes: Sequence[str], reference: Reference) -> None:
        self.reference, self.classes = reference, reference.classes
        self.timeline = Timeline(scores, classes, reference)
        self.eventful = np.array([bool(events) for events in reference.events.values()])

    @cached_property
    def cross_triggers(self) -> CrossTriggers:
        return CrossTriggers(self.timeline.events)

    def __iter__(self) -> Iterator[ClassScorer]:
        """One class at a time, so that memory does not grow with their number."""
        return (ClassScorer(self, label) for label in self.classes)

    def psds(self, criteria: Criteria = PSDS1) -> Result:
        return Result.of_psd_rocs({each.label: each.psd_roc(criteria) for each in self})

    def mpauc(self) -> Result:
        return Result.of_rocs({each.label: each.roc() for each in self})

    def f1_curves(self, kind: str, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        """Per class, the intersection, segment or clip F1 of the scores above each threshold."""
        return {each.label: each.counts(kind).f1(thresholds) for each in self}

    def f1(self, kind: str, thresholds: Mapping[str, float]) -> Result:
        """The event, intersection, segment or clip F1 at each class's threshold, by default 0.5."""
        return Result.macro({each.label: each.f1(kind, thresholds.get(each.label, 0.5)) for each in self})

    def main(self) -> Result:
        """The metric by which models are chosen on this kind of label."""
        kind = self.reference.kind
        if kind == "strong":
            return self.psds()
        return self.mpauc() if kind == "soft" else self.f1("clip", {})


class _Figures:
    """Collects one class after another."""

    def __init__(self) -> None:
        self.psd_rocs: dict[str, dict[str, Curve]] = defaultdict(dict)
        self.rocs: dict[str, Curve | None] = {}
        self.means: dict[str, dict[str, float]] = defaultdict(dict)

    def add_timed(self, each: ClassScorer, threshold: float) -> None:
        self.psd_rocs["psds1"][each.label] = each.psd_roc(PSDS1)
        self.psd_rocs["psds1_50_thresholds"][each.label] = each.psd_roc(PSDS1, FIFTY_THRESHOLDS)
        self.psd_rocs["psds1_without_empty_clips"][each.label] = each.psd_roc_without_empty_clips()
        self.psd_rocs["psds2"][each.label] = each.psd_roc(PSDS2)
        self.rocs[each.label] = each.roc()
        for kind in ("event", "intersection", "segment"):
            self.means[f"{kind}_f1"][each.label] = each.f1(kind, threshold)
        rates = each.at_threshold(threshold)
        for metric in ("precision", "recall", "false_alarms_per_hour"):
            self.means[metric] |= {each.label: rates[metric]} if metric in rates else {}

    def results(self) -> dict[str, Result]:
        results = {metric: Result.of_psd_rocs(curves) for metric, curves in self.psd_rocs.items()}
        if self.rocs:
            results["mpauc"] = Result.of_rocs(self.rocs)
        return results | {metric: Result.macro(values) for metric, values in self.means.items()}


def evaluate(
    scores: Scores, classes: Sequence[str], reference: Reference, thresholds: Mapping[str, float] | None = None
) -> dict[str, Any]:
    """Every metric that the kind of label allows, overall and per class, as `results.json` holds them."""
    scorer, figures = Scorer(scores, classes, reference), _Figures()
    bootstrap = Bootstrap(scorer.timeline, whole_recordings=reference.kind == "weak")
    confusions = {}
    for each in scorer:
        threshold = (thresholds or {}).get(each.label, 0.5)
        if reference.kind == "weak":
            figures.means["clip_f1"][each.label] = each.f1("clip", threshold)
        else:
            figures.add_timed(each, threshold)
            confusions[each.label] = each.confusions(threshold)
        if bootstrap.has_enough:
            each.resample(bootstrap, threshold)
    results = figures.results()
    overall = {metric: result.overall for metric, result in results.items()}
    results.pop("psds1_without_empty_clips", None)
    events = {name: len(own) for name, own in scorer.timeline.events.items()}
    per_class = {
        name: {metric: result.per_class.get(name) for metric, result in results.items()} | {"events": events[name]}
        for name in scorer.classes
    }
    return overall | {
        "events": sum(events.values()),
        "intervals": bootstrap.intervals(overall),
        "per_class": per_class,
        "confusions": {name: own for name, own in confusions.items() if own},
        "kind": reference.kind,
        "recordings": len(reference.events),
        "merged_events": reference.merged,
        "classes_without_events": [name for name in reference.wanted if name not in per_class],
        "classes_without_negatives": [name for name, own in per_class.items() if own.get("mpauc", 0) is None],
    }
