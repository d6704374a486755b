"""Score files as sed_scores_eval reads them, and the scoring of a folder of them."""

import logging
import math
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from pathlib import Path

import numpy as np

from mtda_sb.data.audio.audit import audit
from mtda_sb.data.audio.reading import AudioFile, find_audio
from mtda_sb.data.labels import Event, fit_to_duration, with_aliases
from mtda_sb.data.names import NameIndex, without_suffix
from mtda_sb.data.readers import read_labels
from mtda_sb.data.sources import match_labels
from mtda_sb.data.tables import Table, format_rows, raise_any, read_durations
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.errors import UserError, some, suggest
from mtda_sb.evaluation.reference import Reference
from mtda_sb.files import visible_files, write_text

logger = logging.getLogger(__name__)
# A durations table is rounded, and DCASE's published figures keep the offsets that pass it by this much.
TABLE_SLACK = 0.2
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
    table.find_header(["onset", "offset"])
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


def load_for_evaluation(
    labels_path: Path,
    scores_folder: Path,
    durations_path: Path | None = None,
    audio_folder: Path | None = None,
    wanted: Sequence[str] | None = None,
    label_column: str | None = None,
    allow_incomplete: bool = False,
    aliases: Mapping[str, str] | None = None,
) -> tuple[dict[str, FrameScores], list[str], Reference, float]:
    """The scores, their classes, the reference, and the share of labelled recordings that have scores."""
    labels = read_labels(labels_path, label_column)
    raise_any(labels.problems)
    found = (file for file in visible_files(scores_folder) if file.suffix.lower() == ".tsv")
    files = {file.relative_to(scores_folder).as_posix()[:-4]: file for file in found}
    if not files:
        raise UserError(f"{scores_folder} holds no score files (.tsv). Write them with mtda-sb detect --scores.")
    annotations, missing = match_labels(labels, files)
    raise_any(labels.problems)
    if missing and not (allow_incomplete and annotations):
        raise UserError(
            f"{len(missing)} of {len(labels.recordings)} labelled recordings have no score file in {scores_folder} "
            f"({some(missing)}). To score only the others, pass --allow_incomplete_test."
        )
    if not annotations:
        raise UserError(f"{labels_path} labels no recording.")
    if unlabelled := sorted(files.keys() - annotations.keys()):
        labels.warnings.append(f"{len(unlabelled)} score files have no labels and are left out ({some(unlabelled)}).")
    scores, classes = _read_all({name: files[name] for name in annotations})
    if labels.kind == "weak":
        labels.split_tags(classes)
        raise_any(labels.problems)
    durations = _durations(list(annotations), durations_path, audio_folder)
    short = [n for n, seconds in durations.items() if np.ptp(scores[n].edges) < min(0.85 * seconds, seconds - 0.25)]
    if short and not allow_incomplete:
        raise UserError(
            f"The scores cover only a part of {len(short)} recordings ({some(short)}). Check the durations and "
            "the score files. To count the rest as undetected, pass --allow_incomplete_test."
        )
    slack = TABLE_SLACK if durations_path else 0.0
    events = {
        name: fit_to_duration(annotation, durations[name], slack)
        + [Event(0.0, durations[name], t) for t in annotation.tags]
        for name, annotation in annotations.items()
    }
    events = {name: with_aliases(rows, aliases or {}) for name, rows in events.items()}
    for name in wanted or sorted({event.label for rows in events.values() for event in rows}):
        if name not in classes:
            raise UserError(f"The scores have no class {name!r}. {suggest(name, classes)} Choose some with --classes.")
    reference = Reference.from_events(labels.kind, wanted or classes, events, durations)
    if not reference.classes:
        raise UserError(f"{labels_path} holds no event to score (for soft labels: none above 0.5).")
    if labels.warnings:
        logger.warning(some(labels.warnings, 20, "\n"))
    return scores, classes, reference, len(annotations) / (len(annotations) + len(missing))


def _read_all(files: Mapping[str, Path]) -> tuple[dict[str, FrameScores], list[str]]:
    scores: dict[str, FrameScores] = {}
    classes: list[str] = []
    for name, file in files.items():
        each, own = read_scores(file)
        classes = classes or own
        if set(own) != set(classes):
            raise UserError(f"{file} differs from the other score files in {some(sorted({*own} ^ {*classes}))}.")
        column = {label: index for index, label in enumerate(own)}
        scores[name] = FrameScores(each.values[:, [column[label] for label in classes]], each.edges)
    return scores, classes


def _durations(names: Sequence[str], table: Path | None, audio_folder: Path | None) -> dict[str, float]:
    known: Mapping[str, float | Path] = read_durations(table) if table else find_audio(audio_folder or Path())
    index = NameIndex(known)
    found = {name: index.find(name) for name in names}
    if lacking := [name for name, match in found.items() if match is None]:
        raise UserError(f"{table or audio_folder} gives no duration for {len(lacking)} recordings ({some(lacking)}).")
    entries = {name: known[match] for name, match in found.items() if match is not None}
    facts = audit(AudioFile(entry, allow_truncated=True) for entry in entries.values() if isinstance(entry, Path))
    raise_any([fact for fact in facts.values() if isinstance(fact, str)])
    decoded = {file.path: fact.duration for file, fact in facts.items() if not isinstance(fact, str)}
    return {name: decoded[entry] if isinstance(entry, Path) else entry for name, entry in entries.items()}
