"""A whole corpus: its sources in three splits, its classes, and what is wrong with it."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from mtda_sb.data.audio.reading import find_audio
from mtda_sb.data.corpus_file import SPLITS, SourceSpec, read_corpus_file
from mtda_sb.data.manifest import read_manifest
from mtda_sb.data.recordings import Findings, Source, Split
from mtda_sb.data.sources import load_source
from mtda_sb.data.splits import DEFAULT_VALID_SHARE, hold_out, remove_shared
from mtda_sb.data.time_blocks import hold_out_blocks
from mtda_sb.labels.matching import take_marked_spans
from mtda_sb.labels.reading import read_labels
from mtda_sb.labels.records import Labels, add_line, counts_as
from mtda_sb.migrations import earlier_fingerprints
from mtda_sb.utils.errors import UserError, first_few, suggest

MAX_CLASSES = 2000


@dataclass
class Corpus:
    path: Path
    aliases: dict[str, str]
    classes: tuple[str, ...] = ()
    train: list[Source] = field(default_factory=list)
    valid: list[Source] = field(default_factory=list)
    test: list[Source] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)  # optional sources that are not on disk
    held_out: dict[str, list[str]] = field(default_factory=dict)
    removed: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # by the split that keeps them
    about: dict[str, str] = field(default_factory=dict)  # its note and its licence
    findings: Findings = field(default_factory=Findings)

    @property
    def sources(self) -> list[Source]:
        return [*self.train, *self.valid, *self.test]


def fingerprint(sources: Iterable[Source]) -> str:
    """A hash of the sources' audio, labels and roles. It does not change when the corpus is moved.

    Stored runs hold it, so each value is named here. A new one may be added only where it differs from its default.
    """
    digest = hashlib.sha256()
    for source in sources:
        spec = source.spec
        roles = [str(spec), source.kind, spec.domain, spec.per_batch, spec.consistency, source.annotated, source.scored]
        digest.update(json.dumps(roles).encode())
        for recording in source.recordings:
            events = [(float(e.onset), float(e.offset), e.label, float(e.confidence)) for e in recording.events]
            digest.update(json.dumps([recording.facts.digest, sorted(events), sorted(recording.tags)]).encode())
            if not recording.known.is_whole:
                spans = [own and sorted(span[:3] for span in own) for own in recording.known]
                digest.update(json.dumps([spans, recording.span]).encode())
    return digest.hexdigest()[:16]


def has_fingerprint(sources: Sequence[Source], stored: str) -> bool:
    """Whether these are the sources of which this or an earlier release stored the fingerprint."""
    return stored == fingerprint(sources) or stored in earlier_fingerprints(sources)


def read_corpus(path: Path, root: Path | None = None) -> Corpus:
    """Read everything that a corpus file names. Faults are collected in `findings`, not raised.

    `mtda_sb.data.checks.load_corpus` also runs the checks, and raises.
    """
    file = read_corpus_file(path, root)
    corpus = Corpus(path, {}, about=file.about)
    specs = [spec for spec in file.sources if _is_present(spec, corpus)]
    manifests = {str(spec): read_manifest(spec) for spec in specs if spec.manifest}
    audio = {folder: find_audio(folder) for folder in {spec.audio for spec in specs if not spec.manifest}}
    labels = {str(spec): read_labels(spec.labels, spec.reading, audio[spec.audio]) for spec in specs if spec.labels}
    labels |= {name: manifest.labels for name, manifest in manifests.items()}
    _split_tags(labels.values())
    for spec in specs:
        if spec.labels:
            take_marked_spans(labels[str(spec)], spec.annotated)
    problems, warnings = file.vocabulary.apply(list(labels.values()))
    corpus.findings.problems += problems
    corpus.findings.warnings += warnings
    corpus.aliases = file.vocabulary.aliases
    sequences = {name for name, own in labels.items() if own.is_sequence}
    for spec in specs:
        try:
            if manifest := manifests.get(str(spec)):
                source = load_source(spec, manifest.paths, manifest.labels, corpus.findings, manifest.segments)
            else:
                source = load_source(spec, audio[spec.audio], labels.pop(str(spec), None), corpus.findings)
            getattr(corpus, spec.split).append(source)
        except UserError as error:
            corpus.findings.problems.append(f"{spec}: {error}")
    _note_unlabelled(corpus, sequences)
    corpus.removed["test"] = remove_shared(corpus.train + corpus.valid, corpus.test, corpus.findings)
    _hold_out(corpus, by_default=not any(spec.split == "valid" or spec.valid_share for spec in file.sources))
    corpus.removed["valid"] = remove_shared(corpus.train, corpus.valid, corpus.findings)
    _assign_classes(corpus)
    return corpus


def _is_present(spec: SourceSpec, corpus: Corpus) -> bool:
    lacking = [
        path for path in (spec.labels, spec.manifest, spec.recordings) if isinstance(path, Path) and not path.exists()
    ]
    if not spec.audio.is_dir() or (spec.optional and not any(spec.audio.iterdir())):
        lacking.insert(0, spec.audio)
    if lacking and spec.optional:
        corpus.absent.append(str(spec))
        corpus.findings.warnings.append(
            f"{spec} is absent ({lacking[0]}). The rest is used, so results differ from those on the whole corpus."
        )
    elif lacking:
        remedy = spec.hint or f"Correct the path in {corpus.path}; `audio` is a folder."
        corpus.findings.problems.append(f"{spec}: cannot find {' or '.join(map(str, lacking))}. {remedy}")
    return not lacking


def _split_tags(all_labels: Iterable[Labels]) -> None:
    all_labels = list(all_labels)
    if not any(labels.kind == "weak" for labels in all_labels):
        return
    timed = {event.label for labels in all_labels for item in labels.recordings.values() for event in item.events}
    for labels in all_labels:
        if labels.kind == "weak":
            labels.split_tags(timed)


def _note_unlabelled(corpus: Corpus, sequences: Collection[str]) -> None:
    """`sequences` are the sources with one Raven table for several files, which cannot name a quiet one."""
    if not any(source.unlabelled for source in corpus.sources):
        return
    used = {recording.path for source in corpus.sources for recording in source.recordings}
    for source in corpus.sources:
        source.unlabelled = {name: path for name, path in source.unlabelled.items() if path not in used}
        if not source.unlabelled:
            continue
        fault = f"{source.spec}: {len(source.unlabelled)} audio files have no labels ({first_few(source.unlabelled)})"
        if source.spec.annotated is not None:
            corpus.findings.warnings.append(f"{fault} and are left out.")
        elif str(source.spec) in sequences:
            corpus.findings.problems.append(
                f"{fault}. They may be quiet, or nobody listened to them. `annotated: listed` leaves them out. "
                f"If they are quiet: {add_line('annotated: all')}"
            )
        else:
            corpus.findings.warnings.append(
                f"{fault} and are left out. If nothing sounds in them, give the source `annotated: all`."
            )


def _hold_out(corpus: Corpus, by_default: bool) -> None:
    """By the first of three ways that leaves an event to validate on.

    Verdicts cover only what a model found, and would hide its misses. By default they all go to training.
    """
    shares = []
    labelled = [source for source in corpus.train if source.kind != "unlabeled"]
    by_choice = {source.name for source in labelled if not source.is_review} or {source.name for source in labelled}
    for source in corpus.train:
        share = DEFAULT_VALID_SHARE if by_default and source.name in by_choice else source.spec.valid_share
        if share and any(other.name == source.name for other in corpus.valid):
            corpus.findings.problems.append(f"{source.spec} has a valid_share, but `valid` has that name. Rename one.")
        elif share:
            shares.append((source, share))
    ways: list[Callable[[Source, float], Split]] = [hold_out, partial(hold_out, labelled_first=True), hold_out_blocks]
    for way in ways:
        splits = [way(source, share) for source, share in shares]
        held = [recording for split in splits for recording in split.valid]
        if any(source.labels for source in corpus.valid) or any(recording.labels for recording in held):
            break
    for (source, _), split in zip(shares, splits, strict=True):
        if not split.valid:
            continue
        source.recordings = split.train
        corpus.valid.append(Source(replace(source.spec, split="valid"), source.kind, split.valid))
        corpus.held_out[source.name] = [recording.name for recording in split.valid]
        if way is hold_out_blocks:
            corpus.findings.warnings.append(
                f"{source.spec} has too few recordings to hold one out, so it is split by time: validation has "
                f"{len(split.valid)} blocks, {sum(each.duration for each in split.valid):.0f} s in all. Expect lower "
                "scores on other recordings."
            )


def with_drawn_split(corpus: Corpus, name: str, share: float) -> Corpus:
    """The corpus as if the training and the validation source of one name were one, with a `valid_share`."""
    train, valid = ({source.name: source for source in split} for split in (corpus.train, corpus.valid))
    if name not in train or name not in valid:
        return corpus
    both = sorted(train[name].recordings + valid[name].recordings, key=lambda recording: recording.name)
    split = hold_out(replace(train[name], recordings=both), share)
    valid[name] = replace(valid[name], spec=replace(train[name].spec, split="valid"), recordings=split.valid)
    train[name] = replace(train[name], recordings=split.train)
    held_out = corpus.held_out | {name: [recording.name for recording in split.valid]}
    return replace(corpus, train=list(train.values()), valid=list(valid.values()), held_out=held_out)


def _assign_classes(corpus: Corpus) -> None:
    """Classes come from the training labels alone, so validation and test labels cannot shape the model."""
    by_domain: dict[str, set[str]] = {}
    for source in corpus.train:
        if source.kind != "unlabeled":
            by_domain.setdefault(source.spec.domain, set()).update(source.labels)
    implied = {
        domain: {name for label in labels for name in counts_as(label, corpus.aliases)}
        for domain, labels in by_domain.items()
    }
    corpus.classes = tuple(sorted(set().union(*implied.values())))
    if len(corpus.classes) > MAX_CLASSES:
        raise UserError(
            f"{corpus.path}: the labels name {len(corpus.classes)} classes ({first_few(corpus.classes)}), and the "
            f"limit is {MAX_CLASSES}. Check that the label column holds class names."
        )
    for split in SPLITS:
        for source in getattr(corpus, split):
            domain, wanted = source.spec.domain, source.spec.score_classes
            if domain not in by_domain and source.kind != "unlabeled" and by_domain:
                corpus.findings.problems.append(
                    f"{source.spec}: no training labels have the domain {domain!r}. {suggest(domain, by_domain)}"
                )
            source.annotated = tuple(sorted(implied.get(domain, corpus.classes)))
            own = set(wanted) if wanted else by_domain.get(domain, set()) | source.labels
            source.scored = tuple(name for name in source.annotated if name in own)
