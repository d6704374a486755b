"""When a recording began, read from its name."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from mtda_sb.labels.names import without_suffix
from mtda_sb.utils.errors import UserError, first_few

FIELDS = {
    "Y": r"\d{4}",
    "j": r"\d{3}",
    "b": r"[a-z]{3}",
    "p": "[ap]m",
    "f": r"\d{1,6}",
    **dict.fromkeys("ymdHIMS", r"\d\d"),
}


class NameClock:
    """Finds a `strptime` format anywhere in a name or its folders. The time stays in the recorder's own zone.

    >>> str(NameClock("%Y%m%d_%H%M%S").start_of("wood/S4A01234_20240501_053000.wav"))
    '2024-05-01 05:30:00'
    """

    def __init__(self, form: str) -> None:
        parts = re.split("%(.?)", form)
        fields = parts[1::2]
        if unknown := [f"%{field}" for field in fields if field not in FIELDS]:
            raise UserError(f"--clock cannot read {unknown[0]}. It knows {' '.join(f'%{each}' for each in FIELDS)}.")
        has_day = "j" in fields or ("d" in fields and {"m", "b"} & set(fields))
        if not (has_day and {"Y", "y"} & set(fields)) or len(set(fields)) < len(fields):
            raise UserError("--clock needs the year, the month and the day, each once, as in %Y%m%d_%H%M%S.")
        pattern = "".join(FIELDS[part] if index % 2 else re.escape(part) for index, part in enumerate(parts))
        before = "" if parts[0] else r"(?<!\d)"
        after = "" if parts[-1] else r"(?!\d)"
        self._form, self._pattern = form, re.compile(f"{before}(?=({pattern}){after})", re.IGNORECASE)

    def start_of(self, name: str) -> datetime | None:
        """Of several times, the first in the file's own name: the second is where a recording ends."""
        path = without_suffix(name).replace("\\", "/")
        for text in (*self._pattern.findall(path.rpartition("/")[2]), *self._pattern.findall(path)):
            with suppress(ValueError):
                return datetime.strptime(text, self._form)
        return None

    def starts(self, names: Iterable[str]) -> dict[str, datetime]:
        found = {name: self.start_of(name) for name in names}
        if misfits := [name for name, start in found.items() if start is None]:
            raise UserError(
                f"{len(misfits)} names hold no time of the form {self._form} ({first_few(misfits)}). "
                "Correct --clock, or leave these recordings out."
            )
        return {name: start for name, start in found.items() if start is not None}
