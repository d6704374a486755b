"""Reads a label file of any format, or a folder of them."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from mtda_sb.labels.dialects import ReadingSettings
from mtda_sb.labels.json_formats import read_jams, read_recordings
from mtda_sb.labels.names import AUDIO_SUFFIXES, name_key
from mtda_sb.labels.records import Labels, add_line
from mtda_sb.labels.rows import RowReader
from mtda_sb.labels.tables import Table
from mtda_sb.labels.textgrid import read_textgrid
from mtda_sb.labels.workbook import read_workbook
from mtda_sb.utils.allocator import without_garbage_collection
from mtda_sb.utils.errors import UserError, first_few
from mtda_sb.utils.files import visible_files

TEXT_SUFFIXES = (".txt", ".tsv", ".csv", ".jams", ".ann", ".lab")
EDITORS_SUFFIXES = (".textgrid", ".xlsx")  # beside a text file of the same name, that one is their export
CONVERTERS = {".jams": read_jams, ".json": read_recordings, ".xlsx": read_workbook}


@without_garbage_collection()
def read_labels(path: Path, settings: ReadingSettings | None = None, recordings: Iterable[str] = ()) -> Labels:
    """Read a label file, or every label file under a folder. Faults are collected in `problems`.

    The names of the `recordings` help to find a file column. The cells of a weak table stay whole until
    `Labels.split_tags` is called.
    """
    settings, labels = settings or ReadingSettings(), Labels()
    known = cache(lambda: set(map(name_key, recordings)))

    def is_recording(cell: str) -> bool:
        return cell.lower().endswith(AUDIO_SUFFIXES) or name_key(cell) in known()

    files = label_files(path)
    if not files:
        labels.problems.append(f"{path} holds no label file ({', '.join(TEXT_SUFFIXES + EDITORS_SUFFIXES)}).")
    for file in files:
        relative = file.relative_to(path).as_posix() if path.is_dir() else file.name
        name = re.sub(r"(\.Table\.\d+)?(\.selections)?\.\w+$", "", relative, flags=re.IGNORECASE)
        try:
            if file.suffix.lower() == ".textgrid":  # its tiers stand in for columns
                table, own = read_textgrid(file, settings.columns.get("label", ())), replace(settings, columns={})
            else:
                table, own = CONVERTERS.get(file.suffix.lower(), Table)(file), settings
            RowReader(table, name, labels, own, is_recording).read()
        except UserError as error:
            _note_fault(labels, str(error), path.is_dir())
    if labels.verdict_files and not labels.problems and (others := set(map(str, files)) - labels.verdict_files):
        labels.problems.append(
            f"{path} mixes verdicts with other labels ({first_few(sorted(others))}). Make them two sources."
        )
    if any(annotation.tags for annotation in labels.recordings.values()):
        if any(annotation.events for annotation in labels.recordings.values()):
            labels.problems.append(f"{path} mixes timed events with clip tags. Make them two sources.")
        labels.kind = "weak"
    return labels


def label_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    visible = [file for file in visible_files(path) if not file.name.startswith("~$")]  # Excel's lock files
    files = [file for file in visible if file.suffix.lower() in TEXT_SUFFIXES]
    exported = {file.with_suffix("") for file in files}
    files += [f for f in visible if f.suffix.lower() in EDITORS_SUFFIXES and f.with_suffix("") not in exported]
    return sorted(files)


def _note_fault(labels: Labels, message: str, in_folder: bool) -> None:
    message, asks, line = message.partition("\n    ")
    labels.remedies[line] += 1
    if in_folder:
        message = message.replace(
            add_line("").strip(), f"If it is not a label file, move it out. {add_line('').strip()}"
        )
    if not asks or labels.remedies[line] == 1:  # the files of one folder mostly need the same line
        labels.problems.append(f"{message}{asks}{line}")
