"""PSDS's counts at every threshold, in memory that grows linearly with a recording's length.

sed_scores_eval holds a [thresholds, detections, events] array per class, which suits 10 s clips and
exhausts the memory on a recording of minutes. This gives the same counts, in the form of its `deltas`.
"""

from collections.abc import Mapping

import numpy as np

Deltas = tuple[np.ndarray, dict[str, np.ndarray]]
DECIMALS = 6  # sed_scores_eval's rounding of times


def _detections(scores: np.ndarray) -> tuple[np.ndarray, ...]:
    """Every run of frames that some threshold detects: first frame, stop frame, the level at which it
    appears as the threshold falls, and the level at which it grows into a longer run."""
    runs = []
    stack = [(0, -np.inf)]
    for frame, score in enumerate([*scores.tolist(), -np.inf]):
        first = frame
        while stack[-1][1] > score:
            first, level = stack.pop()
            runs.append((first, frame, level, max(score, stack[-1][1])))
        if stack[-1][1] < score:
            stack.append((first, score))
    starts, stops, appears, grows = np.array(runs).T
    return starts.astype(int), stops.astype(int), appears, grows


def _overlap(onsets: np.ndarray, offsets: np.ndarray, events: np.ndarray) -> np.ndarray:
    """The seconds of each stretch that lie within `events`, a sorted [count, 2] array."""
    if not len(events):
        return np.zeros(len(onsets))
    before = np.append(0.0, np.cumsum(events[:, 1] - events[:, 0]))
    knots, covered = events.ravel(), np.repeat(before, 2)[1:-1]
    return np.round(np.interp(offsets, knots, covered) - np.interp(onsets, knots, covered), DECIMALS)


def class_deltas(
    scores: np.ndarray,
    edges: np.ndarray,
    events: np.ndarray,
    others: Mapping[str, np.ndarray],
    dtc_threshold: float,
    gtc_threshold: float,
    cttc_threshold: float | None = None,
) -> Deltas:
    """How true positives, false positives and cross-triggers change as the threshold falls past each score."""
    starts, stops, appears, grows = _detections(scores)
    onsets, offsets = edges[starts], edges[stops]
    levels = np.unique(appears)
    born, dies = np.searchsorted(levels, appears), np.where(np.isfinite(grows), np.searchsorted(levels, grows), -1)

    def counted(chosen: np.ndarray) -> np.ndarray:
        ended = dies[chosen]
        return np.bincount(born[chosen], minlength=len(levels)) - np.bincount(ended[ended >= 0], minlength=len(levels))

    def reaches(share: float, reference: np.ndarray) -> np.ndarray:
        return _overlap(onsets, offsets, reference) >= np.round(share * (offsets - onsets), DECIMALS)

    relevant = reaches(dtc_threshold, events)
    hits = np.zeros(len(levels))
    good_on, good_off, good_born, good_dies = onsets[relevant], offsets[relevant], born[relevant], dies[relevant]
    for onset, offset in events:
        near = np.flatnonzero((good_on < offset) & (good_off > onset))
        shared = np.minimum(good_off[near], offset) - np.maximum(good_on[near], onset)
        steps, inverse = np.unique(np.concatenate([good_born[near], good_dies[near]]), return_inverse=True)
        covered = np.cumsum(np.bincount(inverse, np.concatenate([shared, -shared]))[::-1])
        found = np.round(covered, DECIMALS) >= np.round(gtc_threshold * (offset - onset), DECIMALS)
        change = np.diff(found.astype(int), prepend=0)[::-1]
        hits[steps[steps >= 0]] += change[steps >= 0]
    counts = {"tps": hits, "fps": counted(~relevant)}
    if cttc_threshold is None:
        counts["cts"] = np.zeros(len(levels))
    else:
        counts |= {
            f"cts\\{name}": counted(~relevant & reaches(cttc_threshold, times)) for name, times in others.items()
        }
    changed = np.any(list(counts.values()), axis=0)
    return levels[changed], {name: values[changed].astype(float) for name, values in counts.items()}
