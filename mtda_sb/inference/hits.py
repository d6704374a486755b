"""Chooses the hits that are most worth a person's time."""

import heapq
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice, zip_longest
from typing import NamedTuple, TypeVar

from mtda_sb.decoding.decoder import Decoder, EventStream
from mtda_sb.evaluation.mistakes import mostly_outside
from mtda_sb.inference.pipeline import Piece
from mtda_sb.labels.records import Event, merge_events
from mtda_sb.labels.writing import Found
from mtda_sb.utils.errors import UserError

FAINT = 0.3  # of a class's threshold: so far below it, hits are still offered
BANDS = 3  # of scores between the threshold and 1. Those below it are a further one.
Item = TypeVar("Item")


class Hit(NamedTuple):
    recording: str
    event: Event


def candidates(pieces: Iterable[Piece], decoder: Decoder) -> Iterator[Found | UserError]:
    """Each recording's events, and those that stay under the threshold; or why it cannot be read."""
    lower = replace(decoder, thresholds=[FAINT * threshold for threshold in decoder.thresholds])
    thresholds = dict(zip(decoder.classes, decoder.thresholds, strict=True))
    for name, own in groupby(pieces, key=lambda piece: piece.name):
        usual, faint, events = EventStream(decoder), EventStream(lower), []
        for piece in own:
            if piece.error is not None:
                yield piece.error
                continue
            events += usual.push(piece.frames, piece.duration)
            events += [e for e in faint.push(piece.frames, piece.duration) if e.confidence <= thresholds[e.label]]
            if piece.duration is not None:
                yield Found(name, piece.duration, events)


def _in_turns(queues: Iterable[Iterable[Item]]) -> Iterator[Item]:
    return (item for item in chain.from_iterable(zip_longest(*queues)) if item is not None)


class HitPicker:
    """Takes one recording at a time, and keeps only the hits that may still be chosen.

    Classes take turns, and within a class the bands of score do. Within a band, no recording has a second hit
    before every other has had one.
    """

    def __init__(self, decoder: Decoder, classes: Collection[str], count: int) -> None:
        self._thresholds = dict(zip(decoder.classes, decoder.thresholds, strict=True))
        self._classes, self._count = classes, count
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
        wanted = [event for event in found.events if event.label in self._classes]
        # A retrained model moves the edges of a hit, so one that is half covered counts as reviewed.
        for event in sorted(mostly_outside(wanted, merge_events(reviewed)), key=lot):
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
