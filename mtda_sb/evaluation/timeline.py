"""One class's scores and labels for a whole set, on one axis of time, so that every count is a few array operations.

Recordings lie one after the other with a gap between them, and each starts on a whole second. `mtda_sb.labels.spans`
describes the sets of spans.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.reference import Reference
from mtda_sb.labels.records import ALL, Event
from mtda_sb.labels.spans import SECOND, Known, known_spans, nanoseconds, overlaps, union, without


@dataclass(frozen=True)
class Track:
    """One class. All spans are sorted and apart."""

    scores: np.ndarray  # one per frame
    frames: np.ndarray
    events: np.ndarray
    scored: np.ndarray  # the time that counts; the frames lie within it
    unsure: np.ndarray  # left out of `scored` for doubt

    def beside_doubt(self, spans: np.ndarray) -> np.ndarray:
        """Which detections may be the edge of one that lies on a doubtful sound: they touch it, and are shorter."""
        rows, others, _ = overlaps(spans + [-1, 1], self.unsure)
        shorter = np.diff(spans[rows])[:, 0] < np.diff(self.unsure[others])[:, 0]
        return np.bincount(rows, shorter, len(spans)) > 0


class _ByClass:
    """Spans on the common axis."""

    def __init__(self) -> None:
        self._spans: dict[str, list[list[int]]] = defaultdict(list)

    def add(self, start: int, spans: Iterable[Event]) -> None:
        for span in spans:
            self._spans[span.label].append([start + round(span.onset * SECOND), start + round(span.offset * SECOND)])

    def of(self, *labels: str) -> np.ndarray:
        return np.array(sorted(span for label in labels for span in self._spans[label]), np.int64).reshape(-1, 2)


class Timeline:
    """`scores` have the columns `classes`."""

    def __init__(self, scores: Mapping[str, FrameScores], classes: Sequence[str], reference: Reference) -> None:
        self._scores = [scores[name] for name in reference.events]
        self._columns = {name: index for index, name in enumerate(classes)}
        self._is_whole = not reference.known
        frames, recordings = [], []
        events, self._heard, self._unsure = _ByClass(), _ByClass(), _ByClass()
        start = 0
        for name, own in reference.events.items():
            edges = start + nanoseconds(np.maximum(scores[name].edges, 0))
            frames.append(np.column_stack([edges[:-1], edges[1:]]))
            recordings.append([start, start + round(reference.durations[name] * SECOND)])
            known = reference.known.get(name, Known())
            events.add(start, own)
            self._heard.add(start, known.heard_within(reference.durations[name]))
            self._unsure.add(start, known.unsure)
            end = max(int(edges[-1]), recordings[-1][1])
            start = (end // SECOND + 3) * SECOND  # an offset may pass the end a little
        self._frames, self.recordings = np.concatenate(frames), np.array(recordings, np.int64)
        self.heard = union(self._heard.of(ALL, *reference.classes))  # for any class
        self.events = {name: events.of(name) for name in reference.classes}

    def track(self, label: str) -> Track:
        scores = np.concatenate([each.values[:, self._columns[label]] for each in self._scores], dtype=np.float64)
        events, unsure = self.events[label], union(self._unsure.of(ALL, label))
        if self._is_whole:
            return Track(scores, self._frames, events, self.recordings, unsure)
        scored = known_spans(self._heard.of(ALL, label), unsure, events)
        rows, _, frames = overlaps(self._frames, scored)
        if not len(rows):  # no score reaches the known time
            return Track(np.zeros(len(scored)), scored, events, scored, without(unsure, scored))
        return Track(scores[rows], frames, events, scored, without(unsure, scored))

    def recording_of(self, spans: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.recordings[:, 0], spans[:, 0], "right") - 1
