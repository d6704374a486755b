"""Holding recordings out for validation, and keeping each recording within one split."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from mtda_sb.data.audio.copies import find_copies
from mtda_sb.data.names import without_suffix
from mtda_sb.data.sources import Findings, Recording, Source
from mtda_sb.errors import some

DEFAULT_VALID_SHARE = 0.15
SMALLEST_STRATUM = 4
MOST_HELD = 0.55  # of a source's seconds


def hold_out(source: Source, share: float) -> Source | None:
    """Move a share of each subfolder's recordings into a new validation source.

    The draw has a fixed seed of its own, so runs with different training seeds validate on the same
    recordings and can be compared and ensembled. The last example of a class stays in training.
    """
    folders = Counter(PurePosixPath(recording.name).parent for recording in source.recordings)
    strata: dict[object, list[Recording]] = defaultdict(list)
    for recording in source.recordings:
        folder = PurePosixPath(recording.name).parent
        strata[folder if folders[folder] >= SMALLEST_STRATUM else None].append(recording)
    examples = Counter(label for recording in source.recordings for label in recording.labels)
    held: set[str] = set()
    room = max(share, MOST_HELD) * sum(recording.duration for recording in source.recordings)
    for recordings in strata.values():
        goal = len(held) + min(max(1, round(share * len(recordings))), len(recordings) - 1)
        for recording in sorted(recordings, key=lambda r: hashlib.sha256(without_suffix(r.name).encode()).digest()):
            if len(held) < goal and recording.duration <= room and all(examples[n] > 1 for n in recording.labels):
                room -= recording.duration
                held.add(recording.name)
                examples.subtract(recording.labels)
    if not held:
        return None
    valid = [recording for recording in source.recordings if recording.name in held]
    source.recordings = [recording for recording in source.recordings if recording.name not in held]
    return Source(replace(source.spec, split="valid"), source.kind, valid)


class Identity(NamedTuple):
    """What a recording is known by, wherever it lies and whatever it is called there."""

    keys: tuple[str, ...]  # its digest, and its name within a `name_space`
    seconds: float = 0.0
    sketch: bytes = b""


def _global_names(source: Source, name: str) -> tuple[str, ...]:
    stem = unicodedata.normalize("NFC", without_suffix(PurePosixPath(name).name))
    return (f"{source.spec.name_space}/{stem}",) if source.spec.name_space else ()


def identities(sources: Iterable[Source], with_missing: bool = False) -> list[Identity]:
    found = []
    for source in sources:
        for recording in source.recordings:
            keys = (recording.facts.digest, *_global_names(source, recording.name))
            found.append(Identity(keys, recording.duration, recording.facts.sketch))
        if with_missing:
            found += [Identity(_global_names(source, name)) for name in source.missing]
    return found


def shared_recordings(source: Source, others: Sequence[Identity]) -> list[str]:
    """The names of the source's recordings that are among `others`, or are a copy of one."""
    own, taken = identities([source]), {key for other in others for key in other.keys}
    shared = {position for position, each in enumerate(own) if not taken.isdisjoint(each.keys)}
    shared.update(find_copies([(e.seconds, e.sketch) for e in own], [(e.seconds, e.sketch) for e in others]))
    return sorted(source.recordings[position].name for position in shared)


def remove_shared(sources: list[Source], protected: list[Source], findings: Findings) -> dict[str, list[str]]:
    """Drop from `sources` each recording that one of `protected` has too. Returns the names per source."""
    taken = identities(protected, with_missing=True)
    removed = {}
    for source in sources:
        if shared := shared_recordings(source, taken):
            names = set(shared)
            source.recordings = [recording for recording in source.recordings if recording.name not in names]
            removed[str(source.spec)] = shared
            findings.warnings.append(
                f"{source.spec}: {len(shared)} recordings are also in {protected[0].spec.split} "
                f"and are removed from {source.spec.split} ({some(shared)})."
            )
    return removed
