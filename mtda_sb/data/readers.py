"""Readers for DCASE tables, per-recording text, Audacity tracks, Raven tables and JAMS."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from mtda_sb.data.labels import Annotation, Event, Labels
from mtda_sb.data.tables import FILENAME, OFFSET, ONSET, Table, column_key
from mtda_sb.errors import UserError
from mtda_sb.files import read_json

LABEL = ("event_label", "label", "class", "event", "species", "annotation", "common_name", "category", "call_type")
TAGS = ("event_labels", "labels", "tags")
CONFIDENCE = ("confidence", "soft_label", "soft_value", "probability")
RAVEN_FILE = ("begin_path", "begin_file")
RAVEN_MEASURES = re.compile(
    r"selection|view|channel|score|confidence|notes?|comments?|.*_(hz|db|db_fs|u|bits)|"
    r"(begin|end|delta|file|low|high|avg|max|min|peak|center|inband|dur|sample)(_.*)?"
)
LABEL_SUFFIXES = {".txt", ".tsv", ".csv", ".jams", ".ann", ".lab"}
NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")
MAX_PROBLEMS = 1000

RowReader = Callable[[int, list[str]], None]


def read_labels(path: Path, label_column: str | None = None) -> Labels:
    """Read a label file, or every label file under a folder. Faults are collected in `problems`.

    The cells of a weak table stay whole until `Labels.split_tags` is called.
    """
    labels = Labels()
    files = [path]
    if path.is_dir():
        files = sorted(file for file in visible_files(path) if file.suffix.lower() in LABEL_SUFFIXES)
        if not files:
            labels.problems.append(f"{path} holds no label file ({', '.join(sorted(LABEL_SUFFIXES))}).")
    for file in files:
        relative = file.relative_to(path).as_posix() if path.is_dir() else file.name
        name = re.sub(r"(\.Table\.\d+)?(\.selections)?\.\w+$", "", relative, flags=re.IGNORECASE)
        try:
            if file.suffix.lower() == ".jams":
                _read_jams(file, name, labels)
            elif file.suffix.lower() == ".json":
                _read_json(file, labels)
            else:
                _read_table(Table(file), name, labels, label_column)
        except UserError as error:
            labels.problems.append(str(error))
    if any(annotation.tags for annotation in labels.recordings.values()):
        if any(annotation.events for annotation in labels.recordings.values()):
            labels.problems.append(f"{path} mixes timed events with clip tags. Make them two sources.")
        labels.kind = "weak"
    return labels


def visible_files(folder: Path) -> list[Path]:
    """Every file under the folder, through links too, except hidden ones."""
    found = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX")) and not real.is_relative_to((real / name).resolve())
        ]
        found += [Path(parent, name) for name in files if not name.startswith(".")]
    return found


def _own_recording(name: str, file: Path, labels: Labels) -> Annotation:
    """The annotation of the recording that a per-recording label file is named after."""
    labels.named_by_file.add(name)
    annotation = labels.annotation(name, str(file))
    if annotation.file != str(file):
        raise UserError(f"{annotation.file} and {file} both label {name}. Keep one label file per recording.")
    return annotation


def _read_table(table: Table, name: str, labels: Labels, label_column: str | None) -> None:
    known = {*FILENAME, *ONSET, *OFFSET, *LABEL, *TAGS, *CONFIDENCE, "selection", "duration"}
    timed = next((row for row in table.opening() if _starts_with_times(row[2])), None)
    if table.find_header(known) and (timed is None or table.first_row <= timed[0]):
        is_raven = table.column(["selection"]) is not None and table.column(["begin_time"]) is not None
        read_row = (_raven_reader if is_raven else _dcase_reader)(table, name, labels, label_column)
    else:
        table.header, table.first_row = [], 0
        read_row = _headerless_reader(table, name, labels, timed)
    for line, cells in table.rows(labels.problems):
        try:
            read_row(line, cells)
        except UserError as error:
            labels.problems.append(str(error))
        if len(labels.problems) > MAX_PROBLEMS:
            raise table.error(line, "too many faults; the rest of the file was not read.")


def _starts_with_times(cells: list[str]) -> bool:
    return len(cells) >= 3 and all(NUMBER.fullmatch(cell) for cell in cells[:2])


def _label_column(table: Table, wanted: str | None, candidates: list[str]) -> int | None:
    """The column that holds the class: the one asked for, or the only candidate."""
    if wanted is not None:
        if (column := table.column([column_key(wanted)])) is None:
            raise table.error(table.first_row, f"no column is called {wanted!r}. Found: {', '.join(table.header)}.")
        return column
    if len(candidates) > 1:
        raise table.error(
            table.first_row,
            f"the class could be in any of the columns {', '.join(candidates)}. "
            "Name one with label_column in the corpus file, or --label_column for evaluate.",
        )
    return table.column([column_key(title) for title in candidates])


def _dcase_reader(table: Table, name: str, labels: Labels, label_column: str | None) -> RowReader:
    """Strong and soft tables, weak tables, and the same for one recording without a filename column."""
    candidates = [title for title in table.header if column_key(title) == "event_label"]
    candidates = candidates or [title for title in table.header if column_key(title) in LABEL]
    label = _label_column(table, label_column, candidates)
    filename, onset, offset, tags, confidence = map(table.column, (FILENAME, ONSET, OFFSET, TAGS, CONFIDENCE))
    file = str(table.path)
    other_times = any(re.search("onset|offset|start|begin|end_|time", column_key(title)) for title in table.header)
    class_column = tags if label is None else label

    if filename is not None and class_column is not None and onset is None and offset is None and not other_times:

        def read_tags(line: int, cells: list[str]) -> None:
            if not cells[filename]:
                raise table.error(line, "the filename is empty. Write it on every row.")
            annotation = labels.annotation(cells[filename], file)
            if cells[class_column]:
                annotation.tags.append(cells[class_column])
                if label is not None:
                    labels.whole_tags.add(cells[class_column])

        labels.kind = "weak"
        return read_tags

    if onset is None or offset is None or class_column is None:
        raise table.error(
            table.first_row,
            f"the columns {', '.join(filter(None, table.header))} are not those of a label table. It needs filename, "
            "onset, offset (both in seconds) and event_label, or filename and event_labels for clip tags.",
        )
    own = _own_recording(name, table.path, labels) if filename is None else None

    def read_event(line: int, cells: list[str]) -> None:
        recording = name if filename is None else cells[filename]
        if not recording:
            raise table.error(line, "the filename is empty. Write it on every row.")
        annotation = own or labels.annotation(recording, file)
        if cells[onset] or cells[offset] or cells[class_column]:
            times = table.number(cells[onset], line, "onset"), table.number(cells[offset], line, "offset")
            value = 1.0 if confidence is None else table.number(cells[confidence], line, "confidence")
            labels.add(annotation, Event(*times, sys.intern(cells[class_column]), value), line)

    return read_event


def _headerless_reader(table: Table, name: str, labels: Labels, timed: tuple[int, str, list[str]] | None) -> RowReader:
    """`onset offset label [soft value]` (Audacity, MAESTRO, TUT), and TUT's `file scene onset offset label`."""
    remedy = "Expected a header (filename, onset, offset, event_label), or rows of onset, offset and label."
    opening = list(table.opening())
    if timed is None and opening:
        if not _starts_with_times(opening[0][2][2:]):
            raise table.error(opening[0][0] + 1, f"the columns cannot be told apart. {remedy}")
        timed = opening[0]
    if timed is not None:
        table.separator = timed[1]
        above = [index for index, _, cells in opening if index < timed[0] and NUMBER.match(cells[0]) and cells[1:]]
        table.first_row = min(above, default=timed[0])  # lines of plain words above the rows are a title
    with_file = timed is not None and not _starts_with_times(timed[2])
    own = None if with_file else _own_recording(name, table.path, labels)
    soft = not with_file and timed is not None and any(timed[2][3:])

    def read_event(line: int, cells: list[str]) -> None:
        if cells[0] == "\\":  # Audacity's frequency range for the label above
            return
        annotation = own or labels.annotation(cells[0], str(table.path))
        onset, offset, label, value, *rest = (cells[2:5] if with_file else cells) + [""] * 4
        if with_file and not (onset or offset or label):
            return
        if any(rest) or (value and not soft):
            raise table.error(line, f"too many cells. {remedy} Quote a label that holds the separator.")
        times = table.number(onset, line, "onset"), table.number(offset, line, "offset")
        confidence = table.number(value, line, "soft value") if soft else 1.0
        labels.add(annotation, Event(*times, sys.intern(label), confidence), line)

    return read_event


