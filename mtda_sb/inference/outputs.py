"""Events as text, in the formats that other tools open. `mtda_sb.data.readers` reads each one back."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from mtda_sb.data.labels import Event
from mtda_sb.data.tables import format_rows
from mtda_sb.inference.detections import Detection

HEADER = ["filename", "onset", "offset", "event_label", "confidence"]
RAVEN_HEADER = ["Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"]


def event_row(name: str, event: Event) -> list[object]:
    return [name, event.onset, event.offset, event.label, float(f"{event.confidence:.4g}")]


def _rows(detections: Iterable[Detection]) -> Iterator[list[object]]:
    """As in DCASE's tables, a recording without events has a row with only its name."""
    for found in detections:
        yield from [event_row(found.name, event) for event in found.events] or [[found.name, "", "", "", ""]]


def _json(detections: Iterable[Detection]) -> str:
    recordings = [
        {
            "filename": found.name,
            "duration": found.duration,
            "events": [dict(zip(HEADER[1:], event_row("", event)[1:], strict=True)) for event in found.events],
        }
        for found in detections
    ]
    return json.dumps(recordings, indent=2, ensure_ascii=False) + "\n"


def _audacity(found: Detection, sample_rate: int) -> str:
    return "".join(f"{event.onset:.6f}\t{event.offset:.6f}\t{event.label}\n" for event in found.events)


def _raven(found: Detection, sample_rate: int) -> str:
    rows = [
        [number, "Spectrogram 1", 1, event.onset, event.offset, 0, sample_rate // 2, *event_row("", event)[3:]]
        for number, event in enumerate(found.events, 1)
    ]
    return format_rows([[*RAVEN_HEADER, "Annotation", "Score"], *rows])


def _jams(found: Detection, sample_rate: int) -> str:
    data = [
        {"time": e.onset, "duration": round(e.offset - e.onset, 6), "value": e.label, "confidence": event_row("", e)[4]}
        for e in found.events
    ]
    annotation = {
        "annotation_metadata": {"annotation_tools": "mtda-sb", "data_source": "model output"},
        "namespace": "tag_open",
        "data": data,
        "sandbox": {},
        "time": 0.0,
        "duration": found.duration,
    }
    metadata = {"title": found.name, "duration": found.duration, "jams_version": "0.3.4"}
    return json.dumps({"annotations": [annotation], "file_metadata": metadata, "sandbox": {}}, indent=2) + "\n"


TABLE_FORMATS: dict[str, Callable[[Iterable[Detection]], str]] = {
    "tsv": lambda detections: format_rows(chain([HEADER], _rows(detections))),
    "csv": lambda detections: format_rows(chain([HEADER], _rows(detections)), ","),
    "json": _json,
}
RECORDING_FORMATS: dict[str, tuple[str, Callable[[Detection, int], str]]] = {
    "audacity": (".txt", _audacity),
    "raven": (".Table.1.selections.txt", _raven),
    "jams": (".jams", _jams),
}
