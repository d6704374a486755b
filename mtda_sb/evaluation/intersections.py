"""PSDS's counts at every threshold, in time and memory that grow linearly with frames, events and classes.

sed_scores_eval holds a [thresholds, detections, events] array for each recording and pair of classes, which suits ten
classes on 10 s clips. This gives the same counts.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from mtda_sb.evaluation.counts import Changes, Counts, at_or_above
from mtda_sb.evaluation.timeline import Track
from mtda_sb.labels.spans import covered, cut_at_seconds, lengths, overlaps


def _reaches(amount: np.ndarray, share: float, spans: np.ndarray) -> np.ndarray:
    """Whether an amount of time is at least a share of its span, to the microsecond."""
    return np.round(amount / 1000) >= np.round(share * lengths(spans) / 1000)


def _nearest_lower(ranks: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Per position: the nearest before it whose rank is not higher, and the nearest after it that is lower.

    The first and the last rank are -1, which is below all others.
    """
    before, after, stack = [0] * len(ranks), [0] * len(ranks), [0]
    for position, rank in enumerate(ranks):
        while ranks[stack[-1]] > rank:
            after[stack.pop()] = position
        before[position] = stack[-1]
        stack.append(position)
    return np.array(before), np.array(after)


class Detections:
    """Every detection that some threshold gives. As the threshold falls, each is `born` at the rank of its lowest
    score, and lasts until it `grows` into its `parent`. One that has no parent grows at rank -1.
    """

    def __init__(self, track: Track) -> None:
        self._track = track
        levels, ranks = np.unique(track.scores, return_inverse=True)
        self.levels = np.append(levels, np.inf)

        # Equal neighbours become one step, and a rank of -1 stands wherever the frames break off.
        frames = track.frames
        breaks = np.append(True, frames[1:, 0] != frames[:-1, 1])
        firsts = np.flatnonzero(breaks | (np.diff(ranks, prepend=-1) != 0))
        steps = np.column_stack([frames[firsts, 0], frames[np.append(firsts[1:], len(frames)) - 1, 1]])
        gaps = np.append(np.flatnonzero(breaks[firsts]), len(firsts))
        ranks, steps = np.insert(ranks[firsts], gaps, -1), np.insert(steps, gaps, 0, axis=0)
        before, after = _nearest_lower(ranks.tolist())

        # The steps of equal rank within one detection share their `after`. The first of them stands for it.
        real = np.flatnonzero(ranks >= 0)
        leaders = real[ranks[before[real]] < ranks[real]]
        keys = after * len(self.levels) + ranks
        leaders = leaders[np.argsort(keys[leaders])]
        detection_of = np.full(len(ranks), -1)
        detection_of[real] = np.searchsorted(keys[leaders], keys[real])
        left, right = before[leaders], after[leaders]
        neighbour = np.where(ranks[left] > ranks[right], left, right)

        self.spans = np.column_stack([steps[left + 1, 0], steps[right - 1, 1]])
        self.born, self.grows, self.parent = ranks[leaders], ranks[neighbour], detection_of[neighbour]
        self._steps, self._owners = steps[real], detection_of[real]
        self._labelled = covered(self.spans, track.events)
        self._excused = track.beside_doubt(self.spans)

    def are_false(self, dtc: float) -> np.ndarray:
        return ~_reaches(self._labelled, dtc, self.spans) & ~self._excused

    def total(self, weights: np.ndarray) -> np.ndarray:
        """Per level, the sum of the weights of the detections that exist at it."""
        return at_or_above(self.born, weights, len(self.levels)) - at_or_above(self.grows, weights, len(self.levels))

    def counts(self, dtc: float, gtc: float) -> Counts:
        hits = self._hits(_reaches(self._labelled, dtc, self.spans), gtc)
        false = self.are_false(dtc)
        ranks, signs = (
            np.append(self.born[false], self.grows[false]),
            np.repeat(np.array([1, -1], np.int8), false.sum()),
        )
        false_alarms = Changes(ranks, signs, np.tile(self.spans[false, 0], 2))
        return Counts(self.levels, hits, false_alarms, self._track.events[:, 0])

    def false_alarms_at(self, level: int, dtc: float) -> np.ndarray:
        return self.spans[self.are_false(dtc) & (self.grows < level) & (level <= self.born)]

    def _hits(self, relevant: np.ndarray, gtc: float) -> Changes:
        """The events that relevant detections cover by at least `gtc`.

        The relevant time changes in two ways as the threshold falls. A relevant detection adds its own steps when it
        is born. And a detection's whole span is added or taken away if its parent's relevance differs from its own.
        """
        events, own = self._track.events, relevant[self._owners]
        flips = np.flatnonzero((self.parent >= 0) & (relevant[self.parent] != relevant))
        spans = np.concatenate([self._steps[own], self.spans[flips]])
        ranks = np.concatenate([self.born[self._owners[own]], self.grows[flips]])
        signs = np.concatenate([np.ones(own.sum(), np.int64), np.where(relevant[flips], -1, 1)])
        changes, event, shared = overlaps(spans, events)
        if not len(event):
            return Changes(event, event, event)

        order = np.lexsort((-ranks[changes], event))
        event, rank, amount = event[order], ranks[changes][order], (signs[changes] * lengths(shared))[order]
        is_first = np.append(True, event[1:] != event[:-1])
        running = np.cumsum(amount)
        coverage = running - (running - amount)[is_first][np.cumsum(is_first) - 1]
        found = _reaches(coverage, gtc, events[event]).astype(np.int64)
        return Changes(rank, found - np.where(is_first, 0, np.roll(found, 1)), events[event, 0])


class CrossTriggers:
    """The events of all classes, to look up which of them a false alarm lies on."""

    def __init__(self, events: Mapping[str, np.ndarray]) -> None:
        self._index = {name: index for index, name in enumerate(events)}
        self._time = np.array([lengths(own).sum() for own in events.values()])
        classes = np.repeat(np.arange(len(events)), [len(own) for own in events.values()])
        pieces, origins = cut_at_seconds(np.concatenate(list(events.values())))  # short pieces keep the search short
        order = np.argsort(pieces[:, 0])
        self._pieces, self._classes = pieces[order], classes[origins[order]]

    def _triggers(self, label: str, spans: np.ndarray, cttc: float) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of a span and another class whose events cover at least `cttc` of it."""
        count = len(self._index)
        rows, pieces, shared = overlaps(spans, self._pieces)
        pairs, pair_of = np.unique(rows * count + self._classes[pieces], return_inverse=True)
        rows, classes = np.divmod(pairs, count)
        triggers = _reaches(np.bincount(pair_of, lengths(shared)), cttc, spans[rows]) & (classes != self._index[label])
        return rows[triggers], classes[triggers]

    def rates(self, label: str, spans: np.ndarray, cttc: float) -> np.ndarray:
        """What each span adds to the cross-triggers per nanosecond of labelled time, averaged over other classes."""
        rows, classes = self._triggers(label, spans, cttc)
        return np.bincount(rows, 1 / self._time[classes], len(spans)) / max(len(self._index) - 1, 1)

    def counts(self, label: str, spans: np.ndarray, cttc: float) -> dict[str, int]:
        """How many of the spans lie on each other class, the most first."""
        names = list(self._index)
        return dict(Counter(names[index] for index in self._triggers(label, spans, cttc)[1]).most_common())
