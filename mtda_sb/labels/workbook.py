"""Excel workbooks, as tables."""

import datetime
import warnings
import zipfile
from contextlib import closing
from pathlib import Path

from mtda_sb.labels.columns import is_known_title
from mtda_sb.labels.tables import TITLE_LINES, Table
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import MIB

MAX_UNPACKED = 1024 * MIB


def _text(value: object) -> object:
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _has_header(rows: list[list[object]]) -> bool:
    return any(sum(is_known_title(str(value)) for value in row) >= 2 for row in rows[:TITLE_LINES])


def read_workbook(file: Path) -> Table:
    """The one sheet that holds a table, or all such sheets if they start with the same row."""
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
                raise UserError(f"{file} unpacks to more than {MAX_UNPACKED // MIB} MiB, the limit. Save it as CSV.")
        with warnings.catch_warnings(action="ignore"), closing(load_workbook(file, True, data_only=True)) as workbook:
            sheets = {}
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly
                sheets[sheet.title] = [[_text(value) for value in row] for row in sheet.values]
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UserError(f"{file} is not an Excel workbook, or has a password ({error}). Save it as CSV.") from None
    sheets = {title: rows for title, rows in sheets.items() if any(value is not None for row in rows for value in row)}
    sheets = {title: rows for title, rows in sheets.items() if _has_header(rows)} or sheets
    if len({tuple(rows[0]) for rows in sheets.values()}) > 1:
        raise UserError(
            f"{file} has the sheets {', '.join(sheets)}. Save the one with the labels as a file of its own."
        )
    return Table.of_rows(file, [row for rows in sheets.values() for row in rows])
