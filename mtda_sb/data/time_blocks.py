"""Splits long recordings by blocks of time, for a corpus that has too few recordings to hold any out."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mtda_sb.data.recordings import Recording, Source, Split

SHORTEST_BLOCK, MOST_BLOCKS, FEWEST_BLOCKS = 5.0, 20, 4
GAP_SECONDS = 1.0  # left out on both sides of a held-out block, so that training has not just heard its start
MOST_SHARE = 0.35
GOLDEN = (5**0.5 - 1) / 2


def _edges(recording: Recording) -> list[float]:
    """Cuts that give each block as much of the time that was listened to, moved off the events where possible."""
    heard = np.array(recording.heard).reshape(-1, 2)
    so_far = np.append(0, np.cumsum(heard[:, 1] - heard[:, 0]))
    count = min(int(so_far[-1] / SHORTEST_BLOCK), MOST_BLOCKS)
    if count < FEWEST_BLOCKS:
        return []
    cuts = np.interp(np.linspace(0, so_far[-1], count + 1), np.repeat(so_far, 2)[1:-1], heard.ravel()).tolist()
    for index, cut in enumerate(cuts[1:-1], 1):
        onsets = [
            event.onset for event in recording.events if cut - SHORTEST_BLOCK / 2 < event.onset < cut < event.offset
        ]
        cuts[index] = min(onsets, default=cut)
    return cuts


def _choose(blocks: list[Recording], share: float) -> list[int]:
    """Blocks that are spread over the recording: first for each class, then up to the share.

    Training keeps at least half of each class's events.
    """
    counts = [Counter(event.label for event in block.events if event.confidence > 0.5) for block in blocks]
    total: Counter[str] = sum(counts, Counter())
    held: Counter[str] = Counter()
    chosen: list[int] = []
    spread = dict.fromkeys(int((0.5 + step * GOLDEN) % 1 * len(blocks)) for step in range(10 * len(blocks)))
    for filling in (False, True):
        for index in spread:
            room = (share if filling else MOST_SHARE) * len(blocks)
            useful = filling or counts[index].keys() - held.keys()
            affordable = all(2 * (held[name] + count) <= total[name] for name, count in counts[index].items())
            if index not in chosen and len(chosen) < max(round(room), 1) and useful and affordable:
                chosen.append(index)
                held += counts[index]
    return sorted(chosen) if held else []


def between(recording: Recording, held: Sequence[Recording]) -> list[Recording]:
    """The parts of a recording that keep their distance from its held-out blocks."""
    held = sorted(held, key=lambda block: block.start)
    starts = [recording.start, *(block.end + GAP_SECONDS for block in held)]
    ends = [*(block.start - GAP_SECONDS for block in held), recording.end]
    return [recording.part(start, end) for start, end in zip(starts, ends, strict=True) if end > start]


def hold_out_blocks(source: Source, share: float) -> Split:
    """Hold out about a share of each long recording."""
    train, valid = [], []
    for recording in source.recordings:
        edges = _edges(recording)
        blocks = [recording.part(start, end) for start, end in zip(edges, edges[1:], strict=False)]
        held = [blocks[index] for index in _choose(blocks, share)] if blocks else []
        train += between(recording, held) if held else [recording]
        valid += held
    return Split(train, valid)
