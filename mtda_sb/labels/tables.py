"""Delimited text as people save it: any common separator, a title above the header, blank rows."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from mtda_sb.labels.dialects import COLUMN_NAMES, column_key
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import MIB, read_text

SEPARATORS = "\t;,|"
SPACES = " "  # any run of them; the last resort
TITLE_LINES = 20
MAX_ROWS = 5_000_000
FORMULA_STARTS = ("=", "+", "-", "@")
CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d*)?)")
GROUPED = re.compile(r"\d{1,3}([,.'\s])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")  # as in 1,012.5 and 1.012,5
NUMBER = re.compile(rf"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?|{CLOCK.pattern}")


class Table:
    """The rows of a text file, or of `text` that was made from a file of another format.

    Without a call to `find_header`, every line is a row.
    """

    def __init__(self, path: Path, limit: int = 256 * MIB, text: str | None = None, first_line: int = 1) -> None:
        text = read_text(path, limit) if text is None else text
        if "\0" in text:
            raise UserError(f"{path} is not text. Save it as a table with the encoding UTF-8.")
        if text.count("\n") > MAX_ROWS:
            raise UserError(f"{path} has more than {MAX_ROWS:,} rows, the limit. Split it into several sources.")
        self.path, self.lines, self.first_line = path, text.split("\n"), first_line
        self.separator = "\t"
        self.header: list[str] = []
        self.first_row = 0
        self.decimal_mark: str | None = None  # if it is given, the other mark groups thousands
        self._decimal_marks: set[str] = set()

    @classmethod
    def of_rows(cls, path: Path, rows: Iterable[Sequence[object]], first_line: int = 1) -> "Table":
        one_line_each = ([" ".join(c.splitlines()) if isinstance(c, str) else c for c in row] for row in rows)
        return cls(path, text=format_rows(one_line_each), first_line=first_line)

    @property
    def has_decimal_commas(self) -> bool:
        """Among the numbers that have been read."""
        return "," in self._decimal_marks

    def where(self, line: int | None = None) -> str:
        """By default, the header."""
        line = max(self.first_row, 1) + self.first_line - 1 if line is None else line
        return f"{self.path}, line {line}" if line else str(self.path)

    def error(self, line: int | None, message: str) -> UserError:
        return UserError(f"{self.where(line)}: {message}")

    def _record(self, index: int, separator: str) -> tuple[list[str], int]:
        """The cells of the row that starts on a line, and how many lines it takes. Raises csv.Error."""
        line, count = self.lines[index], 1
        if '"' not in line:
            return (line.split() or [""]) if separator == SPACES else list(map(str.strip, line.split(separator))), 1
        following = (f"{self.lines[position]}\n" for position in range(index, len(self.lines)))
        reader = csv.reader(following, delimiter=separator, strict=True, skipinitialspace=True)
        try:
            cells, count = next(reader), reader.line_num
        except csv.Error:
            if separator != "\t" or line.count('"') % 2:
                raise
            cells = line.split(separator)  # label editors do not escape quotes
        return list(map(str.strip, cells)), count

    def opening(self) -> Iterator[tuple[int, str, list[str]]]:
        """(line index, separator, cells) for each way to split the first lines."""
        filled = (index for index, line in enumerate(self.lines) if line.strip(SEPARATORS + ' "'))
        for index in islice(filled, TITLE_LINES):
            for separator in [*sorted(SEPARATORS, key=self.lines[index].count, reverse=True), SPACES]:
                try:
                    yield index, separator, self._record(index, separator)[0]
                except csv.Error:
                    continue

    def find_header(self, is_known: Callable[[str], bool]) -> bool:
        """Take as the header the opening line with most known titles. A sentence that names columns is a title."""
        best = 0.0
        for index, separator, cells in self.opening():
            count: float = len({column_key(cell) for cell in cells if is_known(cell)})
            if separator == SPACES:
                is_sentence = count < max(2, len(cells) - 1) or any(mark in self.lines[index] for mark in SEPARATORS)
                count = 0 if is_sentence else count - 0.5
            if count > best:
                best, self.header, self.separator, self.first_row = count, cells, separator, index + 1
        return best > 0

    def column(self, keys: Iterable[str]) -> int | None:
        """The position of the first of `keys` that the header has."""
        header = [column_key(title) for title in self.header]
        for key in keys:
            if header.count(key) > 1:
                raise self.error(None, f"the column {key} stands twice. Remove or rename one.")
            if key in header:
                return header.index(key)
        return None

    def rows(self, problems: list[str]) -> Iterator[tuple[int, list[str]]]:
        """(line number, cells) of each row with content, as wide as the header. Bad rows go to `problems`."""
        width, taken = len(self.header), 1
        for index in range(self.first_row, len(self.lines)):
            if taken > 1:  # the row above goes on here
                taken -= 1
                continue
            line, number = self.lines[index], index + self.first_line
            try:
                cells, taken = self._record(index, self.separator)
            except csv.Error:
                problems.append(f"{self.where(number)}: a quote is not closed.")
                continue
            if not any(cells) or cells == self.header or (line.startswith(("#", "```")) and not any(cells[1:])):
                continue
            if len(cells) != width and width:
                if any(cells[width:]):
                    remedy = "Quote the cells that hold the separator, or separate the columns with tabs."
                    problems.append(f"{self.where(number)}: {len(cells)} cells under {width} columns. {remedy}")
                    continue
                cells += [""] * (width - len(cells))
            if "'" in line:
                cells = [cell[1:] if cell[:1] == "'" and cell[1:2] in FORMULA_STARTS else cell for cell in cells]
            yield number, cells

    def number(self, cell: str, line: int, what: str) -> float:
        """A finite number, or a time such as 1:03.5 in seconds. The whole table uses one decimal mark."""
        if ":" in cell and (clock := CLOCK.fullmatch(cell)):
            return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
        plain = cell
        if len(cell) > 6 and (grouped := GROUPED.fullmatch(cell)):
            plain = cell.replace(grouped[1], "")
        elif self.decimal_mark:
            plain = re.sub(rf"(?<=\d)[^\d{self.decimal_mark}eE](?=\d{{3}}(\D|$))", "", cell)
        mark = "," if "," in plain else "." if "." in plain else ""
        try:
            value = float(plain.replace(",", ".").replace("_", "?"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(line, f"the {what} {cell!r} is not a number. Write it plainly, like 1.25.")
        if mark and mark not in self._decimal_marks:
            if self._decimal_marks or mark != (self.decimal_mark or mark):
                raise self.error(line, f"{cell!r} has another decimal mark than the rest. Use points only.")
            self._decimal_marks.add(mark)
        return value


def _names_a_file(title: str) -> bool:
    return column_key(title) in COLUMN_NAMES["file"]


def raise_any(problems: Sequence[str], limit: int = 20) -> None:
    if problems:
        rest = [f"... and {len(problems) - limit} more."] if len(problems) > limit else []
        raise UserError("\n".join([*problems[:limit], *rest]))


def read_durations(path: Path) -> Mapping[str, float]:
    """Seconds per recording, from a table with the columns filename and duration."""
    table = Table(path)
    table.find_header(lambda title: _names_a_file(title) or column_key(title) == "duration")
    name, duration = table.column(COLUMN_NAMES["file"]), table.column(["duration"])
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
    table.find_header(_names_a_file)
    column = table.column(COLUMN_NAMES["file"]) or 0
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
