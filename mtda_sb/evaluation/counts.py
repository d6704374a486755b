"""Hits and false alarms on seconds, on whole recordings and within collars, as sed_scores_eval counts them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from mtda_sb.evaluation.timeline import Track
from mtda_sb.labels.spans import SECOND, covered, cut_at_seconds, expand, lengths, overlaps

COLLAR, COLLAR_SHARE = SECOND // 5, 0.2
ROUNDING = 500  # nanoseconds; sed_scores_eval compares times to the microsecond


class Changes(NamedTuple):
    """What a count is made of. Each amount counts at its rank's level and at all lower ones, and lies at a time."""

    ranks: np.ndarray
    amounts: np.ndarray
    times: np.ndarray


class Counts:
    """Entry i is for the scores of at least `levels[i]`. The levels rise, and the last is infinite."""

    def __init__(self, levels: np.ndarray, hits: Changes, false_alarms: Changes, positive_times: np.ndarray) -> None:
        self.levels, self.hit_changes, self.false_alarm_changes = levels, hits, false_alarms
        self.hits = at_or_above(hits.ranks, hits.amounts, len(levels))
        self.false_alarms = at_or_above(false_alarms.ranks, false_alarms.amounts, len(levels))
        self.positive_times, self.positives = positive_times, len(positive_times)

    def above(self, thresholds: np.ndarray) -> np.ndarray:
        """The entries for the scores above each threshold."""
        return np.searchsorted(self.levels, thresholds, "right")

    def f1(self, thresholds: np.ndarray) -> np.ndarray:
        at = self.above(thresholds)
        return 2 * self.hits[at] / np.maximum(self.hits[at] + self.false_alarms[at] + self.positives, 1)


def at_or_above(ranks: np.ndarray, weights: np.ndarray, levels: int) -> np.ndarray:
    """Per level, the sum of the weights whose rank is that level's or higher. Rank -1 counts nowhere."""
    return np.cumsum(np.bincount(ranks + 1, weights, levels + 1)[:0:-1])[::-1]


def _unit_counts(scores: np.ndarray, positive: np.ndarray, times: np.ndarray) -> Counts:
    levels, ranks = np.unique(scores, return_inverse=True)
    hits, false_alarms = (Changes(ranks[own], np.ones(own.sum()), times[own]) for own in (positive, ~positive))
    return Counts(np.append(levels, np.inf), hits, false_alarms, times[positive])


def _peaks(track: Track, spans: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The highest score within each unit's spans, and zero where no score reaches."""
    rows, frames, _ = overlaps(spans, track.frames)
    peaks = np.full(units.max() + 1, -np.inf)
    np.maximum.at(peaks, units[rows], track.scores[frames])
    return np.where(np.isfinite(peaks), peaks, 0.0)


def _means(track: Track, spans: np.ndarray, units: np.ndarray) -> np.ndarray:
    rows, frames, shared = overlaps(spans, track.frames)
    weights, count = lengths(shared).astype(float), units.max() + 1
    area = np.bincount(units[rows], weights * track.scores[frames], count)
    return np.round(area / np.maximum(np.bincount(units[rows], weights, count), 1), 9)


def _positive(track: Track, spans: np.ndarray, units: np.ndarray) -> np.ndarray:
    return np.bincount(units, covered(spans, track.events)) > 0


def segment_counts(track: Track, recordings: np.ndarray, by_mean: bool) -> Counts:
    """Per second. A second's score is its peak, or its time-weighted mean."""
    spans, _ = cut_at_seconds(track.scored)
    starts, units = np.unique(spans[:, 0] // SECOND, return_inverse=True)
    is_last = np.isin(spans[:, 1], recordings[:, 1])
    spans[is_last, 1] = -(-spans[is_last, 1] // SECOND) * SECOND  # scores and labels may pass a stated duration
    scores = _means(track, spans, units) if by_mean else _peaks(track, spans, units)
    positive, seconds = _positive(track, spans, units), np.column_stack([starts, starts + 1]) * SECOND
    counted = positive | (covered(seconds, track.unsure) == 0)  # a doubtful sound may reach into the rest of its second
    return _unit_counts(scores[counted], positive[counted], seconds[counted, 0])


def clip_counts(track: Track, recording_of_span: np.ndarray) -> Counts:
    """Per recording. A recording's score is its peak: a class is tagged when an event of it is detected."""
    _, firsts, units = np.unique(recording_of_span, return_index=True, return_inverse=True)
    spans = track.scored
    return _unit_counts(_peaks(track, spans, units), _positive(track, spans, units), spans[firsts, 0])


def detections(track: Track, threshold: float) -> np.ndarray:
    frames = track.frames[track.scores > threshold]
    if not len(frames):
        return frames
    apart = frames[1:, 0] != frames[:-1, 1]
    return np.column_stack([frames[np.append(True, apart), 0], frames[np.append(apart, True), 1]])


def event_f1(track: Track, threshold: float) -> float:
    """Detections are matched one to one with the events whose onset and offset lie within the collars."""
    found, events = detections(track, threshold), track.events
    firsts = np.searchsorted(events[:, 0], found[:, 0] - COLLAR - ROUNDING)
    rows, columns = expand(firsts, np.searchsorted(events[:, 0], found[:, 0] + COLLAR + ROUNDING, "right"))
    offset_collars = np.maximum(COLLAR, COLLAR_SHARE * lengths(events))
    near = np.abs(found[rows, 1] - events[columns, 1]) <= offset_collars[columns] + ROUNDING
    pairs = csr_array((np.ones(near.sum()), (rows[near], columns[near])), shape=(len(found), len(events)))
    matched = maximum_bipartite_matching(pairs, "column") >= 0
    hits, excused = int(matched.sum()), int((track.beside_doubt(found) & ~matched).sum())
    return 2 * hits / max(len(found) - excused + len(events), 1)
