"""Loads one source of a corpus: its labels, bound to audio files that have been checked."""

from collections.abc import Mapping
from pathlib import Path

from mtda_sb.data.audio.audit import AudioFacts, audit
from mtda_sb.data.audio.reading import AudioFile
from mtda_sb.data.corpus_file import SourceSpec
from mtda_sb.data.manifest import Segment, placed_in_file
from mtda_sb.data.partial_labels import partly_labelled
from mtda_sb.data.recordings import Findings, Recording, Source
from mtda_sb.labels.matching import Extent, bind, carry_over, fit
from mtda_sb.labels.names import NameIndex
from mtda_sb.labels.records import Annotation, Labels, add_line
from mtda_sb.labels.tables import read_names
from mtda_sb.utils.errors import first_few


def load_source(
    spec: SourceSpec,
    paths: Mapping[str, Path],
    labels: Labels | None,
    findings: Findings,
    segments: Mapping[str, Segment] | None = None,
) -> Source:
    """`paths` are the audio files in its folder, by name. The names in `segments` stand for a part of their file."""
    listed = read_names(spec.recordings) if isinstance(spec.recordings, Path) else spec.recordings
    if labels is None:
        labels = Labels("unlabeled", {name: Annotation(str(spec.recordings)) for name in listed or paths})
        listed = None
    if spec.manifest:  # its names are exact
        annotations = {name: labels.recordings[name] for name in sorted(paths)}
        missing = [name for name in labels.recordings if name not in paths]
    else:
        annotations, missing = bind(labels, paths, spec.annotated, spec.reading)
    if listed is not None:
        annotations, missing = _only_listed(spec, listed, annotations, paths, labels)
    if spec.split != "train":  # there, a recording that nobody listened to still serves as unlabelled audio
        annotations = {name: annotation for name, annotation in annotations.items() if annotation.heard != []}
    is_review = bool(labels.verdict_files) and spec.annotated is None
    unlabelled = {name: path for name, path in paths.items() if name not in annotations}
    if spec.recordings or labels.problems or is_review:
        unlabelled = {}

    files = {name: AudioFile(paths[name], spec.channel, spec.allow_truncated) for name in annotations}
    facts = audit(files.values())
    usable = {name: own for name, file in files.items() if isinstance(own := facts[file], AudioFacts)}
    carry_over(annotations, {name: own.duration for name, own in usable.items()})
    recordings, unheard = [], 0
    for name, own in usable.items():
        span = segments[name].seconds(own.layout.sample_rate, own.duration) if segments and name in segments else None
        duration = span[1] - span[0] if span else own.duration
        extent = Extent(duration, own.layout.sample_rate, cut_short=spec.allow_truncated and bool(own.warning))
        fitted = fit(annotations[name], extent, labels)
        unheard += fitted.unheard
        recording = Recording(name, files[name], own, tuple(fitted.events), tuple(annotations[name].tags), fitted.known)
        recordings.append(placed_in_file(recording, span) if span else recording)

    findings.problems += labels.problems + [f"{spec}: {own}" for own in facts.values() if isinstance(own, str)]
    findings.warnings += labels.warnings + [f"{spec}: {own.warning}" for own in usable.values() if own.warning]
    if unheard:
        findings.warnings.append(f"{spec}: {unheard} events lie outside the `annotated` spans and are not used.")
    if labels.kind == "weak" and any(annotation.heard is not None for annotation in annotations.values()):
        findings.problems.append(f"{spec}: clip tags speak for a whole recording, so `annotated` cannot give it spans.")
    if spec.annotated is None and labels.kind == "strong" and not (labels.problems or segments or is_review):
        _check_whole(spec, recordings, annotations, findings)
    return Source(
        spec, labels.kind, recordings, missing, unlabelled, len(files) - len(usable), len(files), is_review=is_review
    )


def _only_listed(
    spec: SourceSpec,
    listed: list[str] | tuple[str, ...],
    annotations: Mapping[str, Annotation],
    paths: Mapping[str, Path],
    labels: Labels,
) -> tuple[dict[str, Annotation], list[str]]:
    """The annotations of the listed recordings, and the listed names that have no audio."""
    index = NameIndex(paths)
    found = {name: index.find(name) for name in listed}
    if unlabelled := [name for name, match in found.items() if match is not None and match not in annotations]:
        labels.problems.append(f"{spec}: `recordings` lists {first_few(unlabelled)}, for which there are no labels.")
    wanted = set(found.values())
    missing = [name for name, match in found.items() if match is None]
    return {name: annotation for name, annotation in annotations.items() if name in wanted}, missing


def _check_whole(
    spec: SourceSpec, recordings: list[Recording], annotations: Mapping[str, Annotation], findings: Findings
) -> None:
    marks = [[*each.events, *each.known.unsure, *annotations[each.name].background] for each in recordings]
    if example := partly_labelled(recordings, marks):
        findings.problems.append(
            f"{spec}: in most recordings the labels leave a long stretch bare in which the sound goes on ({example}). "
            "Unlabelled sounds would count as false alarms. If the labels are complete, write `annotated: listed`. "
            "Otherwise list the spans that were listened to in a table with the columns filename, onset and offset. "
            + add_line("annotated: listened.tsv")
        )
