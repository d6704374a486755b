"""One source of a corpus: its labels, bound to audio files that have been checked."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from mtda_sb.data.audio.audit import AudioFacts, audit
from mtda_sb.data.audio.reading import AudioFile, find_audio
from mtda_sb.data.corpus_file import SourceSpec
from mtda_sb.data.labels import Annotation, Event, Kind, Labels, counts_as, fit_to_duration, with_aliases
from mtda_sb.data.names import NameIndex
from mtda_sb.data.tables import read_names
from mtda_sb.errors import UserError, some


@dataclass
class Findings:
    """What is wrong with a corpus. Problems stop training; warnings do not."""

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Recording:
    name: str  # its path within the source's audio folder
    file: AudioFile
    facts: AudioFacts
    events: tuple[Event, ...] = ()
    tags: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def duration(self) -> float:
        return self.facts.duration

    @property
    def labels(self) -> set[str]:
        return {*self.tags, *(event.label for event in self.events)}

    def aliased(self, aliases: Mapping[str, str]) -> "Recording":
        """The recording with each label repeated for the classes that it also counts as."""
        if not self.labels & aliases.keys():
            return self
        events = with_aliases(self.events, aliases)
        tags = dict.fromkeys(label for tag in self.tags for label in counts_as(tag, aliases))
        return replace(self, events=tuple(events), tags=tuple(tags))


@dataclass
class Source:
    spec: SourceSpec
    kind: Kind
    recordings: list[Recording]
    missing: list[str] = field(default_factory=list)  # listed, but with no audio file
    annotated: tuple[str, ...] = ()  # the classes whose absence from a label means silence
    scored: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def labels(self) -> set[str]:
        return {label for recording in self.recordings for label in recording.labels}

    @property
    def coverage(self) -> float:
        return len(self.recordings) / max(len(self.recordings) + len(self.missing), 1)


def match_labels(labels: Labels, names: Iterable[str]) -> tuple[dict[str, Annotation], list[str]]:
    """The annotations by the one of `names` that each belongs to, and the labelled names that match none."""
    index = NameIndex(names)
    claims: dict[str, list[str]] = defaultdict(list)
    missing = []
    for name, annotation in labels.recordings.items():
        try:
            found = index.find(name, any_folder=name in labels.from_raven)
        except UserError as error:
            labels.problems.append(f"{annotation.file}: {error}")
            continue
        if found is None:
            missing.append(name)
        else:
            claims[found].append(name)
    matched = {}
    for found, claimants in claims.items():
        first, *others = (labels.recordings[name] for name in claimants)
        folders = {name.replace("\\", "/").casefold().rpartition("/")[0] for name in claimants}
        if len(folders) > 1 or any(other.file != first.file for other in others):
            labels.problems.append(f"{first.file}: {some(claimants)} all match {found}. Give each its full path.")
        for other in others:  # one table spells the name in several ways
            first.events += other.events
            first.lines += other.lines
            first.tags = list(dict.fromkeys(first.tags + other.tags))
        matched[found] = first
    return dict(sorted(matched.items())), missing


def load_source(spec: SourceSpec, labels: Labels | None, findings: Findings) -> Source:
    files = {name: AudioFile(path, spec.channel, spec.allow_truncated) for name, path in find_audio(spec.audio).items()}
    kind = "unlabeled" if labels is None else labels.kind
    listed = read_names(spec.recordings) if isinstance(spec.recordings, Path) else spec.recordings
    if labels is None:
        labels = Labels(recordings={name: Annotation(str(spec.recordings)) for name in listed or files})
    elif listed is not None:
        index = NameIndex(labels.recordings)
        wanted = {name: index.find(name) for name in listed}
        if unlabelled := [name for name, found in wanted.items() if found is None]:
            findings.problems.append(f"{spec}: `recordings` lists {some(unlabelled)}, for which there are no labels.")
        labels.recordings = {name: labels.recordings[name] for name in wanted.values() if name is not None}
    annotations, missing = match_labels(labels, files)
    findings.problems += labels.problems
    findings.warnings += labels.warnings
    if listed is None and not labels.problems and (extra := [name for name in files if name not in annotations]):
        findings.warnings.append(
            f"{spec}: {len(extra)} audio files have no labels and are not used ({some(extra)}). "
            "To say that nothing sounds in one, give it an empty label file, or a row with only its name."
        )
    facts = audit(files[name] for name in annotations)
    findings.problems += [f"{spec}: {fact}" for fact in facts.values() if isinstance(fact, str)]
    usable = {name: fact for name in annotations if isinstance(fact := facts[files[name]], AudioFacts)}
    findings.warnings += [f"{spec}: {fact.warning}" for fact in usable.values() if fact.warning]
    _carry_over(annotations, usable)
    recordings = []
    for name, fact in usable.items():
        try:
            events = fit_to_duration(annotations[name], fact.duration)
        except UserError as error:
            findings.problems += str(error).split("\n")
            events = []
        recordings.append(Recording(name, files[name], fact, tuple(events), tuple(annotations[name].tags)))
    return Source(spec, kind, recordings, missing)


def _carry_over(annotations: Mapping[str, Annotation], facts: Mapping[str, AudioFacts]) -> None:
    """Give the part of a Raven selection that lies past the end of its file to the next file."""
    spilling = [name for name in facts if annotations[name].next_recording]
    index = NameIndex(annotations if spilling else [])
    for name in spilling:
        annotation, end = annotations[name], facts[name].duration
        if following := index.find(annotation.next_recording or ""):
            for event, line in zip(annotation.events, annotation.lines, strict=True):
                if event.onset < end < event.offset and following != name:
                    annotations[following].events.append(event._replace(onset=0.0, offset=event.offset - end))
                    annotations[following].lines.append(line)
