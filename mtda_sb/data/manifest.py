"""SpeechBrain's CSV and JSON manifests. Each entry is a recording: a file, or the segment from `start` to `stop`."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from mtda_sb.data.corpus_file import SourceSpec
from mtda_sb.data.recordings import Recording
from mtda_sb.labels.dialects import SECONDS_PER_UNIT, column_key
from mtda_sb.labels.names import without_suffix
from mtda_sb.labels.records import ALL, Event, Labels, add_line
from mtda_sb.labels.spans import Known
from mtda_sb.labels.tables import Table
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import read_json

FIELDS = ("id", "wav", "start", "stop", "label", "events")
DATA_ROOT = re.compile(r"^(\$(data_root|data_folder)|\$?\{(data_root|data_folder)\})[/\\]*")
GROUPED = re.compile(r"\d{1,3}([,.]\d{3})+")
SHORTEST_SEGMENT = 0.01  # seconds
ENDS_WITHIN = 0.05  # seconds that a segment may outlast its file by


class Segment(NamedTuple):
    start: float
    stop: float | None
    unit: str
    where: str

    def seconds(self, sample_rate: int, duration: float) -> tuple[float, float]:
        factor = 1 / sample_rate if self.unit == "samples" else SECONDS_PER_UNIT[self.unit]
        start, end = self.start * factor, duration if self.stop is None else self.stop * factor
        if end > duration + ENDS_WITHIN or start >= duration:
            raise UserError(f"{self.where}: the segment lies past the end of its file, which has {duration:g} s.")
        if end - start < SHORTEST_SEGMENT:
            raise UserError(
                f"{self.where}: the segment lasts {end - start:g} s, as start and stop count {self.unit}. "
                f"If they are seconds: {add_line('time_unit: seconds')}"
            )
        return start, min(end, duration)


@dataclass
class Manifest:
    """Each of its mappings is by the recording's name, which is made from the ID."""

    paths: dict[str, Path] = field(default_factory=dict)  # of the files that exist
    labels: Labels = field(default_factory=Labels)  # times count from the start of the segment
    segments: dict[str, Segment] = field(default_factory=dict)


def placed_in_file(recording: Recording, span: tuple[float, float]) -> Recording:
    """A segment whose times count from its own start, as a part of its file."""

    def moved(events: tuple[Event, ...]) -> tuple[Event, ...]:
        return tuple(e._replace(onset=span[0] + e.onset, offset=min(span[0] + e.offset, span[1])) for e in events)

    known = Known((Event(*span, ALL),), moved(recording.known.unsure))
    return replace(recording, events=moved(recording.events), known=known, span=span)


def read_manifest(spec: SourceSpec) -> Manifest:
    """`spec.audio` is the data root. Faults are collected in the labels' `problems`."""
    assert spec.manifest is not None
    manifest, names = Manifest(), set()
    labels, is_json = manifest.labels, spec.manifest.suffix.lower() == ".json"
    given: set[str] = set()
    try:
        for line, entry in _json_entries(spec.manifest) if is_json else _csv_entries(spec, labels.problems):
            where = f"{spec.manifest}, {entry['id']}" if is_json else f"{spec.manifest}, line {line}"
            name = re.sub(r"^\.|[/\\\0]", "_", str(entry.get("id", "")))  # it becomes the name of a score file
            if not name or not entry.get("wav"):
                raise UserError(f"{where}: an entry needs an ID and a wav.")
            if without_suffix(name).casefold() in names:
                raise UserError(f"{where}: the ID {name} stands twice, if letter case and suffix are ignored.")
            names.add(without_suffix(name).casefold())
            given |= entry.keys()
            _add(manifest, spec, name, entry, line, where)
    except UserError as error:
        labels.problems.append(str(error))
    if "events" not in given:  # beside events, a label says nothing new
        labels.kind = "weak" if "label" in given else "unlabeled"
    for annotation in labels.recordings.values() if "events" in given else ():
        if annotation.tags and not annotation.events:
            labels.problems.append(f"{spec.manifest} mixes timed events with clip tags. Make them two manifests.")
            break
        annotation.tags = []
    if any(0 < event.confidence < 1 for each in labels.recordings.values() for event in each.events):
        labels.kind = "soft"
    if labels.kind == "unlabeled" and spec.split != "train" and not labels.problems:
        labels.problems.append(f"{spec.manifest} needs `label` or `events`, to be used under `{spec.split}`.")
    return manifest


