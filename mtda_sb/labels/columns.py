"""Decides which column of a table holds what. Where two readings are possible, it asks."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from mtda_sb.labels import dialects
from mtda_sb.labels.dialects import COLUMN_NAMES, LABEL_NAMES, LAYOUTS, UNIT_SUFFIXES, ReadingSettings, column_key
from mtda_sb.labels.records import Labels, add_line, yaml_text
from mtda_sb.labels.tables import NUMBER, SPACES, Table

TIMES = ("onset", "offset", "duration")
SETTABLE_ROLES = ("file", *TIMES, "label", "confidence", "verdict", "ignore")
KNOWN_KEYS = {
    *chain(*COLUMN_NAMES.values(), *LABEL_NAMES),
    *(name + suffix for role in TIMES for name in COLUMN_NAMES[role] for suffix in UNIT_SUFFIXES),
}
SAMPLED_ROWS = 200


@dataclass
class Columns:
    """Positions within a row."""

    roles: dict[str, int] = field(default_factory=dict)
    labels: list[int] = field(default_factory=list)  # each cell names a class
    classes: list[int] = field(default_factory=list)  # each is a class, and its cells say whether it sounds
    unit: str = "seconds"
    width: int | None = None  # of a table without a header: further cells are a fault
    confidence_is_a_detectors: bool = False


def is_known_title(title: str) -> bool:
    return column_key(title) in KNOWN_KEYS


def columns_line(settings: ReadingSettings, **more: Sequence[str]) -> str:
    """The `columns` setting with further roles."""
    merged = {role: [*settings.columns.get(role, ()), *more.get(role, ())] for role in {**settings.columns, **more}}
    written = {role: titles[0] if len(titles) == 1 and role != "ignore" else titles for role, titles in merged.items()}
    return f"columns: {yaml_text(written)}"


def _kinds(cells: Sequence[str]) -> str:
    return "".join("-" if not cell else "n" if NUMBER.fullmatch(cell) else "t" for cell in cells)


def _layout(cells: Sequence[str], separator: str) -> tuple[str, ...] | None:
    kinds = _kinds(cells)
    if separator == SPACES and not kinds.startswith("nn") and "." not in cells[0]:
        return None  # a title such as "Survey 3 2024"
    return next((roles for pattern, roles in LAYOUTS.items() if re.fullmatch(pattern, kinds)), None)


class ColumnFinder:
    def __init__(
        self, table: Table, settings: ReadingSettings, labels: Labels, is_recording: Callable[[str], bool]
    ) -> None:
        self._table, self._settings, self._labels, self._is_recording = table, settings, labels, is_recording
        self._columns = Columns()
        self._taken: set[int] = set()
        self._sample: list[list[str]] = []

    def find(self) -> Columns:
        table = self._table
        given = {column_key(title) for title in chain(*self._settings.columns.values()) if not title.isdecimal()}
        has_header = table.find_header(lambda title: is_known_title(title) or column_key(title) in given)
        rows = [row for row in table.opening() if _layout(row[2], row[1])]
        first = min(rows, key=lambda row: (row[1] == SPACES, row[0]), default=None)
        if has_header and (first is None or first[1] == SPACES or table.first_row <= first[0]):
            self._by_header()
        else:
            self._by_layout(first)
        self._columns.unit = self._settings.time_unit or self._columns.unit
        return self._columns

    def _take(self, role: str, position: int | None) -> None:
        if position is None or position in self._taken or role in self._columns.roles:
            return
        self._taken.add(position)
        if role == "label":
            self._columns.labels.append(position)
        elif role != "ignore":
            self._columns.roles[role] = position

    def _take_given(self) -> None:
        table = self._table
        for role, titles in self._settings.columns.items():
            for title in titles:
                position = table.column([column_key(title)])
                if position is None and title.isdecimal() and 0 < int(title) <= (len(table.header) or 99):
                    position = int(title) - 1
                if position is None and role != "ignore" and self._sample:
                    found = ", ".join(table.header) or "no header, so give numbers"
                    raise table.error(None, f"no column is called {title!r}. Found: {found}.")
                self._take(role, position)

    def _by_layout(self, first: tuple[int, str, list[str]] | None) -> None:
        table, by_number = self._table, "onset" in self._settings.columns
        table.header, table.first_row = [], 0
        opening = list(table.opening())
        if by_number and opening:
            first = first or max(opening, key=lambda row: _kinds(row[2]).count("n"))
        if first is None and opening:
            line = columns_line(self._settings, onset=["1"], offset=["2"], label=["3"])
            raise table.error(
                opening[0][0] + 1,
                "the columns cannot be told apart. Write a header (filename, onset, offset, event_label), "
                f"or give their numbers. {add_line(line)}",
            )
        start, table.separator, cells = first or (0, "\t", ["0", "1", "x"])
        layout = () if by_number else _layout(cells, table.separator) or ()
        above = [(index, own) for index, separator, own in opening if separator == table.separator and index < start]
        table.first_row = min([start, *(index for index, own in above if self._is_a_row(own, layout))])
        for index, own in above:
            if index < table.first_row and not by_number and table.separator != SPACES:
                self._refuse_unknown_header(index, own, cells, layout)
        self._sample = [own for _, own in islice(table.rows([]), SAMPLED_ROWS)]
        self._take_given()
        for position, role in enumerate(layout):
            if role not in ("", "*") and not (role == "label" and self._columns.labels):
                self._take(role, position)
        if layout and "*" not in layout:
            self._columns.width = max([len(layout), *(position + 1 for position in self._taken)])

    def _is_a_row(self, cells: Sequence[str], layout: Sequence[str]) -> bool:
        """Lines above the first good row are a title, unless they name a recording or have a number for a time."""
        if "file" in layout and self._is_recording(cells[0]):
            return True
        times = [cell for cell, role in zip(cells, layout, strict=False) if role in TIMES]
        return self._table.separator != SPACES and any(cells[1:]) and "n" in _kinds(times)

    def _refuse_unknown_header(self, index: int, cells: list[str], row: list[str], layout: Sequence[str]) -> None:
        if _kinds(cells).rstrip("-") == "t" * len(_kinds(row).rstrip("-")):
            guess = {role: [title] for role, title in zip(layout, cells, strict=False) if role not in ("", "*")}
            raise self._table.error(
                index + 1,
                f"the columns {', '.join(cells)} are not known. If the second time is a length, write duration for "
                f"offset. {add_line(columns_line(self._settings, **guess))}",
            )

    def _by_header(self) -> None:
        table, columns = self._table, self._columns
        self._sample = [cells for _, cells in islice(table.rows([]), SAMPLED_ROWS)]
        self._take_given()
        for role, names in COLUMN_NAMES.items():
            if role not in columns.roles:
                self._take(role, self._time_column(role) if role in TIMES else table.column(names))
        roles = columns.roles
        if "duration" in self._settings.columns and "offset" not in self._settings.columns:
            roles.pop("offset", None)
        if "onset" not in roles and {"offset", "duration"} <= roles.keys() and self._key(roles["offset"]) == "offset":
            roles["onset"] = roles.pop("offset")  # as in Kaleidoscope: the offset from the file's start
        if "in_file" not in map(column_key, table.header):
            roles.pop("folder", None)
        is_raven = "selection" in roles and "onset" in roles and self._key(roles["onset"]) == "begin_time"
        for role in () if is_raven else ("selection", "end_file"):
            roles.pop(role, None)
        self._find_file_by_its_cells(named_class=False)
        self._find_classes(is_raven)
        self._find_file_by_its_cells(named_class=True)
        self._read_unit()
        from_detector = any(self._key(position) in dialects.DETECTORS_LABEL_NAMES for position in columns.labels)
        columns.confidence_is_a_detectors = is_raven or from_detector
        if self._sample:
            self._check_complete()
            self._ask_about_the_rest()

    def _key(self, position: int) -> str:
        return column_key(self._table.header[position])

    def _free(self) -> list[int]:
        return [position for position in range(len(self._table.header)) if position not in self._taken]

    def _cells(self, position: int) -> set[str]:
        return {row[position] for row in self._sample} - {""}

    def _time_column(self, role: str) -> int | None:
        return self._table.column(name + suffix for suffix in UNIT_SUFFIXES for name in COLUMN_NAMES[role])

    def _read_unit(self) -> None:
        roles = self._columns.roles
        keys = [
            self._key(roles[role]) for role in ("onset", "offset" if "offset" in roles else "duration") if role in roles
        ]
        units = {next((u for s, u in UNIT_SUFFIXES.items() if s and key.endswith(s)), "seconds") for key in keys}
        if len(units) > 1 and not self._settings.time_unit:
            raise self._table.error(None, f"the columns {' and '.join(keys)} have different units. Use one.")
        self._columns.unit = units.pop() if units else "seconds"

    def _find_file_by_its_cells(self, named_class: bool) -> None:
        """Cells such as a.wav. Once the class has its column, cells such as a will do."""
        for position in self._free():
            cells = self._cells(position)
            plausible = all((named_class or "." in cell) and not NUMBER.fullmatch(cell) for cell in cells)
            if cells and plausible and all(map(self._is_recording, cells)):
                self._take("file", position)

    def _find_classes(self, is_raven: bool) -> None:
        columns = self._columns
        if columns.labels or not self._sample:
            return
        groups = [[position for position in self._free() if self._key(position) in names] for names in LABEL_NAMES]
        own = [position for position in self._free() if not dialects.MEASUREMENT.fullmatch(self._key(position))]
        if "tags" in columns.roles:
            groups.insert(2, [columns.roles["tags"]])
        if is_raven and not self._settings.default_label:  # where people name the column as they like
            groups.append([position for position in own if "t" in _kinds(list(self._cells(position)))])
        candidates = next(filter(None, groups), [])
        if len(candidates) > 1:
            titles = [self._table.header[position] for position in candidates]
            raise self._table.error(
                None,
                f"the class could be in any of the columns {', '.join(titles)}. Name one, or a list of all that hold "
                f"classes. {add_line(columns_line(self._settings, label=titles[:1]))}",
            )
        if not candidates and not is_raven and not self._settings.default_label:
            columns.classes = [position for position in own if self._says_yes_or_no(position)]
        columns.labels = candidates
        self._taken.update(candidates, columns.classes)

    def _says_yes_or_no(self, position: int) -> bool:
        """Mostly, so that a mistyped cell is reported and does not hide the whole class."""
        cells = [row[position].lower() for row in self._sample if row[position]]
        answers = sum(cell in (*dialects.YES, *dialects.NO, "unk") for cell in cells)
        return bool(cells) and (answers == len(cells) or (2 * answers >= len(cells) and "n" not in _kinds(cells)))

    def _check_complete(self) -> None:
        table, columns, roles = self._table, self._columns, self._columns.roles
        titles = ", ".join(filter(None, table.header))
        timed = "onset" in roles and ("offset" in roles or "duration" in roles or self._settings.point_seconds)
        has_class = columns.labels or columns.classes
        if timed and not has_class and not self._settings.default_label:
            raise table.error(
                None,
                f"none of the columns {titles} is known to hold the class. Name it as `columns: {{label: TITLE}}`, "
                f"or name the one class of all rows. {add_line('default_label: call')}",
            )
        if timed:
            return
        time_like = (
            "onset" in roles or "offset" in roles or any(dialects.TIME_LIKE.search(self._key(p)) for p in self._free())
        )
        if time_like or "file" not in roles or not (has_class or self._settings.default_label):
            line = "columns: {file: TITLE, onset: TITLE, offset: TITLE, label: TITLE}"
            raise table.error(
                None,
                f"the columns {titles} are not those of a label table. It needs filename, onset, offset and "
                f"event_label, or filename and event_labels for clip tags. To name other titles: {add_line(line)}",
            )
        others = [*self._free(), *([roles["confidence"]] if "confidence" in roles else [])]
        for position in others:
            harmless = dialects.HARMLESS_BESIDE_TAGS.fullmatch(self._key(position))
            if "n" in _kinds(list(self._cells(position))) and not harmless:
                title = table.header[position]
                raise table.error(
                    None,
                    f"the column {title} holds numbers. If they are times, name them as `columns: {{onset: TITLE, "
                    "offset: TITLE}`. If every row is a clip tag whatever they say, leave them out. "
                    + add_line(columns_line(self._settings, ignore=[title])),
                )

    def _ask_about_the_rest(self) -> None:
        """A column that may change what a row means is never dropped unasked."""
        table = self._table
        label_titles = [table.header[position] for position in self._columns.labels]
        numbered = re.compile("|".join(rf"{re.escape(column_key(t).rstrip('_1'))}_?\d" for t in label_titles) or "(?!)")
        for position in self._free():
            key, title = self._key(position), table.header[position]
            is_label = numbered.fullmatch(key) or dialects.SECOND_LABEL.fullmatch(key)
            if not is_label and not dialects.MAYBE_A_VERDICT.search(key):
                continue
            cells = {row[position].lower() for _, row in table.rows([])}
            ignoring = f"`{columns_line(self._settings, ignore=[title])}` leaves it out."
            if is_label and any(cells):
                titles = [title] if "label" in self._settings.columns else [*label_titles, title]
                doubt = f"the column {title} may name a second class. {ignoring} To read both:"
                self._labels.ask(table.where(), doubt, columns_line(self._settings, label=titles))
            elif len(cells) > 1 and cells <= {*dialects.YES, *dialects.NO, *dialects.UNSURE}:
                doubt = f"the column {title} may say which rows are right. {ignoring} If yes marks the true events:"
                self._labels.ask(table.where(), doubt, columns_line(self._settings, verdict=[title]))