def _raven_reader(table: Table, name: str, labels: Labels, label_column: str | None) -> RowReader:
    """Selections of one recording, or of a sequence of files with Begin File and File Offset."""
    own_columns = [title for title in table.header if title and not RAVEN_MEASURES.fullmatch(column_key(title))]
    candidates = [title for title in own_columns if column_key(title) in LABEL] or own_columns
    has_rows = next(table.rows([]), None) is not None
    label = _label_column(table, label_column, candidates) if has_rows else None
    selection, begin, end = (table.column([key]) for key in ("selection", "begin_time", "end_time"))
    filename, file_offset = table.column(RAVEN_FILE), table.column(["file_offset"])
    end_file = table.column(["end_path", "end_file"])
    if has_rows and (label is None or end is None):
        raise table.error(table.first_row, "a Raven table needs End Time (s) and a column that names the class.")
    own = _own_recording(name, table.path, labels) if filename is None or not has_rows else None
    seen: dict[str, tuple[str, Event]] = {}
    files: set[str] = set()

    def read_selection(line: int, cells: list[str]) -> None:
        assert selection is not None and begin is not None and end is not None and label is not None
        onset, offset = table.number(cells[begin], line, "begin time"), table.number(cells[end], line, "end time")
        recording = name if filename is None else cells[filename]
        files.add(recording)
        if filename is not None and file_offset is not None:
            length = offset - onset
            onset = table.number(cells[file_offset], line, "file offset")
            offset = round(onset + length, 9)
        elif len(files) > 1:
            raise table.error(line, "the table spans several files. Add Raven's measurement File Offset (s).")
        event = Event(onset, offset, sys.intern(cells[label]))
        if seen.get(cells[selection]) == (recording, event):  # the same selection in another view
            return
        seen[cells[selection]] = recording, event
        annotation = own or labels.annotation(recording, str(table.path))
        labels.add(annotation, event, line)
        if end_file is not None and cells[end_file] and not recording.endswith(cells[end_file]):
            annotation.next_recording = cells[end_file]

    return read_selection


