"""The labels that scores are measured against."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from mtda_sb.data.recordings import Source
from mtda_sb.labels.records import Event, Kind, merge_events
from mtda_sb.labels.spans import Known

SOFT_THRESHOLD = 0.5


@dataclass(frozen=True)
class Reference:
    """Hard, merged events per recording. A clip tag is an event as long as its recording."""

    kind: Kind
    wanted: tuple[str, ...]  # the classes to score, where they occur
    events: Mapping[str, Sequence[Event]]
    durations: Mapping[str, float]
    merged: int = 0  # how many rows were joined to another
    known: Mapping[str, Known] = field(default_factory=dict)  # of the recordings that are not known throughout

    @classmethod
    def from_events(
        cls, kind: Kind, wanted: Sequence[str], events: Mapping[str, Iterable[Event]], durations: Mapping[str, float]
    ) -> "Reference":
        names = set(wanted)
        hard = {
            name: [event for event in rows if event.confidence > SOFT_THRESHOLD and event.label in names]
            for name, rows in events.items()
        }
        merged = {name: merge_events(rows) for name, rows in hard.items()}
        joined = sum(map(len, hard.values())) - sum(map(len, merged.values()))
        return cls(kind, tuple(wanted), merged, {name: durations[name] for name in events}, joined)

    @classmethod
    def from_source(cls, source: Source, aliases: Mapping[str, str]) -> "Reference":
        recordings = [recording.aliased(aliases) for recording in source.recordings]
        events = {r.name: [*r.events, *(Event(r.start, r.end, tag) for tag in r.tags)] for r in recordings}
        reference = cls.from_events(source.kind, source.scored, events, {r.name: r.end for r in recordings})
        return reference.knowing({recording.name: recording.known for recording in recordings})

    def knowing(self, known: Mapping[str, Known]) -> "Reference":
        """The events must lie within what was heard."""
        return replace(self, known={name: own for name, own in known.items() if not own.is_whole})

    @property
    def classes(self) -> list[str]:
        """The wanted classes that occur. No metric is defined for the others."""
        present = {event.label for events in self.events.values() for event in events}
        return [name for name in self.wanted if name in present]

    def only(self, names: Iterable[str]) -> "Reference":
        names = list(names)
        return replace(self, events={n: self.events[n] for n in names}, durations={n: self.durations[n] for n in names})

    def about(self, classes: Sequence[str]) -> "Reference":
        return self.from_events(self.kind, classes, self.events, self.durations).knowing(self.known)
