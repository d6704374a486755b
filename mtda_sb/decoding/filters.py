"""Decoders along the first axis. Each takes scores in chunks of any size, and returns the frames that are final."""

from typing import Protocol

import numpy as np
from bottleneck import move_median


class Filter(Protocol):
    lookahead: int  # frames that must follow a moment before an event that ends there is known

    def push(self, scores: np.ndarray, last: bool = False) -> np.ndarray: ...


class Identity:
    lookahead = 0

    def push(self, scores: np.ndarray, last: bool = False) -> np.ndarray:
        return scores


def odd_frames(seconds: float, frame_seconds: float) -> int:
    """The odd number of frames that is nearest to a length.

    >>> odd_frames(0.45, 0.064), odd_frames(0.01, 0.064)
    (7, 1)
    """
    return 2 * int(seconds / frame_seconds / 2 + 1e-9) + 1


class Median:
    """A median filter. The first and the last score stand in for what lies outside the recording."""

    def __init__(self, frame_seconds: float, seconds: float) -> None:
        self.lookahead = odd_frames(seconds, frame_seconds) // 2
        self._buffer = np.zeros(0, np.float32)
        self._started = False

    def push(self, scores: np.ndarray, last: bool = False) -> np.ndarray:
        half = self.lookahead
        if not self._started:
            self._buffer, self._started = np.repeat(scores[:1], half, 0), bool(len(scores))
        buffer = np.concatenate([self._buffer, scores])
        if last:
            buffer = np.concatenate([buffer, np.repeat(buffer[-1:], half, 0)])
        ready = max(len(buffer) - 2 * half, 0)
        self._buffer = buffer[ready:]
        return move_median(buffer, 2 * half + 1, axis=0)[2 * half :] if ready else buffer[:0]
