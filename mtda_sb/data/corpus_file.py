"""The corpus file: which sources a corpus has, and where they are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mtda_sb.data.labels import counts_as
from mtda_sb.data.plain_yaml import Entry

SPLITS = ("train", "valid", "test")
DEFAULT_DOMAIN = "default"
TRAIN_KEYS = ("per_batch", "valid_share", "consistency")
KEYS = ("audio", "labels", "domain", "label_column", "recordings", "score_classes", "optional", "name_space", "hint")
AUDIO_KEYS = ("channel", "allow_truncated")


@dataclass(frozen=True)
class SourceSpec:
    """One entry under train, valid or test. docs/corpus.md describes each field."""

    split: str
    name: str
    audio: Path
    labels: Path | None = None
    domain: str = DEFAULT_DOMAIN
    label_column: str | None = None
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

    def __str__(self) -> str:
        return f"{self.split}/{self.name}"


@dataclass(frozen=True)
class CorpusFile:
    path: Path
    sources: tuple[SourceSpec, ...]
    aliases: dict[str, str]


def read_corpus_file(path: Path, root: Path | None = None) -> CorpusFile:
    """Parse a corpus file. Its paths are relative to `root`, by default the folder that it is in."""
    document = Entry.read(path)
    sections = document.mapping([*SPLITS, "aliases"])
    sources = tuple(
        _source(split, name, entry, root or path.parent)
        for split in SPLITS
        if split in sections
        for name, entry in sections[split].mapping().items()
    )
    if not any(source.split == "train" and source.labels for source in sources):
        raise document.error("`train` needs a labelled source, such as `mine: {audio: wavs, labels: labels.tsv}`.")
    entries = sections["aliases"].mapping() if "aliases" in sections else {}
    aliases = {label: entry.name() for label, entry in entries.items()}
    for label, entry in entries.items():
        if counts_as(label, aliases)[-1] in aliases:
            raise entry.error(f"the alias {label!r} leads in a circle. An alias runs one way.")
    return CorpusFile(path, sources, aliases)


def _source(split: str, name: str, entry: Entry, root: Path) -> SourceSpec:
    if name.startswith(".") or any(mark in name for mark in "/\\"):
        raise entry.error(f"the source name {name!r} becomes a folder name. Leave out slashes and a leading dot.")
    fields = entry.mapping(KEYS + AUDIO_KEYS + (TRAIN_KEYS if split == "train" else ()))
    for needed in ["audio"] if split == "train" else ["audio", "labels"]:
        if needed not in fields:
            raise entry.error(f"{split}/{name} needs `{needed}`.")
    if "valid_share" in fields and "labels" not in fields:
        raise entry.error(f"{split}/{name} has no labels, so none of it can be held out for validation.")
    values: dict[str, Any] = {}
    for key, field in fields.items():
        if key in ("recordings", "score_classes") and (field.is_list or key == "score_classes"):
            values[key] = tuple(field.texts())
        elif key in ("audio", "labels", "recordings"):
            values[key] = field.location(root)
        elif key in ("optional", "consistency", "allow_truncated"):
            values[key] = field.flag()
        else:
            values[key] = {"per_batch": field.count, "channel": field.count, "valid_share": field.share}.get(
                key, field.text
            )()
    return SourceSpec(split, name, **values)
