"""Labels as arrays: a target plus a mask."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from mtda_sb.data.recordings import Recording
from mtda_sb.labels.records import ALL, Event
from mtda_sb.labels.spans import covered, lengths, nanoseconds


def frame_targets(events: Iterable[Event], columns: Mapping[str, int], edges: np.ndarray) -> np.ndarray:
    """[frames, classes]: the share of each frame that an event covers, times its confidence.

    Where events of one class overlap, as with aliases, the higher confidence counts.

    >>> frame_targets([Event(0.5, 2.0, "dog")], {"dog": 0}, np.arange(4.0)).ravel().tolist()
    [0.5, 1.0, 0.0]
    """
    targets = np.zeros((len(edges) - 1, len(columns)), np.float32)
    by_class: dict[str, list[Event]] = {}
    for event in events:
        if event.onset < edges[-1] and event.offset > edges[0] and event.label in columns:
            by_class.setdefault(event.label, []).append(event)
    for label, own in by_class.items():
        times = np.unique([time for event in own for time in event[:2]])
        level = np.zeros(len(times) - 1)
        for event in own:
            span = slice(*np.searchsorted(times, event[:2]))
            level[span] = np.maximum(level[span], event.confidence)
        area = np.interp(edges, times, np.append(0.0, np.cumsum(level * np.diff(times))))
        targets[:, columns[label]] = np.clip(np.diff(area) / np.maximum(np.diff(edges), 1e-9), 0, 1)
    return targets


class RecordingTargets:
    """Cuts windows from one recording's labels, in a time that hardly depends on its length."""

    def __init__(self, recording: Recording, columns: Mapping[str, int]) -> None:
        self._recording, self._columns = recording, columns

    @cached_property
    def _times(self) -> np.ndarray:
        return np.array([event[:2] for event in self._recording.events]).reshape(-1, 2)

    @cached_property
    def _known_spans(self) -> dict[str, np.ndarray]:
        """By class. Those of `ALL` hold for the classes that nothing names."""
        recording, known = self._recording, self._recording.known
        named = {ALL, *(span.label for span in (*recording.events, *(known.heard or ()), *known.unsure))}
        return {name: known.of(name, recording.events, recording.end) for name in named}

    def frames(self, edges: np.ndarray) -> np.ndarray:
        near = np.flatnonzero((self._times[:, 0] < edges[-1]) & (self._times[:, 1] > edges[0]))
        return frame_targets((self._recording.events[index] for index in near), self._columns, edges)

    def known(self, edges: np.ndarray) -> np.ndarray:
        """[frames, classes]: whether the labels speak for all of the frame."""
        known = np.ones((len(edges) - 1, len(self._columns)), bool)
        if self._recording.known.is_whole:
            return known
        frames = nanoseconds(np.column_stack([edges[:-1], edges[1:]]))
        whole = {name: covered(frames, spans) >= lengths(frames) - 1000 for name, spans in self._known_spans.items()}
        known[:] = whole[ALL][:, None]
        for name in whole.keys() & self._columns.keys():
            known[:, self._columns[name]] = whole[name]
        return known
