"""Turns the rows of any table into events and tags, once `columns` has said what stands where."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator

from mtda_sb.labels import dialects
from mtda_sb.labels.columns import ColumnFinder, columns_line
from mtda_sb.labels.dialects import ReadingSettings, column_key
from mtda_sb.labels.records import Annotation, Event, Labels
from mtda_sb.labels.tables import NUMBER, SPACES, Table
from mtda_sb.utils.errors import UserError

MAX_PROBLEMS = 1000
THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2},\d{3}")


class RowReader:
    """Reads one table into `labels`. Without a file column, its rows belong to the recording `name`."""

    def __init__(
        self, table: Table, name: str, labels: Labels, settings: ReadingSettings, is_recording: Callable[[str], bool]
    ) -> None:
        table.decimal_mark = settings.decimal_mark
        self._table, self._name, self._labels, self._settings = table, name, labels, settings
        self._columns = ColumnFinder(table, settings, labels, is_recording).find()
        self._roles = self._columns.roles
        self._scale = dialects.SECONDS_PER_UNIT[self._columns.unit]
        self._file = str(table.path)
        self._own: Annotation | None = None
        self._selections: dict[str, object] = {}
        self._graded: list[Event] = []  # the rows that have a confidence
        self._sequence: set[str] = set()
        self._is_review = False
        if table.header and {"verdict", "onset"} <= self._roles.keys():
            self._is_review = column_key(table.header[self._roles["verdict"]]) == dialects.REVIEWED

    def read(self) -> None:
        table, labels = self._table, self._labels
        is_raven_without_rows = "selection" in self._roles and next(table.rows([]), None) is None
        if "file" not in self._roles or is_raven_without_rows:
            self._own = labels.own_recording(self._name, table.path)
        if self._is_review:
            labels.verdict_files.add(self._file)
        read_row = self._read_events if "onset" in self._roles else self._read_tags
        for line, cells in table.rows(labels.problems):
            try:
                if table.header or (cells := self._fitted(line, cells)):
                    read_row(line, cells)
            except UserError as error:
                labels.problems.append(str(error))
            if len(labels.problems) > MAX_PROBLEMS:
                raise table.error(line, "too many faults; the rest of the file was not read.")
        if "onset" in self._roles:
            self._check_thousands()
            self._check_confidence()
        elif "file" in self._roles and (self._columns.labels + self._columns.classes or "tags" in self._roles):
            labels.kind = "weak"

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        """A row of a table without a header, at its full width."""
        width = self._columns.width
        if cells[0] == "\\":  # Audacity's frequency range for the label above
            return []
        if width and self._table.separator == SPACES and self._columns.labels == [width - 1]:
            cells = [*cells[: width - 1], " ".join(cells[width - 1 :])]
        if width and any(cells[width:]):
            raise self._table.error(line, "too many cells. Quote a label that holds the separator, or write a header.")
        return cells + [""] * (1 + max([*self._roles.values(), *self._columns.labels]) - len(cells))

    def _annotation(self, line: int, cells: list[str]) -> Annotation:
        if self._own is not None:
            return self._own
        name = cells[self._roles["file"]]
        if not name or "\n" in name:
            raise self._table.error(line, "the filename is empty, or a quote is not closed. Write it on every row.")
        if "folder" in self._roles and cells[self._roles["folder"]]:
            name = f"{cells[self._roles['folder']]}/{name}"
        if "selection" in self._roles:
            self._follow_sequence(name, line, cells)
        return self._labels.annotation(name, self._file)

    def _follow_sequence(self, name: str, line: int, cells: list[str]) -> None:
        """Raven counts its times through all the files of a table."""
        self._labels.from_raven.add(name)
        self._sequence.add(name)
        if len(self._sequence) > 1:
            if "file_offset" not in self._roles:
                raise self._table.error(line, "the table spans several files. Add Raven's measurement File Offset (s).")
            self._labels.is_sequence = True
        last = cells[self._roles["end_file"]] if "end_file" in self._roles else ""
        if last and not name.endswith(last):
            self._labels.annotation(name, self._file).next_recording = last
            self._labels.annotation(last, self._file)

    def _verdict(self, cell: str, line: int, position: int) -> bool | None:
        word = cell.lower()
        if word in dialects.UNSURE:
            return None
        if word in dialects.YES or word in dialects.NO:
            return word in dialects.YES
        title = self._table.header[position] if self._table.header else position + 1
        raise self._table.error(line, f"the column {title} holds {cell!r}. It takes yes, no or unsure.")

    def _statements(self, line: int, cells: list[str]) -> Iterator[tuple[str, bool | None]]:
        """Each class that the row speaks of, and whether it sounds. None is unsure."""
        columns, verdict = self._columns, self._roles.get("verdict")
        for position in columns.classes:
            yield self._table.header[position], self._verdict(cells[position] or "no", line, position)
        if not columns.classes:
            sounds = True if verdict is None else self._verdict(cells[verdict], line, verdict)
            named = [cells[position] for position in columns.labels if cells[position]]
            for label in named or [self._settings.default_label or ""]:
                if "\n" in label:
                    raise self._table.error(line, "a quote is not closed: the label runs over several lines.")
                yield sys.intern(label), sounds

    def _read_tags(self, line: int, cells: list[str]) -> None:
        annotation = self._annotation(line, cells)
        one_a_cell = self._columns.labels != [self._roles.get("tags")]
        for label, sounds in self._statements(line, cells):
            if label and sounds is None:
                annotation.unsure.append(Event(0.0, float("inf"), label))
            elif label and sounds:
                annotation.tags.append(label)
                if one_a_cell and not re.search(r",\S", label):
                    self._labels.whole_tags.add(label)

    def _times(self, line: int, cells: list[str]) -> tuple[float, float]:
        number, roles = self._table.number, self._roles
        onset = offset = number(cells[roles["onset"]], line, "onset")
        if "offset" in roles:
            offset = number(cells[roles["offset"]], line, "offset")
        elif "duration" in roles:
            offset = round(onset + number(cells[roles["duration"]], line, "duration"), 9)
        if "file_offset" in roles and "selection" in roles and "file" in roles:
            start = number(cells[roles["file_offset"]], line, "file offset")
            onset, offset = start, round(start + (offset - onset), 9)
        if self._scale != 1:
            onset, offset = round(onset * self._scale, 9), round(offset * self._scale, 9)
        if onset == offset and self._settings.point_seconds and self._columns.unit != "samples":
            half = self._settings.point_seconds / 2
            return max(round(onset - half, 9), 0.0), round(offset + half, 9)
        return onset, offset

    def _read_events(self, line: int, cells: list[str]) -> None:
        roles, annotation = self._roles, self._annotation(line, cells)
        if "recording_start" in roles:
            annotation.start = cells[roles["recording_start"]]
        if "recording_duration" in roles and cells[roles["recording_duration"]] and not annotation.duration:
            annotation.duration = self._table.number(cells[roles["recording_duration"]], line, "recording_duration")
        if cells[roles["onset"]] in ("", "nan") and self._says_nothing(cells):
            return
        onset, offset = self._times(line, cells)
        annotation.in_samples = self._columns.unit == "samples"
        graded = "confidence" in roles
        confidence = self._table.number(cells[roles["confidence"]], line, "confidence") if graded else 1.0
        statements = list(self._statements(line, cells))
        if "selection" in roles:  # Raven lists a selection once for each view
            selection = (id(annotation), onset, offset, statements)
            if self._selections.get(cells[roles["selection"]]) == selection:
                return
            self._selections[cells[roles["selection"]]] = selection
        for label, sounds in statements:
            event = Event(onset, offset, label, confidence)
            is_judged = self._is_review and label and 0 <= onset < offset
            if is_judged and sounds is not None and annotation.judged.setdefault(Event(*event[:3]), sounds) != sounds:
                raise self._table.error(line, f"another row gives this {label} the opposite verdict. Keep one.")
            if sounds and label != dialects.QUIET:
                self._labels.add(annotation, event, line)
                if graded:
                    self._graded.append(event)
            elif sounds is None and label and 0 <= onset < offset:
                annotation.unsure.append(event)

    def _says_nothing(self, cells: list[str]) -> bool:
        """A row with only a file's name, or DAS's row that only declares a class."""
        end = self._roles.get("offset", self._roles.get("duration"))
        header, named = self._table.header, [position for position in self._columns.labels if cells[position]]
        declares = self._own is not None and bool(header) and all(column_key(header[p]) == "name" for p in named)
        return (end is None or cells[end] in ("", "nan")) and (declares or not named)

    def _check_thousands(self) -> None:
        """Among whole numbers, 1,002 may be a thousand and two."""
        table = self._table
        if table.decimal_mark or not table.has_decimal_commas:
            return
        positions = [self._roles[role] for role in ("onset", "offset", "duration") if role in self._roles]
        times = [(line, cells[p]) for line, cells in table.rows([]) for p in positions if p < len(cells)]
        commas = [(line, cell) for line, cell in times if "," in cell and NUMBER.fullmatch(cell)]
        whole = any(cell.isdecimal() and int(cell) for _, cell in times)
        if commas and whole and all(THOUSANDS_OR_DECIMAL.fullmatch(cell) for _, cell in commas):
            line, cell = commas[0]
            large, small = cell.replace(",", ""), cell.replace(",", ".")
            doubt = f"{cell} may be {large} or {small}. For {small} write `decimal_mark: ','`. For {large}:"
            self._labels.ask(table.where(line), doubt, "decimal_mark: '.'")

    def _check_confidence(self) -> None:
        """Values on a regular grid are soft labels. Others may be a detector's scores for hits that a person kept."""
        if all(event.confidence >= 1 for event in self._graded):
            return
        self._labels.kind = "soft"
        if "confidence" in self._settings.columns or self._settings.from_a_detector:
            return
        if self._columns.confidence_is_a_detectors or not _on_a_grid(self._graded):
            position = self._roles["confidence"]
            title = self._table.header[position] if self._table.header else str(position + 1)
            doubt = (
                f"the column {title} may hold soft labels, or a detector's scores for hits that a person confirmed. "
                f"For soft labels write `{columns_line(self._settings, confidence=[title])}`. "
                "If every row is a true event:"
            )
            self._labels.ask(self._table.where(), doubt, columns_line(self._settings, ignore=[title]))


def _on_a_grid(events: list[Event]) -> bool:
    """Whether all start at multiples of one length. One may be shorter, as at the end of a recording."""
    sizes = Counter(round(event.offset - event.onset, 3) for event in events)
    step = max(sizes)
    aligned = step > 0 and all(abs(event.onset - round(event.onset / step) * step) < 2e-3 for event in events)
    return aligned and 2 * sizes[step] >= len(events)
