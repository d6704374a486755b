"""Delimited text as people save it: any common separator, a title above the header, blank rows."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from mtda_sb.errors import UserError
from mtda_sb.files import MIB, read_text

SEPARATORS = "\t;,|"
TITLE_LINES = 20
MAX_ROWS = 5_000_000
FORMULA_STARTS = ("=", "+", "-", "@")
FILENAME = ("filename", "file_name", "file", "fname", "audio_file", "recording", "audio", "path")
ONSET = ("onset", "start", "start_time", "begin", "begin_time", "onset_time", "tmin")
OFFSET = ("offset", "end", "end_time", "stop", "offset_time", "tmax")


def column_key(title: str) -> str:
    """A column title without its case, spacing and unit of seconds.

    >>> column_key(" Begin Time (s)")
    'begin_time'
    """
    return re.sub(r"_(s|sec|seconds)$", "", re.sub(r"[\W_]+", "_", title.casefold()).strip("_"))


def split_row(line: str, separator: str) -> list[str]:
    """The cells of one line, unquoted and stripped. Raises csv.Error on an unclosed quote."""
    if '"' not in line:
        cells = line.split(separator)
    else:
        try:
            cells = next(csv.reader([line], delimiter=separator, strict=True, skipinitialspace=True))
        except csv.Error:
            if separator != "\t" or line.count('"') % 2:
                raise
            cells = line.split(separator)  # label editors do not escape quotes
    return [cell.strip() for cell in cells]


class Table:
    """The rows of a text file. Without a call to `find_header`, every line is a row."""

    def __init__(self, path: Path, limit: int = 256 * MIB) -> None:
        text = read_text(path, limit)
        if "\0" in text:
            raise UserError(f"{path} is not UTF-8 text. Save it as a table with the encoding UTF-8.")
        if text.count("\n") > MAX_ROWS:
            raise UserError(f"{path} has more than {MAX_ROWS:,} rows, the limit. Split it into several sources.")
        self.path = path
        self.lines = text.split("\n")
        self.separator = "\t"
        self.header: list[str] = []
        self.first_row = 0
        self._decimal_marks: set[str] = set()

    def error(self, line: int, message: str) -> UserError:
        return UserError(f"{self.path}, line {line}: {message}")

    def opening(self) -> Iterator[tuple[int, str, list[str]]]:
        """(line index, separator, cells) for each way to split the first lines."""
        seen = 0
        for index, line in enumerate(self.lines):
            if not line.strip(SEPARATORS + ' "'):
                continue
            if (seen := seen + 1) > TITLE_LINES:
                return
            for separator in sorted(SEPARATORS, key=line.count, reverse=True):
                try:
                    yield index, separator, split_row(line, separator)
                except csv.Error:
                    continue

    def find_header(self, known: Iterable[str]) -> bool:
        """Take as the header the opening line that holds most of the `known` column keys."""
        known, best = set(known), 0
        for index, separator, cells in self.opening():
            if (count := len(known.intersection(map(column_key, cells)))) > best:
                best, self.header, self.separator, self.first_row = count, cells, separator, index + 1
        return best > 0

    def column(self, keys: Sequence[str]) -> int | None:
        """The position of the first of `keys` that the header has."""
        header = [column_key(title) for title in self.header]
        for key in keys:
            if header.count(key) > 1:
                raise self.error(self.first_row, f"the column {key} stands twice. Remove or rename one.")
            if key in header:
                return header.index(key)
        return None

    def rows(self, problems: list[str]) -> Iterator[tuple[int, list[str]]]:
        """(line number, cells) of each row with content, as wide as the header. Bad rows go to `problems`."""
        width = len(self.header)
        for number, line in enumerate(self.lines[self.first_row :], self.first_row + 1):
            try:
                cells = split_row(line, self.separator)
            except csv.Error:
                problems.append(str(self.error(number, "a quote is not closed. Keep each row on one line.")))
                continue
            if not any(cells) or cells == self.header or (line.startswith(("#", "```")) and not any(cells[1:])):
                continue
            if width and any(cells[width:]):
                remedy = "Quote the cells that hold the separator, or separate the columns with tabs."
                problems.append(str(self.error(number, f"{len(cells)} cells under {width} columns. {remedy}")))
                continue
            if "'" in line:
                cells = [cell[1:] if cell[:1] == "'" and cell[1:2] in FORMULA_STARTS else cell for cell in cells]
            yield number, cells + [""] * (width - len(cells))

    def number(self, cell: str, line: int, what: str) -> float:
        """A finite number, with the one decimal mark that the whole table uses."""
        mark = "," if "," in cell else "." if "." in cell else ""
        try:
            value = float(cell.replace(",", ".").replace("_", "?"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(line, f"the {what} {cell!r} is not a number. Write it plainly, like 1.25.")
        if mark and mark not in self._decimal_marks:
            if self._decimal_marks:
                raise self.error(line, f"{cell!r} has another decimal mark than the rows above. Use points only.")
            self._decimal_marks.add(mark)
        return value


def raise_any(problems: Sequence[str], limit: int = 20) -> None:
    if problems:
        rest = [f"... and {len(problems) - limit} more."] if len(problems) > limit else []
        raise UserError("\n".join([*problems[:limit], *rest]))


def read_durations(path: Path) -> Mapping[str, float]:
    """Seconds per recording, from a table with the columns filename and duration."""
    table = Table(path)
    table.find_header([*FILENAME, "duration"])
    name, duration = table.column(FILENAME), table.column(["duration"])
    if name is None or duration is None:
        raise UserError(f"{path} is not a durations table: it needs the columns filename and duration.")
    problems: list[str] = []
    durations: dict[str, float] = {}
    for line, cells in table.rows(problems):
        seconds = table.number(cells[duration], line, "duration")
        if seconds <= 0 or durations.setdefault(cells[name], seconds) != seconds:
            raise table.error(line, f"{cells[name]} needs one duration, above zero.")
    raise_any(problems)
    return durations


def read_names(path: Path) -> list[str]:
    """Recording names, from a table with a filename column or from a file with one name a line."""
    table = Table(path)
    table.find_header(FILENAME)
    column = table.column(FILENAME) or 0
    problems: list[str] = []
    names = [cells[column] for _, cells in table.rows(problems) if cells[column]]
    raise_any(problems)
    return list(dict.fromkeys(names))


def format_rows(rows: Iterable[Sequence[object]], separator: str = "\t") -> str:
    r"""Delimited text. Comma-separated text is for spreadsheets, so a cell never starts a formula there.

    >>> format_rows([["=1+1", -2.5]], ",")
    "'=1+1,-2.5\n"
    """
    if separator == ",":
        rows = ([f"'{c}" if isinstance(c, str) and c.startswith(FORMULA_STARTS) else c for c in row] for row in rows)
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()
