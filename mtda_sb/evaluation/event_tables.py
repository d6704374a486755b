"""Another tool's table of events, as scores that every metric can take."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mtda_sb.decoding.scores import FrameScores
from mtda_sb.labels.dialects import ReadingSettings
from mtda_sb.labels.reading import read_labels
from mtda_sb.labels.records import Event, Labels, add_line
from mtda_sb.labels.tables import raise_any
from mtda_sb.utils.errors import UserError

LEAST_SCORE = 1e-9  # of an event whose confidence is 0, so that it stays above the silence


def read_events(path: Path, settings: ReadingSettings, recordings: Collection[str], option: str) -> Labels:
    """Timed events in any label format. `option` is the one through which the user gives `settings`."""
    events = read_labels(path, replace(settings, from_a_detector=True), recordings)
    raise_any([problem.replace(add_line("").strip(), f"Pass as {option}:") for problem in events.problems])
    if events.kind == "weak":
        raise UserError(f"{path} holds clip tags. Events need an onset and an offset.")
    return events


def as_scores(events: Sequence[Event], columns: Mapping[str, int], duration: float) -> FrameScores:
    """Each event's confidence while it lasts, and 0 elsewhere.

    >>> as_scores([Event(1, 2, "dog", 0.5)], {"dog": 0}, 3).values.ravel().tolist()
    [0.0, 0.5, 0.0]
    """
    own = sorted((event for event in events if event.label in columns), key=lambda event: event.confidence)
    times = np.minimum(np.array([event[:2] for event in own]).reshape(-1, 2), duration)
    edges = np.unique([0.0, duration, *times.ravel()])
    values = np.zeros((len(edges) - 1, len(columns)), np.float32)
    for event, (first, stop) in zip(own, np.searchsorted(edges, times).tolist(), strict=True):
        values[first:stop, columns[event.label]] = max(event.confidence, LEAST_SCORE)
    return FrameScores(values, edges)
