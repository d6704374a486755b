"""The worst misses and false alarms of a detector."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.reference import Reference
from mtda_sb.labels.records import Event
from mtda_sb.labels.spans import Known, covered, lengths, spans_of


class Mistake(NamedTuple):
    recording: str
    event: Event  # its confidence is the peak score within it


def mostly_outside(events: Sequence[Event], others: Sequence[Event]) -> list[Event]:
    """The events that others of their class cover by less than half. Those of one class do not overlap."""
    by_class: dict[str, tuple[list[Event], list[Event]]] = defaultdict(lambda: ([], []))
    for side, own in enumerate((events, others)):
        for event in own:
            by_class[event.label][side].append(event)
    outside: list[Event] = []
    for own, cover in by_class.values():
        spans, cover_spans = spans_of(own), spans_of(sorted(cover))
        outside += compress(own, 2 * covered(spans, cover_spans) < lengths(spans))
    return outside


def _mostly_known(events: Sequence[Event], known: Known, duration: float) -> list[Event]:
    kept: list[Event] = []
    for label in {event.label for event in events}:
        own = [event for event in events if event.label == label]
        kept += compress(own, 2 * covered(spans_of(own), known.of(label, (), duration)) > lengths(spans_of(own)))
    return sorted(kept)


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
        for event in mostly_outside(labelled, detected[name]):
            first, stop = np.searchsorted(scores[name].edges, event[:2])
            peak = scores[name].values[max(first - 1, 0) : stop, classes.index(event.label)].max(initial=0)
            misses.append(Mistake(name, event._replace(confidence=float(peak))))
        unlabelled = [event for event in mostly_outside(detected[name], labelled) if event.label in reference.wanted]
        if name in reference.known:
            unlabelled = _mostly_known(unlabelled, reference.known[name], reference.durations[name])
        alarms += [Mistake(name, event) for event in unlabelled]
    misses.sort(key=lambda mistake: mistake.event.confidence)
    alarms.sort(key=lambda mistake: -mistake.event.confidence)
    return misses[:count], alarms[:count]
