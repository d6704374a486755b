"""Events per hour, day or recording, beside the time that was recorded."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from mtda_sb.labels.records import merge_events
from mtda_sb.labels.writing import Found

PERIODS = {"hour": (timedelta(hours=1), "%Y-%m-%dT%H:00"), "day": (timedelta(days=1), "%Y-%m-%d")}


def _split(start: datetime, end: datetime, by: str) -> Iterator[tuple[str, float]]:
    """The seconds that lie in each period. The first is the period of `start`."""
    length, form = PERIODS[by]
    while True:
        stop = min(start - (start - datetime.min) % length + length, end)
        yield start.strftime(form), (stop - start).total_seconds()
        if (start := stop) >= end:
            return


class Activity:
    """An event is counted in the period in which it starts, and its seconds in those in which they lie.

    By hour or day, every recording needs its `start`. A `duration` of 0 is unknown.
    """

    def __init__(self, recordings: Sequence[Found], by: str) -> None:
        self.by = by
        self.classes = sorted({event.label for found in recordings for event in found.events})
        self.recorded: dict[str, float] = defaultdict(float)  # seconds, by period
        self.events: Counter[tuple[str, str]] = Counter()  # by period and class
        self.seconds: dict[tuple[str, str], float] = defaultdict(float)
        for found in recordings:
            for period, seconds in self._periods(found, 0, found.duration):
                self.recorded[period] += seconds
            self.events.update((self._periods(found, e.onset, e.onset)[0][0], e.label) for e in found.events)
            for event in merge_events(found.events):
                for period, seconds in self._periods(found, event.onset, event.offset):
                    self.seconds[period, event.label] += seconds

    def _periods(self, found: Found, onset: float, offset: float) -> list[tuple[str, float]]:
        if self.by == "recording":
            return [(found.name, offset - onset)]
        assert found.start is not None
        return list(_split(found.start + timedelta(seconds=onset), found.start + timedelta(seconds=offset), self.by))

    def rows(self) -> Iterator[list[object]]:
        """A header, and a row for each class in each period in which something was recorded."""
        yield [self.by, "hours_recorded", "event_label", "events", "seconds", "events_per_hour"]
        for period, recorded in sorted(self.recorded.items()):
            hours = recorded / 3600
            for label in self.classes or [""]:
                events, seconds = self.events[period, label], round(self.seconds.get((period, label), 0.0), 3)
                if hours:
                    yield [period, round(hours, 6), label, events, seconds, round(events / hours, 3)]
                else:
                    yield [period, "", label, events, seconds, ""]
