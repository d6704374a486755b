"""Chooses each class's decoder and threshold on validation scores."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

from mtda_sb.decoding.decoder import Decoder, Setting
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.metrics import Scorer, Scores
from mtda_sb.evaluation.reference import Reference
from mtda_sb.evaluation.selection import choose, deciding_sources
from mtda_sb.utils.errors import UserError, suggest

FAMILIES = ("auto", "none", "median", "adaptive_median", "boxes")
EVENT_SHARE = 1 / 7
LONGEST_MEDIAN = 5.0  # seconds; it bounds the look-ahead
MEDIAN_FRAMES = (7, 3, 15, 31)
BOX_FRAMES = (8, 6, 10)
BOX_RULES = [("relative", 2.0), ("relative", 1.5), ("relative", 3.0)] + [("absolute", x) for x in (0.15, 0.2, 0.3)]
THRESHOLDS = np.round(np.arange(0.01, 1, 0.01), 2)
OCCASION_SECONDS, PRIOR_OCCASIONS, MOST_PULL = 30, 10, 3  # a class that is seldom heard leans on the others' threshold
GOAL_THRESHOLDS = np.concatenate([[0.001, 0.002, 0.005], THRESHOLDS, [0.995, 0.998, 0.999]])
F1_KIND = {"strong": "intersection", "soft": "segment", "weak": "clip"}


def check_family(family: str) -> None:
    if family not in FAMILIES:
        raise UserError(f"There is no decoder {family!r}. {suggest(family, FAMILIES)}")


def candidate_decoders(
    family: str, classes: Sequence[str], frame_seconds: float, durations: Mapping[str, Sequence[float]]
) -> dict[str, Decoder]:
    """The decoders to choose from, the default first. `durations` are those of the training events."""
    check_family(family)

    def shared(kind: str, frames: int, **rest: float) -> list[Setting]:
        return [{"kind": kind, "seconds": round(frames * frame_seconds, 6), **rest}] * len(classes)

    typical = [median(durations.get(name) or [7 * frame_seconds / EVENT_SHARE]) for name in classes]
    families: dict[str, list[list[Setting]]] = {
        "adaptive_median": [
            [{"kind": "median", "seconds": round(min(EVENT_SHARE * length, LONGEST_MEDIAN), 6)} for length in typical]
        ],
        "none": [[{"kind": "none"}] * len(classes)],
        "median": [shared("median", frames) for frames in MEDIAN_FRAMES],
        "boxes": [shared("boxes", frames, **{rule: value}) for frames in BOX_FRAMES for rule, value in BOX_RULES],
    }
    return {
        f"{name} {index}": Decoder(classes, frame_seconds, settings, [0.5] * len(classes))
        for name, members in families.items()
        if family in ("auto", name)
        for index, settings in enumerate(members)
    }


def decode_all(decoder: Decoder, scores: Scores) -> dict[str, FrameScores]:
    return {name: decoder.decode(each) for name, each in scores.items()}


def tune_decoder(
    candidates: Mapping[str, Decoder],
    scores: Mapping[str, Scores],
    references: Mapping[str, Reference],
    prior: float = PRIOR_OCCASIONS,
) -> Decoder:
    """The decoder for raw validation `scores`. Both mappings are by source.

    For a class's threshold, the mean F1 of all classes counts as `prior` occasions of its own.
    """
    first = next(iter(candidates.values()))

    def decoded(decoder: Decoder, source: str) -> Scores:
        return decode_all(decoder, scores[source])

    chosen = choose({name: partial(decoded, each) for name, each in candidates.items()}, first.classes, references)
    settings = [candidates[chosen[label]].settings[index] for index, label in enumerate(first.classes)]
    decoder = Decoder(first.classes, first.frame_seconds, settings, first.thresholds)
    thresholds = dict.fromkeys(first.classes, 0.5)
    for sources, group in deciding_sources(references).items():
        curves = [
            Scorer(decoded(decoder, source), first.classes, references[source].about(group)).f1_curves(
                F1_KIND[references[source].kind], THRESHOLDS
            )
            for source in sources
        ]
        own = {label: np.mean([each[label] for each in curves], axis=0) for label in group}
        shared, occasions = np.mean(list(own.values()), axis=0), _occasions(references[source] for source in sources)
        for label in group:
            pull = min(prior / occasions[label], MOST_PULL)
            thresholds[label] = _threshold(own[label] + pull * shared)
    return Decoder(first.classes, first.frame_seconds, settings, list(thresholds.values()))


def _occasions(references: Iterable[Reference]) -> Counter[str]:
    """In how many stretches each class sounds. The many calls of one bird in one minute are little evidence."""
    stretches = {
        (number, name, event.onset // OCCASION_SECONDS, event.label)
        for number, reference in enumerate(references)
        for name, events in reference.events.items()
        for event in events
    }
    return Counter(label for *_, label in stretches)


def _threshold(f1: np.ndarray) -> float:
    """The middle of the thresholds that are nearly the best. The very best is often a lucky spike."""
    good = THRESHOLDS[f1 >= 0.98 * f1.max()]
    return float(good[len(good) // 2])


class Goal(NamedTuple):
    """What every class's threshold must achieve on validation."""

    min_precision: float | None = None
    max_false_alarms_per_hour: float | None = None


def meet_goal(
    goal: Goal, decoder: Decoder, scores: Mapping[str, Scores], references: Mapping[str, Reference]
) -> tuple[Decoder, list[str]]:
    """The decoder with the thresholds that find most within the goal, and the classes that cannot reach it.

    Such a class takes the threshold that comes nearest. One that validation lacks keeps its own.
    """
    thresholds, reached = dict(zip(decoder.classes, decoder.thresholds, strict=True)), set()
    for sources, group in deciding_sources(references).items():
        totals = {label: np.zeros((3, len(GOAL_THRESHOLDS))) for label in group}  # hits, false alarms, hours
        for source in sources:
            for each in Scorer(decode_all(decoder, scores[source]), decoder.classes, references[source].about(group)):
                counts = each.counts("clip" if references[source].kind == "weak" else "intersection")
                at = counts.above(GOAL_THRESHOLDS)
                totals[each.label] += np.broadcast_arrays(counts.hits[at], counts.false_alarms[at], each.hours)
        for label, (hits, false_alarms, hours) in totals.items():
            if not hits.any():
                continue
            shortfall = np.where(hits > 0, _shortfall(goal, hits, false_alarms, hours), np.inf)
            nearest = shortfall == shortfall.min()
            most = nearest & (hits == hits[nearest].max())
            best = GOAL_THRESHOLDS[most & (false_alarms == false_alarms[most].min())]
            thresholds[label] = float(best[len(best) // 2])
            if shortfall.min() == 0:
                reached.add(label)
    return replace(decoder, thresholds=list(thresholds.values())), [name for name in thresholds if name not in reached]


def _shortfall(goal: Goal, hits: np.ndarray, false_alarms: np.ndarray, hours: np.ndarray) -> np.ndarray:
    """0 where the goal is met."""
    shortfall = np.zeros(len(hits))
    if goal.min_precision is not None:
        shortfall += np.maximum(goal.min_precision - hits / np.maximum(hits + false_alarms, 1), 0)
    if goal.max_false_alarms_per_hour is not None:
        shortfall += np.maximum(false_alarms / hours - goal.max_false_alarms_per_hour, 0)
    return shortfall
