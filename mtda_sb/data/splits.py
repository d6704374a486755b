"""Holding recordings out for validation, and keeping each recording within one split."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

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


def _identities(source: Source, recording: Recording) -> Iterator[object]:
    yield recording.facts.digest
    if source.spec.name_space:
        yield _global_name(source, recording.name)


def _global_name(source: Source, name: str) -> object:
    return source.spec.name_space, without_suffix(PurePosixPath(name).name)


def remove_shared(sources: list[Source], protected: list[Source], findings: Findings) -> dict[str, list[str]]:
    """Drop from `sources` each recording that one of `protected` has too. Returns the names per source."""
    taken = {key for source in protected for recording in source.recordings for key in _identities(source, recording)}
    taken |= {_global_name(source, name) for source in protected if source.spec.name_space for name in source.missing}
    removed = {}
    for source in sources:
        shared = {r.name for r in source.recordings if not taken.isdisjoint(_identities(source, r))}
        if shared:
            source.recordings = [recording for recording in source.recordings if recording.name not in shared]
            removed[str(source.spec)] = sorted(shared)
            findings.warnings.append(
                f"{source.spec}: {len(shared)} recordings are also in {protected[0].spec.split} "
                f"and are removed from {source.spec.split} ({some(sorted(shared))})."
            )
    return removed
