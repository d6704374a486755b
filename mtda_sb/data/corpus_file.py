"""The corpus file: which sources a corpus has, and where they are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mtda_sb.labels.columns import SETTABLE_ROLES
from mtda_sb.labels.dialects import SECONDS_PER_UNIT, ReadingSettings
from mtda_sb.labels.matching import WHOLE_RECORDINGS
from mtda_sb.labels.records import counts_as
from mtda_sb.labels.vocabulary import Vocabulary
from mtda_sb.utils.plain_yaml import Entry

SPLITS = ("train", "valid", "test")
DEFAULT_DOMAIN = "default"
TRAIN_KEYS = ("per_batch", "valid_share", "consistency")
AUDIO_KEYS = ("audio", "channel", "allow_truncated", "recordings", "optional", "name_space", "hint")
READING_KEYS = ("columns", "label_column", "time_unit", "decimal_mark", "default_label", "point_seconds")
KEYS = (*AUDIO_KEYS, "labels", "manifest", "annotated", "domain", "score_classes", *READING_KEYS)
ABOUT_KEYS = ("note", "licence", "license")
VOCABULARY_KEYS = ("aliases", "rename", "unsure", "classes")


@dataclass(frozen=True)
class SourceSpec:
    """One entry under train, valid or test. docs/corpus.md describes each field."""

    split: str
    name: str
    audio: Path
    labels: Path | None = None
    domain: str = DEFAULT_DOMAIN
    annotated: Path | str | None = None
    reading: ReadingSettings = ReadingSettings()
    recordings: Path | tuple[str, ...] | None = None
    score_classes: tuple[str, ...] | None = None
    optional: bool = False
    name_space: str | None = None
    hint: str = ""
    per_batch: int | None = None
    valid_share: float | None = None
    consistency: bool = True
    channel: int | None = None
    allow_truncated: bool = False
    manifest: Path | None = None

    def __str__(self) -> str:
        return f"{self.split}/{self.name}"


@dataclass(frozen=True)
class CorpusFile:
    path: Path
    sources: tuple[SourceSpec, ...]
    vocabulary: Vocabulary
    about: dict[str, str]  # by the keys of ABOUT_KEYS


def read_corpus_file(path: Path, root: Path | None = None) -> CorpusFile:
    """Parse a corpus file. Its paths are relative to `root`, by default the folder that it is in."""
    document = Entry.read(path)
    sections = document.mapping([*SPLITS, *VOCABULARY_KEYS, *ABOUT_KEYS])
    sources = tuple(
        _source(split, name, entry, root or path.parent)
        for split in SPLITS
        if split in sections
        for name, entry in sections[split].mapping().items()
    )
    if not any(source.split == "train" and (source.labels or source.manifest) for source in sources):
        raise document.error("`train` needs a labelled source, such as `mine: {audio: wavs, labels: labels.tsv}`.")
    about = {key.replace("license", "licence"): sections[key].text() for key in ABOUT_KEYS if key in sections}
    return CorpusFile(path, sources, read_vocabulary(sections), about)


def read_vocabulary(sections: Mapping[str, Entry]) -> Vocabulary:
    pairs = {key: sections[key].mapping() if key in sections else {} for key in ("aliases", "rename")}
    aliases, rename = ({label: entry.name() for label, entry in own.items()} for own in pairs.values())
    for label, entry in pairs["aliases"].items():
        if counts_as(label, aliases)[-1] in aliases:
            raise entry.error(f"the alias {label!r} leads in a circle. An alias runs one way.")
    lists = {key: sections[key].one_or_more() for key in ("unsure", "classes") if key in sections}
    return Vocabulary(aliases, rename, lists.get("unsure", ()), lists.get("classes"))


def read_reading_settings(fields: Mapping[str, Entry]) -> ReadingSettings:
    roles = fields["columns"].mapping(SETTABLE_ROLES) if "columns" in fields else {}
    if "label_column" in fields:
        roles.setdefault("label", fields["label_column"])
    columns = {role: tuple(entry.one_or_more()) for role, entry in roles.items()}
    for role, titles in columns.items():
        if len(titles) != 1 and role not in ("label", "ignore"):
            raise roles[role].error(f"{role} is one column.")
    readers: dict[str, Callable[[Entry], Any]] = {
        "time_unit": lambda entry: entry.choice(SECONDS_PER_UNIT),
        "decimal_mark": lambda entry: entry.choice(".,"),
        "default_label": Entry.name,
        "point_seconds": Entry.positive,
    }
    return ReadingSettings(columns, **{key: read(fields[key]) for key, read in readers.items() if key in fields})


def read_annotated(text: str, place: Path) -> Path | str:
    """A file or folder if there is one at `place`, and otherwise a word or a label."""
    if text.lower() in WHOLE_RECORDINGS:
        return text.lower()
    return place if place.exists() else text


def _source(split: str, name: str, entry: Entry, root: Path) -> SourceSpec:
    if name.startswith(".") or any(mark in name for mark in "/\\"):
        raise entry.error(f"the source name {name!r} becomes a folder name. Leave out slashes and a leading dot.")
    fields = entry.mapping(KEYS + (TRAIN_KEYS if split == "train" else ()))
    if "manifest" in fields:
        for key in fields.keys() & {"labels", "recordings", *READING_KEYS} - {"time_unit"}:
            raise fields[key].error(f"a source with a `manifest` cannot have `{key}`.")
        if "annotated" in fields and fields["annotated"].text().lower() not in WHOLE_RECORDINGS:
            raise fields["annotated"].error("in a manifest, `start` and `stop` say what was listened to.")
    else:
        _check_audio_and_labels(split, name, entry, fields)
    readers: dict[str, Callable[[Entry], Any]] = {
        **dict.fromkeys(["audio", "labels", "manifest"], lambda field: field.location(root)),
        **dict.fromkeys(["optional", "consistency", "allow_truncated"], Entry.flag),
        **dict.fromkeys(["per_batch", "channel"], Entry.count),
        "recordings": lambda field: tuple(field.texts()) if field.is_list else field.location(root),
        "annotated": lambda field: read_annotated(field.text(), field.location(root)),
        "score_classes": lambda field: tuple(field.texts()),
        "valid_share": Entry.share,
    }
    values = {key: readers.get(key, Entry.text)(field) for key, field in fields.items() if key not in READING_KEYS}
    values["reading"] = read_reading_settings(fields)
    values.setdefault("audio", root)  # a manifest's data root
    return SourceSpec(split, name, **values)


def _check_audio_and_labels(split: str, name: str, entry: Entry, fields: Mapping[str, Entry]) -> None:
    for needed in ["audio"] if split == "train" else ["audio", "labels"]:
        if needed not in fields:
            raise entry.error(f"{split}/{name} needs `{needed}`, or a `manifest`.")
    if needless := [key for key in ("valid_share", "annotated") if key in fields and "labels" not in fields]:
        raise entry.error(f"{split}/{name} has no labels, so it cannot have `{needless[0]}`.")
