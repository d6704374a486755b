"""Label formats that are tables: DCASE's, per-recording text, Audacity tracks and Raven selections."""

import re
import sys
from collections.abc import Callable

from mtda_sb.data.labels import Event, Labels
from mtda_sb.data.tables import FILENAME, OFFSET, ONSET, Table, column_key
from mtda_sb.errors import UserError

LABEL = ("event_label", "label", "class", "event", "species", "annotation", "common_name", "category", "call_type")
TAGS = ("event_labels", "labels", "tags")
CONFIDENCE = ("confidence", "soft_label", "soft_value", "probability")
RAVEN_FILE = ("begin_path", "begin_file")
RAVEN_MEASURES = re.compile(
    r"selection|view|channel|score|confidence|.*_(hz|db|db_fs|u|bits)|"
    r"(begin|end|delta|file|low|high|avg|max|min|peak|center|inband|dur|sample)(_.*)?"
)
NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")
HARMLESS_NUMBERS = ("", "index", "id", "unnamed_0", "fold", "duration")  # in a table of clip tags
MAX_PROBLEMS = 1000

RowReader = Callable[[int, list[str]], None]


def read_table(table: Table, name: str, labels: Labels, label_column: str | None) -> None:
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
        others = [index for index, title in enumerate(table.header) if column_key(title) not in HARMLESS_NUMBERS]
        others = [index for index in others if index not in (filename, class_column)]

        def read_tags(line: int, cells: list[str]) -> None:
            if not cells[filename]:
                raise table.error(line, "the filename is empty. Write it on every row.")
            for index in (index for index in others if NUMBER.fullmatch(cells[index])):
                raise table.error(
                    line,
                    f"the column {table.header[index]} holds numbers. If they are times, name the columns onset and "
                    "offset. For clip tags, list only the classes that are present, and remove this column.",
                )
            annotation = labels.annotation(cells[filename], file)
            if cells[class_column]:
                annotation.tags.append(cells[class_column])
                if label is not None and not re.search(r",\S", cells[class_column]):
                    labels.whole_tags.add(cells[class_column])

        labels.kind = "weak"
        return read_tags

    if onset is None or offset is None or class_column is None:
        raise table.error(
            table.first_row,
            f"the columns {', '.join(filter(None, table.header))} are not those of a label table. It needs filename, "
            "onset, offset (both in seconds) and event_label, or filename and event_labels for clip tags.",
        )
    own = labels.own_recording(name, table.path) if filename is None else None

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
        # Lines above the first good row are a title, unless they have a number where a time belongs.
        split = [(index, cells) for index, separator, cells in opening if separator == timed[1] and any(cells[1:])]
        table.first_row = min([timed[0], *(index for index, cells in split if any(map(NUMBER.fullmatch, cells[:2])))])
    with_file = timed is not None and not _starts_with_times(timed[2])
    own = None if with_file else labels.own_recording(name, table.path)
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
    own = labels.own_recording(name, table.path) if filename is None or not has_rows else None
    seen: dict[str, tuple[str, Event]] = {}
    files: set[str] = set()

    def read_selection(line: int, cells: list[str]) -> None:
        assert selection is not None and begin is not None and end is not None and label is not None
        onset, offset = table.number(cells[begin], line, "begin time"), table.number(cells[end], line, "end time")
        recording = name if filename is None else cells[filename]
        files.add(recording)
        labels.from_raven.add(recording)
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
            labels.annotation(cells[end_file], str(table.path))

    return read_selection
