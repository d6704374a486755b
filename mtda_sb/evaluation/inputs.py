"""What `mtda-sb evaluate` reads: labels and durations, and score files, a table of events or a model's scores."""

import logging
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mtda_sb.data.audio.audit import audit
from mtda_sb.data.audio.reading import AudioFile, find_audio
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.event_tables import as_scores, read_events
from mtda_sb.evaluation.reference import Reference
from mtda_sb.evaluation.score_files import read_score_files
from mtda_sb.labels.dialects import ReadingSettings
from mtda_sb.labels.matching import Extent, bind, fit, match_labels, take_marked_spans
from mtda_sb.labels.names import NameIndex, nfc
from mtda_sb.labels.reading import read_labels
from mtda_sb.labels.records import Annotation, Event, Labels, counts_as, with_aliases, yaml_text
from mtda_sb.labels.tables import raise_any, read_durations
from mtda_sb.labels.vocabulary import Vocabulary
from mtda_sb.utils.errors import UserError, first_few, suggest
from mtda_sb.utils.files import visible_files

logger = logging.getLogger(__name__)
# A durations table is rounded, and DCASE's published figures keep the offsets that pass it by this much.
TABLE_SLACK = 0.2


@dataclass(frozen=True)
class Truth:
    """Where the labels and the recordings' lengths are, and how to read them."""

    labels: Path
    durations: Path | None = None
    audio: Path | None = None
    annotated: Path | str | None = None
    reading: ReadingSettings = ReadingSettings()
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    classes: Sequence[str] | None = None  # to score
    allow_incomplete: bool = False


class Matched(NamedTuple):
    """The labels, and of each recording that was listened to, its share of them and its length."""

    labels: Labels
    annotations: dict[str, Annotation]
    extents: dict[str, Extent]
    missing: int  # labelled recordings that match none


class Inputs(NamedTuple):
    scores: dict[str, FrameScores]
    classes: list[str]
    reference: Reference
    missing: int  # labelled recordings without scores
    left_out: int  # scores without labels

    @property
    def coverage(self) -> float:
        return len(self.scores) / (len(self.scores) + self.missing + self.left_out)


def from_score_files(truth: Truth, scores_folder: Path) -> Inputs:
    found = (file for file in visible_files(scores_folder) if file.suffix.lower() == ".tsv")
    files = {file.relative_to(scores_folder).as_posix()[:-4]: file for file in found}
    if not files:
        raise UserError(f"{scores_folder} holds no score files (.tsv). Write them with mtda-sb detect --scores.")
    classes = read_score_files({"": next(iter(files.values()))})[1]
    matched = _match(truth, list(files), classes, f"no score file in {scores_folder}")
    left_out = _leave_out(matched, files, "score files")
    scores, classes = read_score_files({name: files[name] for name in matched.annotations})
    reference = _reference(truth, matched, classes)
    short = [name for name in scores if _cover_only_a_part(scores[name], reference, name)]
    if short and not truth.allow_incomplete:
        raise UserError(
            f"The scores cover only a part of {len(short)} recordings ({first_few(short)}). Check the durations and "
            "the score files. To count the rest as undetected, pass --allow_incomplete_test."
        )
    return Inputs(scores, classes, reference, matched.missing, left_out)


def from_model(
    truth: Truth, classes: Sequence[str], score: Callable[[Mapping[str, Path]], dict[str, FrameScores]]
) -> Inputs:
    """`score` takes the labelled recordings of `truth.audio`, once the labels have been checked."""
    assert truth.audio is not None
    files = find_audio(truth.audio)
    matched = _match(truth, list(files), classes, f"no audio in {truth.audio}")
    left_out = _leave_out(matched, files, "recordings")
    reference = _reference(truth, matched, classes)
    scores = score({name: files[name] for name in matched.annotations})
    return Inputs(scores, list(classes), reference, matched.missing, left_out)


def from_events(truth: Truth, table: Path, settings: ReadingSettings, vocabulary: Vocabulary) -> Inputs:
    """A recording that the table does not name has no detections. The other arguments say how to read the table."""
    names = list(_lengths(truth))
    matched = _match(truth, names, (), f"no duration in {truth.durations or truth.audio}")
    annotations = matched.annotations
    written = {
        label for each in annotations.values() for label in [*each.tags, *(event.label for event in each.events)]
    }
    classes = sorted({name for label in written for name in counts_as(label, truth.vocabulary.aliases)})
    reference = _reference(truth, matched, classes)

    events = read_events(table, settings, names, "--events_setting")
    replace(vocabulary, classes=vocabulary.classes or ["*"]).apply([events], classes)
    if (found := events.names()) and not found & set(classes):
        raise UserError(
            f"{table} has the classes {first_few(sorted(found))}, and the labels have {first_few(classes)}. Say which "
            f"are the same, as in: --events_setting {shlex.quote('rename: ' + yaml_text({min(found): classes[0]}))}"
        )
    if unscored := sorted(found - set(classes)):
        logger.warning("The labels have no event of %s, so those detections are not scored.", first_few(unscored, 10))
    detected, strangers = match_labels(events, names)
    if events.recordings and not detected.keys() & annotations.keys():
        raise UserError(f"{table} names none of the labelled recordings ({first_few(events.recordings)}).")
    left_out = [*strangers, *(detected.keys() - annotations.keys())]
    if left_out:
        logger.warning("%d recordings have no labels and are left out (%s).", len(left_out), first_few(left_out))
    columns, scores = {name: index for index, name in enumerate(classes)}, {}
    for name, extent in matched.extents.items():
        own = fit(detected[name], extent, events).events if name in detected else []
        scores[name] = as_scores(with_aliases(own, truth.vocabulary.aliases), columns, extent.duration)
    raise_any(events.problems)
    return Inputs(scores, classes, reference, matched.missing, len(left_out))


