"""Events as text, in the formats that other tools open. `mtda_sb.labels.reading` reads each one back."""

import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, islice
from pathlib import Path

from mtda_sb.labels.records import Event
from mtda_sb.labels.tables import format_rows
from mtda_sb.utils.errors import UserError

HEADER = ["filename", "onset", "offset", "event_label", "confidence"]
CLOCK_HEADER = ["datetime", "recording_start", "recording_duration"]
RAVEN_HEADER = ["Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"]
ROWS_IN_A_SHEET = 2**20 - 1
TEXT_SUFFIXES = ("txt", "text", "tsv", "csv", "tab", "dat", "out", "log", "lab", "ann")


@dataclass
class Found:
    """The events in one recording."""

    name: str
    duration: float = 0.0
    events: list[Event] = field(default_factory=list)
    start: datetime | None = None


def event_row(name: str, event: Event) -> list[object]:
    return [name, event.onset, event.offset, event.label, float(f"{event.confidence:.4g}")]


def table_header(with_clock: bool) -> list[str]:
    return HEADER + CLOCK_HEADER if with_clock else HEADER


def _date_and_time(start: datetime, event: Event) -> str:
    return (start + timedelta(seconds=event.onset)).isoformat(timespec="milliseconds")


def table_rows(found: Found) -> list[list[object]]:
    """As in DCASE's tables, a recording without events has a row with no times and no class."""
    rows = [event_row(found.name, event) for event in found.events] or [[found.name, "", "", "", ""]]
    if found.start is not None:
        times = [_date_and_time(found.start, event) for event in found.events] or [""]
        for row, time in zip(rows, times, strict=True):
            row += [time, found.start.isoformat(), round(found.duration, 6)]
    return rows


def _delimited(detections: Sequence[Found], header: list[str], separator: str) -> bytes:
    rows = chain.from_iterable(map(table_rows, detections))
    return format_rows(chain([header], rows), separator).encode(errors="backslashreplace")


def _xlsx(detections: Sequence[Found], header: list[str]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def as_cell(value: object) -> object:
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("?", value))
        cell.data_type = "s"  # never a formula
        return cell

    rows = chain.from_iterable(map(table_rows, detections))
    workbook, content = Workbook(write_only=True), io.BytesIO()
    for first in rows:
        sheet = workbook.create_sheet()
        sheet.append(header)
        for row in chain([first], islice(rows, ROWS_IN_A_SHEET - 1)):
            sheet.append([as_cell(value) for value in row])
    workbook.save(content)
    return content.getvalue()


def _as_json(found: Found) -> dict[str, object]:
    events = [dict(zip(HEADER[1:], event_row("", event)[1:], strict=True)) for event in found.events]
    if found.start is None:
        return {"filename": found.name, "duration": found.duration, "events": events}
    for row, event in zip(events, found.events, strict=True):
        row["datetime"] = _date_and_time(found.start, event)
    return {
        "filename": found.name,
        "duration": found.duration,
        "recording_start": found.start.isoformat(),
        "events": events,
    }


def _json(detections: Sequence[Found], header: list[str]) -> bytes:
    recordings = list(map(_as_json, detections))
    return (json.dumps(recordings, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


def _audacity(found: Found, sample_rate: int) -> str:
    return "".join(f"{event.onset:.6f}\t{event.offset:.6f}\t{event.label}\n" for event in found.events)


def _raven(found: Found, sample_rate: int) -> str:
    rows = [
        [number, "Spectrogram 1", 1, event.onset, event.offset, 0, sample_rate // 2, *event_row("", event)[3:]]
        for number, event in enumerate(found.events, 1)
    ]
    return format_rows([[*RAVEN_HEADER, "Annotation", "Score"], *rows])


def _jams(found: Found, sample_rate: int) -> str:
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


TABLE_FORMATS: dict[str, Callable[[Sequence[Found], list[str]], bytes]] = {
    "tsv": partial(_delimited, separator="\t"),
    "csv": partial(_delimited, separator=","),
    "xlsx": _xlsx,
    "json": _json,
}
RECORDING_FORMATS: dict[str, tuple[str, Callable[[Found, int], str]]] = {
    "audacity": (".txt", _audacity),
    "raven": (".Table.1.selections.txt", _raven),
    "jams": (".jams", _jams),
}


def choose_format(wanted: str | None, output: Path | None) -> str:
    """The format that was asked for, or that the output's extension names. A file never gets a misleading name."""
    suffix = output.suffix.lower()[1:] if output and not output.is_dir() else ""
    chosen = wanted or (suffix if suffix in (*TABLE_FORMATS, "jams") else "tsv")
    if (chosen == "xlsx") != (suffix == "xlsx"):
        raise UserError("The xlsx format and an --output that ends in .xlsx go together. Give both, or neither.")
    if wanted is None and suffix[:1].isalpha() and suffix not in (chosen, *TEXT_SUFFIXES):
        raise UserError(
            f"detect cannot write .{suffix} files. End --output in .tsv, .csv, .xlsx or .json, or choose a --format."
        )
    return chosen
