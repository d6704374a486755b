"""Score files as sed_scores_eval reads them."""

import math
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from pathlib import Path

import numpy as np

from mtda_sb.decoding.scores import FrameScores
from mtda_sb.labels.names import without_suffix
from mtda_sb.labels.tables import Table, format_rows, raise_any
from mtda_sb.utils.errors import UserError, first_few
from mtda_sb.utils.files import write_text

MAX_BYTES = 2**31


def file_stems(names: Sequence[str]) -> dict[str, str]:
    """What each recording's own output files are called. The extension stays where names would collide."""
    stems = [without_suffix(name).casefold() for name in names]
    repeated = {stem for stem, following in zip(sorted(stems), sorted(stems)[1:], strict=False) if stem == following}
    return {name: name if stem in repeated else without_suffix(name) for name, stem in zip(names, stems, strict=True)}


def write_scores(path: Path, scores: FrameScores, classes: Sequence[str]) -> None:
    """Nine digits keep every float32 exactly, so a metric on the file equals the metric in memory."""
    edges = scores.edges.tolist()
    rows = (
        [edges[i], edges[i + 1], *(f"{value:.9g}" for value in row.tolist())] for i, row in enumerate(scores.values)
    )
    write_text(path, format_rows(chain([["onset", "offset", *classes]], rows)))


def write_score_folder(folder: Path, scores: Mapping[str, FrameScores], classes: Sequence[str]) -> None:
    for name, stem in file_stems(list(scores)).items():
        write_scores(folder / f"{stem}.tsv", scores[name], classes)


def _numbers(table: Table, line: int, cells: Sequence[str]) -> list[float]:
    with suppress(ValueError):  # a row as programs write it is read in one call
        if math.isfinite(sum(row := list(map(float, cells)))):
            return row
    return [table.number(cell, line, "value") for cell in cells]


def read_scores(path: Path) -> tuple[FrameScores, list[str]]:
    table = Table(path, MAX_BYTES)
    table.find_header(lambda title: title.lower() in ("onset", "offset"))
    header = [title.lower() for title in table.header]
    if "onset" not in header or "offset" not in header:
        raise UserError(f"{path} is not a score file: it needs the columns onset and offset, and one per class.")
    times = [header.index("onset"), header.index("offset")]
    columns = [index for index, title in enumerate(header) if title and index not in times]
    classes = [table.header[index] for index in columns]
    problems: list[str] = []
    numbers, wanted = array("d"), itemgetter(*times, *columns)
    for line, cells in table.rows(problems):
        numbers.extend(_numbers(table, line, wanted(cells)))
    raise_any(problems)
    if not numbers or not classes or len(set(classes)) < len(classes):
        raise UserError(f"{path} needs at least one row of scores, and one column for each class.")
    values = np.frombuffer(numbers).reshape(-1, 2 + len(columns))
    values = values[np.argsort(values[:, 0])]
    edges = np.append(values[:, 0], values[-1, 1])
    if (gaps := (np.abs(values[:, 1] - edges[1:]) > 1e-4) | (np.diff(edges) <= 0)).any():
        raise UserError(f"{path}: the frame at {edges[gaps.argmax()]:g} s must end where the next one begins.")
    return FrameScores(values[:, 2:], edges), classes


def is_score_file(path: Path, classes: Sequence[str], frame_seconds: float) -> bool:
    """Whether a model with these classes and frames wrote the file. A table of only noughts and ones is labels."""
    try:
        scores, own_classes = read_scores(path)
    except UserError:
        return False
    frames = FrameScores.regular(scores.values, frame_seconds, scores.duration)
    are_labels = scores.values.any() and np.isin(scores.values, (0, 1)).all()
    return own_classes == list(classes) and np.array_equal(scores.edges, frames.edges) and not are_labels


def read_score_files(files: Mapping[str, Path]) -> tuple[dict[str, FrameScores], list[str]]:
    scores: dict[str, FrameScores] = {}
    classes: list[str] = []
    for name, file in files.items():
        each, own = read_scores(file)
        classes = classes or own
        if set(own) != set(classes):
            raise UserError(f"{file} differs from the other score files in {first_few(sorted({*own} ^ {*classes}))}.")
        column = {label: index for index, label in enumerate(own)}
        scores[name] = FrameScores(each.values[:, [column[label] for label in classes]], each.edges)
    return scores, classes
