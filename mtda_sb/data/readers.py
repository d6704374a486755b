"""Reads a label file of any format, or a folder of them."""

import re
from pathlib import Path

from mtda_sb.data.json_formats import read_detections, read_jams
from mtda_sb.data.labels import Labels
from mtda_sb.data.table_formats import read_table
from mtda_sb.data.tables import Table
from mtda_sb.errors import UserError
from mtda_sb.files import visible_files

LABEL_SUFFIXES = {".txt", ".tsv", ".csv", ".jams", ".ann", ".lab"}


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
                read_jams(file, name, labels)
            elif file.suffix.lower() == ".json":
                read_detections(file, labels)
            else:
                read_table(Table(file), name, labels, label_column)
        except UserError as error:
            labels.problems.append(f"{error} If it is not a label file, move it out." if path.is_dir() else str(error))
    if any(annotation.tags for annotation in labels.recordings.values()):
        if any(annotation.events for annotation in labels.recordings.values()):
            labels.problems.append(f"{path} mixes timed events with clip tags. Make them two sources.")
        labels.kind = "weak"
    return labels
