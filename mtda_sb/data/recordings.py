"""The records that a corpus is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from mtda_sb.data.audio.audit import AudioFacts
from mtda_sb.data.audio.reading import AudioFile, Excerpt
from mtda_sb.data.corpus_file import SourceSpec
from mtda_sb.labels.names import without_suffix
from mtda_sb.labels.records import ALL, Event, Kind, counts_as, with_aliases
from mtda_sb.labels.spans import SECOND, Known, lengths, spans_of, union, within


@dataclass
class Findings:
    """What is wrong with a corpus. Problems stop training; warnings do not."""

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Recording:
    """A file, or with `span` a part of one. Either way, times count from the start of the file."""

    name: str  # its path within the source's audio folder
    file: AudioFile
    facts: AudioFacts
    events: tuple[Event, ...] = ()
    tags: tuple[str, ...] = ()
    known: Known = Known()
    span: tuple[float, float] | None = None

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def start(self) -> float:
        return self.span[0] if self.span else 0.0

    @property
    def end(self) -> float:
        return self.span[1] if self.span else self.facts.duration

    @property
    def duration(self) -> float:
        return self.end - self.start

    @property
    def audio(self) -> AudioFile | Excerpt:
        return Excerpt(self.file, self.facts.layout, *self.span) if self.span else self.file

    @property
    def heard(self) -> list[tuple[float, float]]:
        """The spans that were listened to, for any class."""
        if self.known.heard is None:
            return [(self.start, self.end)]
        return [(start, end) for start, end in (union(spans_of(self.known.heard)) / SECOND).tolist()]

    @property
    def unsure_seconds(self) -> float:
        return float(lengths(union(spans_of(self.known.unsure))).sum() / SECOND) if self.known.unsure else 0.0

    @property
    def labels(self) -> set[str]:
        return {*self.tags, *(event.label for event in self.events)}

    def aliased(self, aliases: Mapping[str, str]) -> "Recording":
        """The recording with each label repeated for the classes that it also counts as."""
        if not aliases:
            return self
        events = with_aliases(self.events, aliases)
        tags = dict.fromkeys(label for tag in self.tags for label in counts_as(tag, aliases))
        return replace(self, events=tuple(events), tags=tuple(tags), known=self.known.aliased(aliases))

    def part(self, start: float, end: float) -> "Recording":
        whole, stem = [Event(start, end, ALL)], without_suffix(self.name)
        known = Known(tuple(within(self.known.heard_within(self.end), whole)), tuple(within(self.known.unsure, whole)))
        name = f"{stem}@{start:.2f}-{end:.2f}{self.name.removeprefix(stem)}"
        return replace(self, name=name, events=tuple(within(self.events, whole)), known=known, span=(start, end))


class Split(NamedTuple):
    train: list[Recording]
    valid: list[Recording]


@dataclass
class Source:
    spec: SourceSpec
    kind: Kind
    recordings: list[Recording]
    missing: list[str] = field(default_factory=list)  # listed, but with no audio file
    unlabelled: dict[str, Path] = field(default_factory=dict)  # in its folder, but in no source
    dropped: int = 0  # unreadable, or in another split too
    total: int = 0  # how many recordings it had, before any were dropped or held out
    annotated: tuple[str, ...] = ()  # the classes whose absence from a label means silence
    scored: tuple[str, ...] = ()
    is_review: bool = False  # its labels are verdicts on a model's hits

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def labels(self) -> set[str]:
        return {label for recording in self.recordings for label in recording.labels}

    @property
    def left_out(self) -> int:
        return len(self.unlabelled) + self.dropped

    @property
    def coverage(self) -> float:
        used = max(self.total - self.dropped, 0) if self.total else len(self.recordings)
        return used / max(used + len(self.missing) + self.left_out, 1)
