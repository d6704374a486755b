"""Praat's TextGrids, as tables."""

from collections.abc import Sequence
from pathlib import Path

from praatio.utilities.errors import PraatioException
from praatio.utilities.textgrid_io import parseTextgridStr

from mtda_sb.labels.records import add_line, yaml_text
from mtda_sb.labels.tables import Table
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import read_text


def read_textgrid(file: Path, wanted: Sequence[str]) -> Table:
    """The tiers named in `wanted`, or the only one with labels. An interval without text is a gap."""
    try:
        tiers = parseTextgridStr(read_text(file))["tiers"]
    except (PraatioException, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{file} is not a TextGrid in Praat's text format ({error!r}).") from None
    names = [tier["name"] for tier in tiers]
    if lacking := [name for name in wanted if name not in names]:
        raise UserError(f"{file} has no tier {lacking[0]!r}. Found: {', '.join(names)}.")
    chosen = (
        [tier for tier in tiers if tier["name"] in wanted] if wanted else [tier for tier in tiers if tier["entries"]]
    )
    if len(chosen) > 1 and not wanted:
        line = f"columns: {yaml_text({'label': chosen[0]['name']})}"
        raise UserError(f"{file} has the tiers {', '.join(names)}. Name one, or a list. {add_line(line)}")
    rows = [[entry[0], entry[-2], entry[-1]] for tier in chosen for entry in tier["entries"] if entry[-1].strip()]
    return Table.of_rows(file, [["onset", "offset", "event_label"], *rows], first_line=0)
