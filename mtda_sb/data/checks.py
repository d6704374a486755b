"""Checks on a corpus that has been read. `mtda-sb check` and training run the same ones."""

import logging
import re
from collections import defaultdict
from pathlib import Path
from statistics import median

from mtda_sb.data.corpus import Corpus, read_corpus
from mtda_sb.data.recordings import Source
from mtda_sb.labels.records import merge_events
from mtda_sb.labels.tables import format_rows, raise_any
from mtda_sb.utils.errors import first_few, suggest
from mtda_sb.utils.files import cache_folder, write_text

logger = logging.getLogger(__name__)
FRAMES_PER_EVENT = 4
FRAME_CHOICES = (0.064, 0.032, 0.016, 0.008, 0.004, 0.002, 0.001)


def load_corpus(
    path: Path | str, root: Path | None = None, frame_seconds: float = 0.064, allow_incomplete_test: bool = False
) -> Corpus:
    """A checked corpus. Warnings are logged, and all problems are raised as one UserError."""
    corpus = read_corpus(Path(path), root)
    check_corpus(corpus, frame_seconds, allow_incomplete_test)
    if not corpus.findings.problems and corpus.findings.warnings:
        logger.warning(first_few(corpus.findings.warnings, 30, "\n"))
    raise_any(corpus.findings.problems, limit=50)
    return corpus


def check_corpus(corpus: Corpus, frame_seconds: float, allow_incomplete_test: bool = False) -> None:
    """Add to `corpus.findings`."""
    unreadable = bool(corpus.findings.problems)
    _check_missing(corpus, allow_incomplete_test)
    _check_names(corpus)
    _check_frame_rate(corpus, frame_seconds)
    if not unreadable:  # otherwise these would only echo the faults that are already listed
        _check_contents(corpus)


def event_durations(sources: list[Source]) -> dict[str, list[float]]:
    """The lengths of each class's events in seconds, after those that touch have been merged."""
    durations = defaultdict(list)
    for source in sources:
        for recording in source.recordings:
            for event in merge_events(event for event in recording.events if event.confidence > 0.5):
                durations[event.label].append(event.offset - event.onset)
    return dict(sorted(durations.items()))


def _check_missing(corpus: Corpus, allow_incomplete_test: bool) -> None:
    rows = [(str(source.spec), name) for source in corpus.sources for name in source.missing]
    if not rows:
        return
    listing = cache_folder() / "missing" / (re.sub(r"\W+", "_", str(corpus.path.resolve()))[-120:] + ".tsv")
    try:
        write_text(listing, format_rows([("source", "filename"), *rows]))
        whereabouts = f"; all are in {listing}"
    except OSError:
        whereabouts = ""
    for source in corpus.sources:
        if source.missing:
            summary = (
                f"{source.spec}: {len(source.missing)} of {len(source.missing) + source.total} listed "
                f"recordings are not in {source.spec.audio} ({first_few(source.missing)}{whereabouts})."
            )
            if source.spec.split == "test" and not allow_incomplete_test:
                remedy = "Scores on the rest are not comparable. To accept that, pass --allow_incomplete_test."
                corpus.findings.problems.append(f"{summary} {remedy}")
            else:
                corpus.findings.warnings.append(f"{summary} They are skipped.")


def _check_names(corpus: Corpus) -> None:
    labels = set().union(*(source.labels for source in corpus.sources), corpus.aliases.values())
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[re.sub(r"[\W_]+|s$", "", label.casefold()) or label].append(label)
    for alike in spellings.values():
        if len(alike) > 1:
            corpus.findings.warnings.append(
                f"{' and '.join(map(repr, alike))} are separate classes. If they are one sound, use one spelling."
            )
    for label in corpus.aliases.keys() - labels:
        corpus.findings.warnings.append(f"The alias {label!r} matches no label. {suggest(label, labels)}")


def _check_frame_rate(corpus: Corpus, frame_seconds: float) -> None:
    typical = {label: median(lengths) for label, lengths in event_durations(corpus.train).items()}
    short = {label: seconds for label, seconds in typical.items() if seconds < 2 * frame_seconds}
    if short:
        suited = next((f for f in FRAME_CHOICES if FRAMES_PER_EVENT * f <= min(short.values())), FRAME_CHOICES[-1])
        examples = first_few(f"{label} {seconds * 1000:.0f} ms" for label, seconds in short.items())
        hopeless = max(typical.values()) < frame_seconds / 2
        (corpus.findings.problems if hopeless else corpus.findings.warnings).append(
            f"Typical events ({examples}) are too short for frames of {frame_seconds * 1000:g} ms"
            f"{', and give no positive frame' if hopeless else ''}. Use --frame_seconds {suited}, or the "
            "recipe quick, which chooses it."
        )


def _check_contents(corpus: Corpus) -> None:
    problems, warnings = corpus.findings.problems, corpus.findings.warnings
    if empty := [source for source in corpus.sources if not (source.recordings or source.is_review and source.dropped)]:
        problems += [
            f"{source.spec} has no usable recording. {source.spec.hint or 'Check its audio folder and file names.'}"
            for source in empty
        ]
        return
    if not corpus.classes:
        problems.append("The training labels hold no event, so there is no class to learn.")
        return
    labelled = [recording for source in corpus.train if source.kind != "unlabeled" for recording in source.recordings]
    if everywhere := [name for name in corpus.classes if all(name in recording.tags for recording in labelled)]:
        warnings.append(
            f"Every training clip is tagged {first_few(everywhere)}, so its times cannot be learnt. "
            "Add clips without it."
        )
    positives = {}
    for source in corpus.valid + corpus.test:
        recordings = [recording.aliased(corpus.aliases) for recording in source.recordings]
        present = {event.label for recording in recordings for event in recording.events if event.confidence > 0.5}
        present |= {tag for recording in recordings for tag in recording.tags}
        positives[str(source.spec)] = present.intersection(source.scored)
        if unknown := sorted({*source.labels, *(source.spec.score_classes or ())} - set(source.annotated)):
            warnings.append(
                f"{source.spec}: its domain has no training labels for {first_few(unknown, 10)}; not scored."
            )
        if lacking := [name for name in source.scored if name not in present]:
            warnings.append(f"{source.spec} has no event of {first_few(lacking, 10)}; left out of its means.")
    problems += [
        f"{source.spec} has no event of a trained class (above 0.5, for soft labels), so it cannot be scored."
        for source in corpus.test
        if not positives[str(source.spec)]
    ]
    if not any(positives[str(source.spec)] for source in corpus.valid):
        problems.append(
            "There is nothing to validate on. A class must occur in two recordings, or twice in one of 20 s or more. "
            "Label more, or add a `valid` source with events of the trained classes."
        )
