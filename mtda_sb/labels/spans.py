"""Arithmetic on stretches of time, and which of them the labels speak for.

A set of spans is a [count, 2] array of starts and stops in whole nanoseconds, which add up exactly.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mtda_sb.labels.records import ALL, Event, counts_as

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


def spans_of(events: Iterable[Event]) -> np.ndarray:
    return nanoseconds([event[:2] for event in events]).reshape(-1, 2)


def union(*sets: np.ndarray) -> np.ndarray:
    """The same time as sorted spans that are apart.

    >>> union(np.array([[5, 6], [0, 2]]), np.array([[1, 3], [3, 4]])).tolist()
    [[0, 4], [5, 6]]
    """
    spans = np.concatenate(sets)
    spans = spans[lengths(spans) > 0]
    if not len(spans):
        return spans
    spans = spans[np.argsort(spans[:, 0])]
    reach = np.maximum.accumulate(spans[:, 1])
    apart = spans[1:, 0] > reach[:-1]
    return np.column_stack([spans[np.append(True, apart), 0], reach[np.append(apart, True)]])


def without(spans: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """What is left of `spans`. Both sets are sorted and apart.

    >>> without(np.array([[0, 9]]), np.array([[2, 3], [8, 12]])).tolist()
    [[0, 2], [3, 8]]
    """
    between = np.concatenate([[-(2**62)], holes.ravel(), [2**62]]).reshape(-1, 2)
    return overlaps(spans, between)[2]


def known_spans(heard: np.ndarray, unsure: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Where a class is known: what was listened to, less what was doubtful, and its own events in any case."""
    return union(without(union(heard), union(unsure)), events)


class Known(NamedTuple):
    """What a recording's labels speak for. Each span's label is a class, or `ALL`.

    Outside `heard` and inside `unsure`, a class is unknown: it is neither trained on nor scored.
    """

    heard: tuple[Event, ...] | None = None  # None for the whole recording
    unsure: tuple[Event, ...] = ()

    @property
    def is_whole(self) -> bool:
        return self.heard is None and not self.unsure

    def heard_within(self, duration: float) -> tuple[Event, ...]:
        return (Event(0.0, duration, ALL),) if self.heard is None else self.heard

    def of(self, label: str, events: Iterable[Event], duration: float) -> np.ndarray:
        def about(spans: Iterable[Event]) -> np.ndarray:
            return spans_of(span for span in spans if span.label in (ALL, label))

        return known_spans(about(self.heard_within(duration)), about(self.unsure), about(events))

    def aliased(self, aliases: Mapping[str, str]) -> "Known":
        """Doubt about a class is doubt about what it counts as. Its absence says nothing about that."""
        unsure = (span._replace(label=name) for span in self.unsure for name in counts_as(span.label, aliases))
        return self._replace(unsure=tuple(unsure))


def within(events: Iterable[Event], heard: Iterable[Event]) -> list[Event]:
    """The parts of the events that lie in the heard spans of their class."""
    events, heard, parts = list(events), list(heard), []
    for label in dict.fromkeys(event.label for event in events):
        own = [event for event in events if event.label == label]
        cover = union(spans_of(span for span in heard if span.label in (ALL, label)))
        rows, _, shared = overlaps(spans_of(own), cover)
        for row, (onset, offset) in zip(rows.tolist(), (shared / SECOND).tolist(), strict=True):
            parts.append(own[row]._replace(onset=onset, offset=offset))
    return sorted(parts)
