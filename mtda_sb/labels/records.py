"""The records that every label reader yields, and arithmetic on events."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import yaml

from mtda_sb.utils.errors import UserError

Kind = Literal["strong", "soft", "weak", "unlabeled"]
HIGHEST_CONFIDENCE = 1.1  # MAESTRO's weighted votes pass 1 a little
ALL = ""  # as the label of a span: every class


class Event(NamedTuple):
    """One sound, in seconds from the start of its recording. Hard labels have confidence 1."""

    onset: float
    offset: float
    label: str
    confidence: float = 1.0


@dataclass(slots=True)
class Annotation:
    """What a label file says about one recording. With no events and no tags, it says that nothing sounds."""

    file: str
    events: list[Event] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # the line of each event in `file`
    tags: list[str] = field(default_factory=list)
    unsure: list[Event] = field(default_factory=list)
    background: list[Event] = field(default_factory=list)  # labelled, but of no class that is learnt
    heard: list[Event] | None = None  # None for the whole recording
    judged: dict[Event, bool] = field(default_factory=dict)  # the hits of which a person said yes or no
    start: str = ""  # the date and time of the recording, and its seconds, where the table has them
    duration: float = 0.0
    in_samples: bool = False  # the times wait for the recording's sample rate
    next_recording: str | None = None  # where a Raven selection that outlasts this recording goes on


@dataclass
class Labels:
    """The content of a label table, or of a folder of label files."""

    kind: Kind = "strong"
    recordings: dict[str, Annotation] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    named_by_file: set[str] = field(default_factory=set)  # recordings known only by their label file's name
    from_raven: set[str] = field(default_factory=set)  # these may carry the folders of another computer
    is_sequence: bool = False  # one Raven table covers several files, and has no row for a quiet one
    verdict_files: set[str] = field(default_factory=set)  # tables that speak only for their own rows
    points: dict[str, list[str]] = field(default_factory=dict)  # by label, where it marks only an instant
    remedies: Counter[str] = field(default_factory=Counter)  # how many files need each line
    whole_tags: set[str] = field(default_factory=set)  # tags from a table with one tag a row

    def names(self) -> set[str]:
        """Every label that is written."""
        names = set(self.points)
        for annotation in self.recordings.values():
            names.update(
                annotation.tags, (span.label for span in [*annotation.events, *annotation.unsure, *annotation.judged])
            )
        return names

    def annotation(self, name: str, file: str) -> Annotation:
        if name not in self.recordings:
            self.recordings[name] = Annotation(file)
        return self.recordings[name]

    def own_recording(self, name: str, file: Path) -> Annotation:
        """The annotation of the recording that a per-recording label file is named after."""
        self.named_by_file.add(name)
        annotation = self.annotation(name, str(file))
        if annotation.file != str(file):
            raise UserError(f"{annotation.file} and {file} both label {name}. Keep one label file per recording.")
        return annotation

    def ask(self, where: str, doubt: str, line: str) -> None:
        """Record that a file can be read in two ways, and the line that settles it. A folder is asked once."""
        self.remedies[line] += 1
        if self.remedies[line] == 1:
            self.problems.append(f"{where}: {doubt} {add_line(line)}")

    def add(self, annotation: Annotation, event: Event, line: int) -> None:
        """Keep the event, or record why it cannot be one."""
        if 1 < event.confidence <= HIGHEST_CONFIDENCE:
            event = event._replace(confidence=1.0)
        if event.label and 0 <= event.onset < event.offset and 0 <= event.confidence <= 1:
            annotation.events.append(event)
            annotation.lines.append(line)
            return
        where = f"{annotation.file}, line {line}"
        if event.onset == event.offset and event.label:
            self.points.setdefault(event.label, []).append(where)
        elif not event.label:
            self.problems.append(f"{where}: the event has no label. Name its class, or remove it.")
        elif not 0 <= event.confidence <= 1:
            self.problems.append(f"{where}: the confidence {event.confidence:g} must lie between 0 and 1.")
        else:
            times = f"onset {event.onset:g} and offset {event.offset:g}"
            self.problems.append(f"{where}: {times} are impossible. An onset is 0 or more, and before its offset.")

    def split_tags(self, known: Collection[str] = ()) -> None:
        """Cut each cell of a weak table into its tags, keeping whole the `known` classes that hold a comma."""
        cells = {cell for annotation in self.recordings.values() for cell in annotation.tags}
        known = {*known, *self.whole_tags}
        with_comma = sorted((name for name in known if "," in name or ";" in name), key=len, reverse=True)
        pattern = re.compile(rf"\s*({'|'.join([*map(re.escape, with_comma), '[^,;]+?'])})\s*(?:[,;]|$)")
        tags = {cell: [tag for tag in pattern.findall(cell) if tag.strip()] for cell in cells}
        uses = Counter(tag for found in tags.values() for tag in set(found))
        pairs = Counter(
            pair for cell, found in tags.items() for pair in set(pairwise(found)) if ", ".join(pair) in cell
        )
        for (first, second), count in pairs.items():
            if uses[first] == uses[second] == count and first not in known and second not in known:
                file = next(iter(self.recordings.values())).file
                self.problems.append(
                    f"{file}: '{first}, {second}' may be one class or two. For two, remove the space after the "
                    "comma. For one, name the column event_label and write one tag a row."
                )
        for annotation in self.recordings.values():
            annotation.tags = list(dict.fromkeys(tag for cell in annotation.tags for tag in tags[cell]))


def add_line(line: str, place: str = "its source in the corpus file") -> str:
    """The end of a message that asks for a setting."""
    return f"Add to {place} (for evaluate, pass it as --setting):\n    {line}"


def yaml_text(value: object) -> str:
    """A name, list or mapping as it is written in a corpus file.

    >>> yaml_text({"ignore": ["Time 5% (s)", "?", "no"]})
    "{ignore: [Time 5% (s), '?', 'no']}"
    """
    return yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=10**6, sort_keys=False)[1:-2]


def merge_events(events: Iterable[Event]) -> list[Event]:
    """Join the events of one class that touch or overlap.

    >>> merge_events([Event(1, 2, "dog"), Event(0, 1, "dog")])
    [Event(onset=0, offset=2, label='dog', confidence=1.0)]
    """
    merged: list[Event] = []
    for event in sorted(events, key=lambda event: (event.label, event.onset)):
        if merged and merged[-1].label == event.label and event.onset <= merged[-1].offset + 1e-6:
            last = merged[-1]
            merged[-1] = Event(
                last.onset, max(last.offset, event.offset), last.label, max(last.confidence, event.confidence)
            )
        else:
            merged.append(event)
    return merged


def counts_as(label: str, aliases: Mapping[str, str]) -> Sequence[str]:
    """The label, and every class that its chain of aliases leads to."""
    chain = [label]
    while chain[-1] in aliases and aliases[chain[-1]] not in chain:
        chain.append(aliases[chain[-1]])
    return chain


def with_aliases(events: Iterable[Event], aliases: Mapping[str, str]) -> list[Event]:
    return [event._replace(label=label) for event in events for label in counts_as(event.label, aliases)]
