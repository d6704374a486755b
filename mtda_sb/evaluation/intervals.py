"""95% intervals for the headline figures, by a Bayesian bootstrap over recordings or blocks of time."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from mtda_sb.evaluation.counts import Changes, Counts
from mtda_sb.evaluation.timeline import Timeline
from mtda_sb.labels.spans import SECOND, covered, lengths

DRAWS = 1000
FEWEST_EVENTS, FEWEST_BLOCKS = 20, 5  # the blocks that hold an event
ENOUGH_RECORDINGS, MOST_BLOCKS = 20, 200
EVENTS_LONG = 5  # a block of time is at least so many typical events long
LEVELS, STEPS = 48, 50  # of a curve: its thresholds, and its points along the false positive axis
UNSEEN = 0.5  # Jeffreys' prior. Without it, 30 hits and no mistake would give an interval of no width.


class Tally(NamedTuple):
    """One class's counts in each draw, as [draws, thresholds]."""

    hits: np.ndarray
    misses: np.ndarray
    false_alarms: np.ndarray

    @property
    def recall(self) -> np.ndarray:
        return self.hits / (self.hits + self.misses)


def _block_starts(timeline: Timeline, events: np.ndarray, whole_recordings: bool) -> np.ndarray:
    recordings = timeline.recordings
    if whole_recordings or len(recordings) >= ENOUGH_RECORDINGS:
        return recordings[:: -(-len(recordings) // MOST_BLOCKS), 0]
    heard = timeline.heard
    length = max(lengths(heard).sum() / ENOUGH_RECORDINGS, EVENTS_LONG * np.median(lengths(events)), SECOND)
    so_far = np.append(0, np.cumsum(lengths(heard)))
    return np.interp(np.arange(0, so_far[-1], length), np.repeat(so_far, 2)[1:-1], heard.ravel()).astype(np.int64)


class Bootstrap:
    """Takes one class at a time. Each draw gives every block a random weight, the same for all classes."""

    def __init__(self, timeline: Timeline, whole_recordings: bool) -> None:
        events = np.concatenate([*timeline.events.values(), np.zeros((0, 2), np.int64)])
        self._starts = _block_starts(timeline, events, whole_recordings) if len(events) else np.zeros(1, np.int64)
        eventful = len(np.unique(self._block_of(events[:, 0])))
        self.has_enough = len(events) >= FEWEST_EVENTS and eventful >= FEWEST_BLOCKS
        self._random = np.random.default_rng(0)
        count = max(eventful, FEWEST_BLOCKS)  # few blocks understate the spread, so the weights vary as Student's t
        variance = (stdtrit(count - 1, 0.975) / ndtri(0.975)) ** 2 * (count + 1) / (count - 1)
        self._weights = self._random.gamma(1 / variance, variance, (DRAWS, len(self._starts)))
        self._weights /= self._weights.mean(1, keepdims=True)
        self._sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(1))
        self._squares: dict[str, np.ndarray] = {}
        self._classes: dict[str, int] = defaultdict(int)

    def _block_of(self, times: np.ndarray) -> np.ndarray:
        return np.maximum(np.searchsorted(self._starts, times, "right") - 1, 0)

    def _drawn(self, changes: Changes, entries: np.ndarray) -> np.ndarray:
        width = len(entries) + 1
        cells = self._block_of(changes.times) * width + np.searchsorted(entries, changes.ranks, "right")
        by_block = np.bincount(cells, changes.amounts, len(self._starts) * width).reshape(-1, width)
        return self._weights @ np.cumsum(by_block[:, :0:-1], 1)[:, ::-1]

    def tally(self, counts: Counts, entries: np.ndarray) -> Tally:
        """At these entries of the counts, which rise."""
        hits = self._drawn(counts.hit_changes, entries)
        positives = self._weights @ np.bincount(self._block_of(counts.positive_times), minlength=len(self._starts))
        unseen = self._random.gamma(UNSEEN, size=(3, DRAWS, 1))
        false_alarms = self._drawn(counts.false_alarm_changes, entries)
        return Tally(hits + unseen[0], positives[:, None] - hits + unseen[1], false_alarms + unseen[2])

    def curve(self, counts: Counts, most_false_alarms: float) -> Tally:
        """At thresholds that are spread over the hits, as far as a draw may afford them."""
        (affordable,) = np.nonzero(counts.false_alarms <= 2 * most_false_alarms + 5)
        order = affordable[np.lexsort((counts.false_alarms[affordable], counts.hits[affordable]))]
        cheapest = order[np.unique(counts.hits[order], return_index=True)[1]]
        return self.tally(counts, np.unique(cheapest[np.linspace(0, len(cheapest) - 1, LEVELS).round().astype(int)]))

    def hours(self, scored: np.ndarray) -> np.ndarray:
        """[draws, 1]"""
        blocks = np.column_stack([self._starts, np.append(self._starts[1:], 2**62)])
        return self._weights @ covered(blocks, scored)[:, None] / (3600 * SECOND)

    def negatives(self, counts: Counts) -> np.ndarray:
        """[draws, 1]: the false alarms at the lowest threshold."""
        return self._drawn(counts.false_alarm_changes, np.zeros(1, int)) + UNSEEN

    def add(self, metric: str, values: np.ndarray) -> None:
        """One class's [draws, points]. The metric is the mean over the points of the mean over the classes."""
        self._sums[metric] = self._sums[metric] + values
        self._classes[metric] += 1

    def add_curve(self, metric: str, costs: np.ndarray, recall: np.ndarray, less_spread: bool = False) -> None:
        """The best recall at each cost from 0 to 1. With `less_spread`, the deviation between classes is taken off."""
        best = np.zeros((DRAWS, STEPS + 1))
        np.maximum.at(best, (np.arange(DRAWS)[:, None], np.clip(costs * STEPS + 0.5, 0, STEPS).astype(int)), recall)
        values = np.maximum.accumulate(best[:, :STEPS], 1)
        self.add(metric, values)
        if less_spread:
            self._squares[metric] = self._squares.get(metric, 0) + values**2

    def intervals(self, estimates: Mapping[str, float | None]) -> dict[str, list[float]] | None:
        """The draws' spread around their median, placed around each estimate. None with too little data."""
        if not self.has_enough:
            return None
        found = {}
        for metric, total in self._sums.items():
            mean = total / self._classes[metric]
            if metric in self._squares:
                spread = np.sqrt(np.maximum(self._squares[metric] / self._classes[metric] - mean**2, 0))
                mean = np.maximum(mean - spread, 0)
            low, middle, high = np.percentile(mean.mean(1), [2.5, 50, 97.5]).tolist()
            if (estimate := estimates[metric]) is not None:
                top = np.inf if metric == "false_alarms_per_hour" else 1.0
                found[metric] = [max(estimate + low - middle, 0.0), min(estimate + high - middle, top)]
        return found
