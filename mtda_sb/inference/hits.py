"""Chooses the hits that are most worth a person's time."""

import heapq
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import NamedTuple, TypeVar

import numpy as np

from mtda_sb.decoding.decoder import Decoder, EventStream
from mtda_sb.evaluation.mistakes import mostly_outside
from mtda_sb.labels.records import Event, merge_events
from mtda_sb.labels.writing import Found

FAINT = 0.3  # of a class's threshold: so far below it, hits are still offered
BANDS = 3  # of scores between the threshold and 1. Those below it are a further one.
Item = TypeVar("Item")


class Hit(NamedTuple):
    recording: str
    event: Event


class WithFaintEvents(EventStream):
    """Also returns the events that stay under their class's threshold."""

    def __init__(self, decoder: Decoder) -> None:
        super().__init__(decoder)
        self._faint = EventStream(replace(decoder, thresholds=[FAINT * each for each in decoder.thresholds]))
        self._by_class = dict(zip(decoder.classes, decoder.thresholds, strict=True))

    def push(self, scores: np.ndarray, duration: float | None = None) -> list[Event]:
        faint = [each for each in self._faint.push(scores, duration) if each.confidence <= self._by_class[each.label]]
        return super().push(scores, duration) + faint


def _in_turns(queues: Iterable[Iterable[Item]]) -> Iterator[Item]:
    return (item for item in chain.from_iterable(zip_longest(*queues)) if item is not None)


class HitPicker:
    """Takes one recording at a time, and keeps only the hits that may still be chosen.

    Classes take turns, and within a class the bands of score do. Within a band, no recording has a second hit
    before every other has had one.
    """

    def __init__(self, decoder: Decoder, count: int) -> None:
        self._thresholds = dict(zip(decoder.classes, decoder.thresholds, strict=True))
        self._count = count
        self._kept: dict[str, dict[int, list[tuple[int, int, Hit]]]] = defaultdict(lambda: defaultdict(list))

    def _band(self, event: Event) -> int:
        """0 for the surest."""
        threshold = self._thresholds[event.label]
        if event.confidence <= threshold:
            return BANDS
        return min(int(BANDS * (1 - event.confidence) / (1 - threshold)), BANDS - 1)

    def add(self, found: Found, reviewed: Sequence[Event]) -> None:
        def lot(event: Event) -> int:
            return zlib.crc32(ascii((found.name, event[:3])).encode())

        turns: Counter[tuple[str, int]] = Counter()
        # A retrained model moves the edges of a hit, so one that is half covered counts as reviewed.
        for event in sorted(mostly_outside(found.events, merge_events(reviewed)), key=lot):
            band = self._band(event)
            turns[event.label, band] += 1
            kept = self._kept[event.label][band]
            heapq.heappush(kept, (-turns[event.label, band], -lot(event), Hit(found.name, event)))
            if len(kept) > self._count:
                heapq.heappop(kept)

    def chosen(self) -> list[Hit]:
        """By class, and the surest first, so that the listener hears what a class sounds like before its doubts."""

        def of_class(bands: Mapping[int, list[tuple[int, int, Hit]]]) -> Iterator[Hit]:
            return _in_turns([hit for *_, hit in sorted(bands[band], reverse=True)] for band in sorted(bands))

        hits = islice(_in_turns(of_class(self._kept[label]) for label in sorted(self._kept)), self._count)
        return sorted(hits, key=lambda hit: (hit.event.label, -hit.event.confidence))
