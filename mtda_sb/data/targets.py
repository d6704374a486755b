"""Labels as arrays: a target plus a mask."""

from collections.abc import Iterable, Mapping

import numpy as np

from mtda_sb.data.labels import Event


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