def _cover_only_a_part(scores: FrameScores, reference: Reference, name: str) -> bool:
    heard = reference.known[name].heard if name in reference.known else None
    seconds = float(np.ptp([span[:2] for span in heard])) if heard else reference.durations[name]
    return bool(np.ptp(scores.edges) < min(0.85 * seconds, seconds - 0.25))


def _match(truth: Truth, names: Sequence[str], classes: Sequence[str], lack: str) -> Matched:
    """Reads the labels of the recordings `names`. `lack` says what a labelled recording outside them is missing."""
    labels = read_labels(truth.labels, truth.reading, names)
    raise_any(labels.problems)
    if labels.kind == "weak":
        labels.split_tags(classes)
    take_marked_spans(labels, truth.annotated)
    problems, warnings = truth.vocabulary.apply([labels], classes)
    labels.warnings += warnings
    annotations, missing = bind(labels, names, truth.annotated, truth.reading)
    raise_any(labels.problems + problems)
    annotations = {name: annotation for name, annotation in annotations.items() if annotation.heard != []}
    if not annotations and not missing:
        raise UserError(f"{truth.labels} labels no recording.")
    if missing and not (truth.allow_incomplete and annotations):
        raise UserError(
            f"{len(missing)} of {len(missing) + len(annotations)} labelled recordings have {lack} "
            f"({first_few(missing)}). To score only the others, pass --allow_incomplete_test."
        )
    return Matched(labels, annotations, extents_of(list(annotations), truth), len(missing))


def _leave_out(matched: Matched, names: Collection[str], things: str) -> int:
    if left_out := sorted(set(names) - matched.annotations.keys()):
        warning = f"{len(left_out)} {things} have no labels and are left out ({first_few(left_out)})."
        matched.labels.warnings.append(warning)
    return len(left_out)


def _reference(truth: Truth, matched: Matched, classes: Sequence[str]) -> Reference:
    labels, annotations, extents, _ = matched
    aliases = truth.vocabulary.aliases
    events, known = {}, {}
    for name, annotation in annotations.items():
        fitted = fit(annotation, extents[name], labels)
        tags = [Event(0.0, extents[name].duration, tag) for tag in annotation.tags]
        events[name], known[name] = with_aliases(fitted.events + tags, aliases), fitted.known.aliased(aliases)
    raise_any(labels.problems)
    spelling = {nfc(name): name for name in classes}
    wanted = [spelling.get(nfc(name), name) for name in truth.classes or ()]
    for name in wanted or sorted({event.label for rows in events.values() for event in rows}):
        if name not in classes:
            raise UserError(f"The scores have no class {name!r}. {suggest(name, classes)} Choose some with --classes.")
    durations = {name: extent.duration for name, extent in extents.items()}
    reference = Reference.from_events(labels.kind, wanted or classes, events, durations).knowing(known)
    if not reference.classes:
        raise UserError(f"{truth.labels} holds no event to score (for soft labels: none above 0.5).")
    if labels.warnings:
        logger.warning(first_few(labels.warnings, 20, "\n"))
    return reference


def _lengths(truth: Truth) -> Mapping[str, float | Path]:
    """By recording: its duration, or the file that has it."""
    return read_durations(truth.durations) if truth.durations else find_audio(truth.audio or Path())


def extents_of(names: Sequence[str], truth: Truth) -> dict[str, Extent]:
    place, known = truth.durations or truth.audio, _lengths(truth)
    index = NameIndex(known)
    found = {name: index.find(name) for name in names}
    if lacking := [name for name, match in found.items() if match is None]:
        raise UserError(f"{place} gives no duration for {len(lacking)} recordings ({first_few(lacking)}).")
    entries = {name: known[match] for name, match in found.items() if match is not None}
    facts = audit(AudioFile(entry, allow_truncated=True) for entry in entries.values() if isinstance(entry, Path))
    raise_any([own for own in facts.values() if isinstance(own, str)])
    decoded = {
        file.path: Extent(own.duration, own.layout.sample_rate)
        for file, own in facts.items()
        if not isinstance(own, str)
    }
    return {
        name: decoded[entry] if isinstance(entry, Path) else Extent(entry, slack=TABLE_SLACK)
        for name, entry in entries.items()
    }
