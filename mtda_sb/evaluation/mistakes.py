"""The worst misses and false alarms of a detector."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mtda_sb.data.labels import Event
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.reference import Reference


class Mistake(NamedTuple):
    recording: str
    event: Event  # its confidence is the peak score within it


def _mostly_outside(event: Event, others: Sequence[Event]) -> bool:
    shared = (min(event.offset, o.offset) - max(event.onset, o.onset) for o in others if o.label == event.label)
    return sum(max(seconds, 0) for seconds in shared) < (event.offset - event.onset) / 2


def worst_mistakes(
    scores: Mapping[str, FrameScores],
    detected: Mapping[str, Sequence[Event]],
    classes: Sequence[str],
    reference: Reference,
    count: int,
) -> tuple[list[Mistake], list[Mistake]]:
    """The least suspected misses, and the most confident false alarms. Either is under half covered."""
    misses, alarms = [], []
    for name, labelled in reference.events.items():
        for event in labelled:
            if _mostly_outside(event, detected[name]):
                first, stop = np.searchsorted(scores[name].edges, event[:2])
                peak = scores[name].values[max(first - 1, 0) : stop, classes.index(event.label)].max(initial=0)
                misses.append(Mistake(name, event._replace(confidence=float(peak))))
        alarms += [
            Mistake(name, e) for e in detected[name] if e.label in reference.wanted and _mostly_outside(e, labelled)
        ]
    misses.sort(key=lambda mistake: mistake.event.confidence)
    alarms.sort(key=lambda mistake: -mistake.event.confidence)
    return misses[:count], alarms[:count]
