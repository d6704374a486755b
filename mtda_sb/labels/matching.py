"""Binds labels to recordings: by name, by what was listened to, and within each recording's length."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mtda_sb.labels.dialects import ReadingSettings
from mtda_sb.labels.names import NameIndex, nfc
from mtda_sb.labels.reading import read_labels
from mtda_sb.labels.records import ALL, Annotation, Event, Labels, add_line
from mtda_sb.labels.spans import Known, within
from mtda_sb.utils.allocator import without_garbage_collection
from mtda_sb.utils.errors import UserError, first_few, suggest

WHOLE_RECORDINGS = ("all", "listed")  # values of `annotated` that name no spans
ABSOLUTE_PATH = re.compile(r"[/\\]|[A-Za-z]:[/\\]")
ROUNDING_SECONDS = 1.0  # soft labels come by the second
LONGEST_WINDOW = 5.0  # a row of a classifier's table may pass the end by up to its own length


@without_garbage_collection()
def match_labels(labels: Labels, names: Iterable[str]) -> tuple[dict[str, Annotation], list[str]]:
    """The annotations by the one of `names` that each belongs to, and the labelled names that match none."""
    index = NameIndex(names)
    claims: dict[str, list[str]] = defaultdict(list)
    missing = []
    for name, annotation in labels.recordings.items():
        try:
            found = index.find(name, any_folder=name in labels.from_raven or bool(ABSOLUTE_PATH.match(name)))
            if found is None and name in labels.named_by_file:
                found = index.find_start_of(name)
        except UserError as error:
            labels.problems.append(f"{annotation.file}: {error}")
            continue
        if found is None:
            missing.append(name)
        else:
            claims[found].append(name)
    matched = {found: _joined(labels, found, claimants) for found, claimants in claims.items()}
    return matched, missing


def _joined(labels: Labels, found: str, claimants: list[str]) -> Annotation:
    """One table may spell a name in several ways."""
    first = labels.recordings[claimants[0]]
    if len(claimants) == 1:
        return first
    others = [labels.recordings[name] for name in claimants[1:]]
    folders = {name.replace("\\", "/").casefold().rpartition("/")[0] for name in claimants}
    if len(folders) > 1 or any(other.file != first.file for other in others):
        labels.problems.append(f"{first.file}: {first_few(claimants)} all match {found}. Give each its full path.")
    for other in others:
        first.events += other.events
        first.lines += other.lines
        first.unsure += other.unsure
        first.judged |= other.judged
        first.tags = list(dict.fromkeys(first.tags + other.tags))
        if other.heard is not None:
            first.heard = (first.heard or []) + other.heard
    return first


def bind(
    labels: Labels, names: Collection[str], annotated: Path | str | None, settings: ReadingSettings
) -> tuple[dict[str, Annotation], list[str]]:
    """As `match_labels`, and with the recordings and spans that `annotated` says were listened to."""
    annotations, missing = match_labels(labels, names)
    if annotated == "all":
        annotations = {name: annotations.get(name) or Annotation("") for name in names}
    elif isinstance(annotated, Path):
        _add_listed_spans(annotations, labels, annotated, settings, names)
    elif annotated is None and labels.verdict_files:
        for annotation in annotations.values():
            annotation.heard = list(annotation.judged)
    return dict(sorted(annotations.items())), missing


def take_marked_spans(labels: Labels, marker: Path | str | None) -> None:
    """If `annotated` is a label, turn the events that have it into the spans that were listened to."""
    if not isinstance(marker, str) or marker in WHOLE_RECORDINGS:
        return
    if nfc(marker) not in map(nfc, written := labels.names()):
        labels.problems.append(
            f"`annotated` is {marker!r}, which is neither a file nor a label. {suggest(marker, written)}"
        )
    for annotation in labels.recordings.values():
        rows = list(zip(annotation.events, annotation.lines, strict=True))
        annotation.heard = [event._replace(label=ALL) for event, _ in rows if nfc(event.label) == nfc(marker)]
        rows = [(event, line) for event, line in rows if nfc(event.label) != nfc(marker)]
        annotation.events, annotation.lines = [event for event, _ in rows], [line for _, line in rows]


def _add_listed_spans(
    annotations: dict[str, Annotation], labels: Labels, table: Path, settings: ReadingSettings, names: Collection[str]
) -> None:
    """Give each recording the spans that `table` lists for it. A row without times stands for the whole.

    A span that is labelled with a class says that only this class was listened for.
    """
    spans = read_labels(table, replace(settings, columns={}, default_label="listened", point_seconds=None), names)
    listed, missing = match_labels(spans, names)
    labels.problems += spans.problems
    labels.problems += [f"{places[0]}: a span that was listened to needs a length." for places in spans.points.values()]
    if missing and not listed:
        labels.problems.append(f"{table} names none of the recordings ({first_few(missing)}).")
    classes = {nfc(name): name for name in labels.names()}
    for name in names:
        annotation = annotations.setdefault(name, Annotation(str(table)))
        if name not in listed:
            annotation.heard = []
        elif listed[name].events or table.is_dir():
            if annotation.events and annotation.in_samples != listed[name].in_samples:
                labels.problems.append(f"{table} and {annotation.file} must both count in samples, or neither.")
            annotation.in_samples = listed[name].in_samples
            annotation.heard = [span._replace(label=classes.get(nfc(span.label), ALL)) for span in listed[name].events]


class Extent(NamedTuple):
    """What labels are fitted to."""

    duration: float
    sample_rate: int | None = None
    slack: float = 0.0  # an offset that passes the end by no more than this stays as it is
    cut_short: bool = False  # labels past the end are those of the lost part


class Fitted(NamedTuple):
    events: list[Event]
    known: Known
    unheard: int  # events outside the spans that were listened to


def fit(annotation: Annotation, extent: Extent, labels: Labels) -> Fitted:
    """The labels in seconds, within the recording and within what was listened to. Faults go to `labels`."""
    duration = extent.duration
    if annotation.in_samples and extent.sample_rate is None:
        labels.problems.append(f"{annotation.file} counts in samples, so it needs the audio. Pass --audio.")
        return Fitted([], Known(), 0)
    rate = extent.sample_rate if annotation.in_samples else None

    def in_seconds(spans: list[Event]) -> list[Event]:
        return [span._replace(onset=span.onset / rate, offset=span.offset / rate) for span in spans] if rate else spans

    def clipped(spans: list[Event]) -> tuple[Event, ...]:
        return tuple(s._replace(offset=min(s.offset, duration)) for s in in_seconds(spans) if s.onset < duration)

    events, late = [], []
    for event, line in zip(in_seconds(annotation.events), annotation.lines, strict=True):
        if event.offset <= duration + extent.slack and event.onset < duration + extent.slack:
            events.append(event)
        elif event.onset < duration and (
            extent.cut_short or annotation.next_recording or _is_rounding(event, duration)
        ):
            events.append(event._replace(offset=duration))
        elif not extent.cut_short:
            late.append((line, event))
    _report_late(annotation, late, extent, labels)
    known = Known(None if annotation.heard is None else clipped(annotation.heard), clipped(annotation.unsure))
    if known.heard is None:
        return Fitted(events, known, 0)
    heard_events = within(events, known.heard)
    return Fitted(heard_events, known, max(len(events) - len(heard_events), 0))


def _is_rounding(event: Event, duration: float) -> bool:
    length = round(event.offset - event.onset, 3)
    is_window = 0 < length <= LONGEST_WINDOW and length.is_integer() and event.onset % length == 0
    return event.offset - duration <= ROUNDING_SECONDS or is_window


def _report_late(annotation: Annotation, late: list[tuple[int, Event]], extent: Extent, labels: Labels) -> None:
    """If all of a recording's times are whole and too late, they are likely in a smaller unit."""
    last = max((event.offset for _, event in late), default=0)
    all_whole = len(late) == len(annotation.events) and all(float(e.offset).is_integer() for _, e in late)
    units = {"milliseconds": 1000, "samples": extent.sample_rate or 0}
    fitting = [
        unit for unit, per_second in units.items() if 10 * extent.duration < last <= 1.01 * per_second * extent.duration
    ]
    for line, event in late:
        which, time = ("onset", event.onset) if event.onset >= extent.duration else ("offset", event.offset)
        where = f"{annotation.file}, line {line}"
        fault = f"{where}: the {which} {time:g} s is past the end of the recording ({extent.duration:g} s)."
        if all_whole and fitting:
            labels.problems.append(
                f"{fault} The times may be {' or '.join(fitting)}. {add_line(f'time_unit: {fitting[0]}')}"
            )
            return
        labels.problems.append(f"{fault} Times must be seconds from the start of this recording.")


def carry_over(annotations: Mapping[str, Annotation], durations: Mapping[str, float]) -> None:
    """Give the part of a Raven selection that lies past the end of its file to the next file."""
    spilling = [name for name in durations if annotations[name].next_recording]
    index = NameIndex(annotations if spilling else [])
    for name in spilling:
        annotation, end = annotations[name], durations[name]
        if following := index.find(annotation.next_recording or ""):
            for event, line in zip(annotation.events, annotation.lines, strict=True):
                if event.onset < end < event.offset and following != name:
                    annotations[following].events.append(event._replace(onset=0.0, offset=event.offset - end))
                    annotations[following].lines.append(line)
