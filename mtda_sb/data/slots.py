"""Where in a source the training windows lie, and how often each is drawn."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from mtda_sb.data.recordings import Recording
from mtda_sb.labels.spans import SECOND, nanoseconds, without


class Slot(NamedTuple):
    """A place for a window. Each draw moves it by up to half its length, but keeps its start between two limits."""

    recording: int
    start: float
    earliest: float
    latest: float


def _cover(number: int, recording: Recording, span: tuple[float, float], window: float) -> list[Slot]:
    """Slots side by side. They stay within a long span, and a short span stays within its slot."""
    start, end = span
    last_start = max(recording.end - window, recording.start)
    earliest, latest = (min(max(time, recording.start), last_start) for time in sorted((start, end - window)))
    count = max(1, math.ceil((end - start) / window - 0.05))
    first = start if end - start >= window or span == (recording.start, recording.end) else (start + end - window) / 2
    return [Slot(number, first + index * window, earliest, latest) for index in range(count)]


def _slots_by_class(
    recordings: Sequence[Recording], slots: Sequence[Slot], window: float
) -> dict[str, dict[int, Slot]]:
    """The slots that hold each class, by their position, each moved so that no draw loses the event."""
    positions = defaultdict(list)
    for position, slot in enumerate(slots):
        positions[slot.recording].append(position)
    found: dict[str, dict[int, Slot]] = defaultdict(dict)
    for number, own in positions.items():
        starts = np.array([slots[position].start for position in own])
        for tag in recordings[number].tags:
            found[tag] |= {position: slots[position] for position in own}
        events = [event for event in recordings[number].events if event.confidence > 0.5]
        firsts = np.maximum(np.searchsorted(starts, [event.onset for event in events], "right") - 1, 0)
        stops = np.searchsorted(starts, [event.offset for event in events])
        for event, first, stop in zip(events, firsts.tolist(), stops.tolist(), strict=True):
            for position in own[first:stop]:
                slot = slots[position]
                middle = (max(event.onset, slot.start) + min(event.offset, slot.start + window)) / 2
                found[event.label][position] = slot._replace(start=middle - window / 2)
    return found


def _repeats(by_class: dict[str, dict[int, Slot]], count: int, share: float) -> dict[str, int]:
    """How many further slots each class needs to be in `share / classes` of all."""
    least = share / max(len(by_class), 1)
    total = float(count)
    for _ in range(20):  # the repeats raise the total, and so the need
        total = count + sum(max(least * total - len(own), 0) for own in by_class.values())
    return {name: max(round(least * total) - len(own), 0) for name, own in by_class.items()}


def plan_slots(
    recordings: Sequence[Recording], window: float, rare_class_share: float, use_unheard: bool, on_grid: bool
) -> list[Slot]:
    """One pass over a source. Every stretch is in it once, and those with a rare class several times.

    Audio that nobody listened to is used only with `use_unheard`, and then fills at most half of the pass.
    """
    slots, unheard = [], []
    for number, recording in enumerate(recordings):
        heard = recording.heard
        slots += [slot for span in heard for slot in _cover(number, recording, span, window)]
        if use_unheard and recording.known.heard is not None:
            rest = without(nanoseconds([[recording.start, recording.end]]), nanoseconds(heard).reshape(-1, 2)) / SECOND
            long_enough = [
                (start, end) for start, end in rest.tolist() if end - start >= min(window, recording.duration)
            ]
            unheard += [slot for span in long_enough for slot in _cover(number, recording, span, window)]
    by_class = _slots_by_class(recordings, slots, window) if rare_class_share else {}
    further: list[Slot] = []
    for name, count in _repeats(by_class, len(slots), rare_class_share).items():
        own = [slots[position] for position in by_class[name]] if on_grid else by_class[name].values()
        further += islice(cycle(own), count)
    slots += further
    return slots * max(1, math.ceil(len(unheard) / max(len(slots), 1))) + unheard