def _read_jams(file: Path, name: str, labels: Labels) -> None:
    """The observations of the one annotation that names sounds. Their position stands in for a line number."""
    document = read_json(file)
    try:
        tracks = [
            track for track in document["annotations"] if re.match("tag_|segment_|scaper|sound", track["namespace"])
        ]
        if len(tracks) != 1 and document["annotations"]:
            raise UserError(f"{file} has {len(tracks)} annotations of sounds. Keep one, in the namespace tag_open.")
        annotation = _own_recording(name, file, labels)
        for position, seen in enumerate(tracks[0]["data"] if tracks else [], 1):
            value = seen["value"]
            if isinstance(value, dict) and value.get("role") == "background":
                continue
            label = value["label"] if isinstance(value, dict) else value
            onset, confidence = float(seen["time"]), seen.get("confidence")
            offset = round(onset + float(seen["duration"]), 9)
            event = Event(onset, offset, str(label or "").strip(), 1.0 if confidence is None else float(confidence))
            labels.add(annotation, event, position)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{file} is not JAMS: observations need time, duration and value ({error!r}).") from None


def _read_json(file: Path, labels: Labels) -> None:
    """What `mtda-sb detect --format json` writes."""
    try:
        for recording in read_json(file):
            annotation = labels.annotation(str(recording["filename"]), str(file))
            for position, row in enumerate(recording["events"], 1):
                times, confidence = (float(row["onset"]), float(row["offset"])), float(row.get("confidence", 1))
                labels.add(annotation, Event(*times, str(row["event_label"]).strip(), confidence), position)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{file} must list recordings, each with filename and events ({error!r}).") from None
