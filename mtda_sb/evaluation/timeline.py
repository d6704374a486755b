"""One class's scores and labels for a whole set, on one axis of time, so that every count is a few array operations.

Times are whole nanoseconds, which add up exactly. Recordings lie one after the other with a gap between them, and each
starts on a whole second. A set of spans is a [count, 2] array of starts and stops.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.reference import Reference

SECOND = 10**9


def nanoseconds(seconds: ArrayLike) -> np.ndarray:
    return np.round(np.asarray(seconds, float) * SECOND).astype(np.int64)


def lengths(spans: np.ndarray) -> np.ndarray:
    return spans[:, 1] - spans[:, 0]


def covered(spans: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """How much of each span lies within `cover`, whose spans are sorted and apart.

    >>> covered(np.array([[0, 4], [5, 9]]), np.array([[1, 2], [3, 6]])).tolist()
    [2, 1]
    """
    if not len(cover):
        return np.zeros(len(spans), np.int64)
    latest = np.maximum(np.searchsorted(cover[:, 0], spans, "right") - 1, 0)
    sizes = lengths(cover)
    so_far = (np.cumsum(sizes) - sizes)[latest] + np.clip(spans - cover[latest, 0], 0, sizes[latest])
    return lengths(so_far)


def expand(firsts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with firsts[i] <= j < stops[i].

    >>> [each.tolist() for each in expand(np.array([5, 0, 2]), np.array([7, 0, 3]))]
    [[0, 0, 2], [5, 6, 2]]
    """
    counts = np.maximum(stops - firsts, 0)
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) + (firsts - np.cumsum(counts) + counts)[rows]


def overlaps(spans: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair that overlaps: the positions in both sets, and the span they share. `others` are sorted by start."""
    reach = np.maximum.accumulate(others[:, 1])
    rows, columns = expand(np.searchsorted(reach, spans[:, 0], "right"), np.searchsorted(others[:, 0], spans[:, 1]))
    starts, stops = np.maximum(spans[rows, 0], others[columns, 0]), np.minimum(spans[rows, 1], others[columns, 1])
    real = stops > starts
    return rows[real], columns[real], np.column_stack([starts[real], stops[real]])


def cut_at_seconds(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The spans in pieces that each lie within one second, and the span that each piece comes from."""
    rows, seconds = expand(spans[:, 0] // SECOND, -(-spans[:, 1] // SECOND))
    starts, stops = np.maximum(seconds * SECOND, spans[rows, 0]), np.minimum((seconds + 1) * SECOND, spans[rows, 1])
    return np.column_stack([starts, stops]), rows


@dataclass(frozen=True)
class Track:
    """One class. All spans are sorted and apart."""

    scores: np.ndarray  # one per frame
    frames: np.ndarray
    events: np.ndarray
    scored: np.ndarray  # the time that counts


class Timeline:
    """`scores` have the columns `classes`."""

    def __init__(self, scores: Mapping[str, FrameScores], classes: Sequence[str], reference: Reference) -> None:
        self._scores = [scores[name] for name in reference.events]
        self._columns = {name: index for index, name in enumerate(classes)}
        frames, recordings, events = [], [], defaultdict(list)
        start = 0
        for name, own in reference.events.items():
            edges = start + nanoseconds(np.maximum(scores[name].edges, 0))
            frames.append(np.column_stack([edges[:-1], edges[1:]]))
            recordings.append([start, start + round(reference.durations[name] * SECOND)])
            for event in own:
                events[event.label].append([start + round(event.onset * SECOND), start + round(event.offset * SECOND)])
            end = max(int(edges[-1]), recordings[-1][1])
            start = (end // SECOND + 3) * SECOND  # an offset may pass the end a little
        self._frames, self.recordings = np.concatenate(frames), np.array(recordings, np.int64)
        self.events = {name: np.array(sorted(events[name]), np.int64) for name in reference.classes}

    def track(self, label: str) -> Track:
        scores = np.concatenate([each.values[:, self._columns[label]] for each in self._scores], dtype=np.float64)
        return Track(scores, self._frames, self.events[label], self.recordings)

    def recording_of(self, spans: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.recordings[:, 0], spans[:, 0], "right") - 1
