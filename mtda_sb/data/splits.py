"""Holding recordings out for validation, and keeping each recording within one split."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from mtda_sb.data.audio.copies import find_copies
from mtda_sb.data.recordings import Findings, Recording, Source, Split
from mtda_sb.data.time_blocks import between
from mtda_sb.labels.names import nfc, without_suffix
from mtda_sb.utils.errors import first_few

DEFAULT_VALID_SHARE = 0.15
SMALLEST_STRATUM = 4
MOST_HELD = 0.55  # of a source's seconds


def hold_out(source: Source, share: float, labelled_first: bool = False) -> Split:
    """Hold out a share of each subfolder's recordings.

    The draw has a fixed seed of its own, so runs with different training seeds validate on the same
    recordings and can be compared and ensembled. The last example of a class stays in training.
    """

    def order(recording: Recording) -> tuple[bool, bytes]:
        return labelled_first and not recording.labels, hashlib.sha256(without_suffix(recording.name).encode()).digest()

    folders = Counter(PurePosixPath(recording.name).parent for recording in source.recordings)
    strata: dict[object, list[Recording]] = defaultdict(list)
    for recording in (each for each in source.recordings if each.heard):
        folder = PurePosixPath(recording.name).parent
        strata[folder if folders[folder] >= SMALLEST_STRATUM else None].append(recording)
    examples = Counter(label for recording in source.recordings for label in recording.labels)
    held: set[str] = set()
    room = max(share, MOST_HELD) * sum(recording.duration for recording in source.recordings)
    for recordings in strata.values():
        goal = len(held) + min(max(1, round(share * len(recordings))), len(recordings) - 1)
        for recording in sorted(recordings, key=order):
            affordable = recording.duration <= room and all(examples[name] > 1 for name in recording.labels)
            if len(held) < goal and affordable:
                room -= recording.duration
                held.add(recording.name)
                examples.subtract(recording.labels)
    train = [recording for recording in source.recordings if recording.name not in held]
    return Split(train, [recording for recording in source.recordings if recording.name in held])


class Identity(NamedTuple):
    """What a recording is known by, wherever it lies and whatever it is called there."""

    keys: tuple[str, ...]  # its digest, and its name within a `name_space`
    seconds: float = 0.0
    sketch: bytes = b""
    start: float = 0.0  # of a part of the file
    end: float = math.inf

    def overlaps(self, other: "Identity") -> bool:
        return self.start < other.end and other.start < self.end


def _global_names(source: Source, name: str) -> tuple[str, ...]:
    stem = nfc(without_suffix(PurePosixPath(name).name))
    return (f"{source.spec.name_space}/{stem}",) if source.spec.name_space else ()


def identities(sources: Iterable[Source], with_missing: bool = False) -> list[Identity]:
    found = []
    for source in sources:
        for recording in source.recordings:
            keys = (recording.facts.digest, *_global_names(source, recording.path.name))
            found.append(Identity(keys, recording.facts.duration, recording.facts.sketch, *recording.span or ()))
        if with_missing:
            found += [Identity(_global_names(source, name)) for name in source.missing]
    return found


def shared_recordings(source: Source, others: Sequence[Identity]) -> list[str]:
    """The names of the source's recordings that are among `others`, or are a copy of one."""
    own, by_key = identities([source]), defaultdict(list)
    for position, other in enumerate(others):
        for key in other.keys:
            by_key[key].append(position)
    pairs = [
        (position, other) for position, each in enumerate(own) for key in each.keys for other in by_key.get(key, ())
    ]
    pairs += find_copies(
        [(each.seconds, each.sketch) for each in own], [(each.seconds, each.sketch) for each in others]
    )
    return sorted(
        {source.recordings[position].name for position, other in pairs if own[position].overlaps(others[other])}
    )


def _parts_outside(source: Source, names: Collection[str], protected: Sequence[Source]) -> list[Recording]:
    """Where blocks of a file are held out, the rest of that file."""
    blocks = defaultdict(list)
    for held in (recording for other in protected for recording in other.recordings):
        blocks[held.facts.digest].append(held)
    named = (recording for recording in source.recordings if recording.name in names)
    parts = [part for each in named if each.facts.digest in blocks for part in between(each, blocks[each.facts.digest])]
    copies = shared_recordings(replace(source, recordings=parts), identities(protected, with_missing=True))
    return [part for part in parts if part.heard and part.name not in copies]


def remove_shared(sources: list[Source], protected: list[Source], findings: Findings) -> dict[str, list[str]]:
    """Drop from `sources` each recording that one of `protected` has too. Returns the names per source."""
    taken = identities(protected, with_missing=True)
    removed = {}
    for source in sources:
        if shared := shared_recordings(source, taken):
            names = set(shared)
            spared = _parts_outside(source, names, protected) if source.is_review else []
            source.recordings = [recording for recording in source.recordings if recording.name not in names] + spared
            source.dropped += len(shared)
            removed[str(source.spec)] = shared
            findings.warnings.append(
                f"{source.spec}: {len(shared)} recordings are also in {protected[0].spec.split} "
                f"and are removed from {source.spec.split} ({first_few(shared)})."
            )
    return removed