def _add(manifest: Manifest, spec: SourceSpec, name: str, entry: Mapping[str, Any], line: int, where: str) -> None:
    annotation = manifest.labels.annotation(name, str(spec.manifest))
    try:
        place = entry["wav"] if isinstance(entry["wav"], dict) else {**entry, "file": entry["wav"]}
        path = spec.audio / Path(DATA_ROOT.sub("", place["file"])).expanduser()
        start, stop = float(place.get("start") or 0), float(place.get("stop") or 0)
        tags, events = entry.get("label"), entry.get("events") or []
        annotation.tags = list(filter(None, map(_text, tags if isinstance(tags, list) else [tags])))
        if isinstance(tags, list):
            manifest.labels.whole_tags.update(annotation.tags)
        for event in json.loads(events) if isinstance(events, str) else events:
            manifest.labels.add(annotation, _event(event), line)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{where}: wav must be a path, start and stop numbers, and events a JSON list such as "
            f'[{{"onset": 0.5, "offset": 1.2, "label": "dog"}}] ({error!r}).'
        ) from None
    if path.is_file():
        manifest.paths[name] = path
    if start or stop:
        unit = spec.reading.time_unit or "samples"
        if not 0 <= start < (stop or float("inf")):
            raise UserError(f"{where}: start is 0 or more, and before stop.")
        if unit == "samples" and not (start.is_integer() and stop.is_integer()):
            raise UserError(f"{where}: start and stop count samples. For seconds: {add_line('time_unit: seconds')}")
        manifest.segments[name] = Segment(start, stop or None, unit, where)


def _text(label: Any) -> str:
    return "" if label is None else str(label).strip()


def _event(written: Any) -> Event:
    if isinstance(written, list):
        written = dict(zip(Event._fields, written, strict=False))
    label = written["label"] if "label" in written else written["event_label"]
    return Event(float(written["onset"]), float(written["offset"]), _text(label), float(written.get("confidence", 1)))


def _json_entries(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    entries = read_json(path)
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise UserError(f'{path} must map IDs to entries, as in {{"a": {{"wav": "a.wav", "label": "dog"}}}}.')
    for number, (key, entry) in enumerate(entries.items(), 1):
        own = {name.lower(): value for name, value in entry.items()}
        _refuse_event_rows(path, own)
        yield number, own | {"id": key}


def _csv_entries(spec: SourceSpec, problems: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    assert spec.manifest is not None
    path, table = spec.manifest, Table(spec.manifest)
    table.find_header(lambda title: column_key(title) in FIELDS)
    columns = {name: column for name in FIELDS if (column := table.column([name])) is not None}
    if not {"id", "wav"} <= columns.keys():
        raise UserError(f"{path} is not a SpeechBrain manifest: it needs the columns ID and wav.")
    _refuse_event_rows(path, list(map(column_key, table.header)))
    for line, cells in table.rows(problems):
        entry: dict[str, Any] = {name: cells[column] for name, column in columns.items()}
        for end in filter(entry.get, ("start", "stop")):
            if spec.reading.time_unit in (None, "samples") and GROUPED.fullmatch(entry[end]):
                remedy = f"Write samples as plain digits. For seconds: {add_line('time_unit: seconds')}"
                raise table.error(line, f"the {end} {entry[end]} may be samples or seconds. {remedy}")
            entry[end] = table.number(entry[end], line, end)
        yield line, entry


def _refuse_event_rows(path: Path, fields: Mapping[str, Any] | list[str]) -> None:
    if "onset" in fields:
        raise UserError(f"{path} has one event an entry. Name it under `labels`, or list them in a field `events`.")
