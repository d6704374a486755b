"""Sound event bounding boxes from change points (Ebbers et al., 2024), computed as the scores arrive."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FLOOR = 1e-3


@dataclass(slots=True)
class Stretch:
    """Running statistics of consecutive frames."""

    frames: int = 0
    total: float = 0.0
    low: float = np.inf
    high: float = 0.0

    def add(self, score: float) -> None:
        self.frames += 1
        self.total += score
        if score < self.low:
            self.low = score
        if score > self.high:
            self.high = score

    def extend(self, other: "Stretch") -> None:
        self.frames += other.frames
        self.total += other.total
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)


class Boxes:
    """Gives every frame of a box the box's mean score, and zero to the frames between boxes.

    The change at a moment is the mean score over the next `seconds / 2` minus that over the previous. Its
    maxima are onsets, its minima offsets. A gap is bridged when the peaks on both sides exceed its lowest
    score by less than `absolute`, or by a factor below `relative`. That is decided at most `patience`
    seconds after the gap opens, which bounds the look-ahead.

    In time order, the frames not yet returned are: `_box` (ended, but may still grow), `_gap`, `_event`.
    While the change rises, `_event` holds the frames since its highest point so far.
    """

    def __init__(
        self,
        frame_seconds: float,
        seconds: float,
        absolute: float | None = None,
        relative: float | None = None,
        patience: float = 10.0,
    ) -> None:
        if (absolute is None) == (relative is None):
            raise ValueError("boxes take either `absolute` or `relative`")
        self._half = max(1, round(seconds / frame_seconds / 2))
        self._factor, self._margin = relative or 1.0, absolute or 0.0
        self._patience = max(1, round(patience / frame_seconds))
        self.lookahead = self._half + self._patience + 1
        self._buffer = np.zeros(self._half)
        self._change = -np.inf
        self._in_event = False
        self._box, self._gap, self._event = Stretch(), Stretch(), Stretch()
        self._bridged = False
        self._previous_peak = 0.0
        self._held: float | None = None  # the score of the frame that began at the last moment
        self._runs: list[tuple[float, int]] = []

    def push(self, scores: np.ndarray, last: bool = False) -> np.ndarray:
        """One class's scores, as [frames] or [frames, 1]."""
        half = self._half
        buffer = np.concatenate([self._buffer, scores.ravel(), np.zeros(half if last else 0)])
        moments = max(len(buffer) - 2 * half + 1, 0)
        self._buffer = buffer[moments:]
        if moments:
            sums = sliding_window_view(buffer, half).sum(1)
            for change, score in zip((sums[half:] - sums[:-half]).tolist(), buffer[half:].tolist(), strict=False):
                self._step(change, score)
        if last:
            if self._in_event:
                self._end_event()
            self._gap.extend(self._event)
            self._close_box()
        runs, self._runs = self._runs, []
        decoded = np.repeat(np.array([v for v, _ in runs], np.float32), np.array([n for _, n in runs], int))
        return decoded.reshape(-1, *scores.shape[1:])

    def _step(self, change: float, score: float) -> None:
        """Reach the next frame boundary. Only now is it known on which side the frame before it lies."""
        if self._held is not None:
            rises = change > self._change
            if rises and self._in_event:
                self._end_event()
            self._event.add(self._held)
            if rises:
                self._gap.extend(self._event)
                self._event = Stretch()
            elif change < self._change:
                self._in_event = True
            if not self._bridged and self._gap.frames:
                self._decide()
        self._change, self._held = change, score

    def _is_shallow(self, peak: float) -> bool:
        return peak + FLOOR < (self._gap.low + FLOOR) * self._factor + self._margin

    def _decide(self) -> None:
        """Peaks only grow and a gap only deepens, so a gap that is too deep now stays so."""
        waiting = self._box.frames and self._is_shallow(self._previous_peak)
        if not waiting or (self._in_event and not self._is_shallow(self._event.high)):
            self._close_box()
        elif self._gap.frames + self._event.frames >= self._patience:
            self._bridged = self._in_event
            if not self._bridged:
                self._close_box()

    def _end_event(self) -> None:
        self._box.extend(self._gap)  # a gap that is still held here is bridged
        self._box.extend(self._event)
        self._previous_peak = self._event.high
        self._gap, self._event = Stretch(), Stretch()
        self._in_event = self._bridged = False

    def _close_box(self) -> None:
        if self._box.frames:
            self._runs.append((self._box.total / self._box.frames, self._box.frames))
        self._runs.append((0.0, self._gap.frames))
        self._box, self._gap = Stretch(), Stretch()
