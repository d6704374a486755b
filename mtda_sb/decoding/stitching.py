"""Cuts a stream of samples into overlapping windows, and joins the windows' scores again."""

from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    start: int  # in frames from the start of the recording
    samples: np.ndarray  # padded with zeros to the full length
    frames: int  # how many of its frames hold audio


class Windower:
    """Windows start every `step` of their length. The last is moved back to end with the recording, so a
    recording is padded only when it is shorter than one window."""

    def __init__(self, frames: int, frame_samples: int, step: float = 0.5) -> None:
        self.frames, self.frame_samples, self.hop = frames, frame_samples, max(int(frames * step), 1)
        self._buffer = np.zeros(0, np.float32)
        self._buffer_start = 0  # in frames
        self._next = 0

    def _cut(self, start: int) -> Window:
        length = self.frames * self.frame_samples
        samples = self._buffer[(start - self._buffer_start) * self.frame_samples :][:length]
        padded = samples if len(samples) == length else np.pad(samples, (0, length - len(samples)))
        return Window(start, padded, -(-len(samples) // self.frame_samples))

    def latest(self) -> Window:
        """The window that ends with the last whole frame so far."""
        return self._cut(max(self._buffer_start + len(self._buffer) // self.frame_samples - self.frames, 0))

    def push(self, samples: np.ndarray, last: bool = False) -> list[Window]:
        self._buffer = np.concatenate([self._buffer, samples])
        windows = []
        while self._next + self.frames <= self._buffer_start + len(self._buffer) // self.frame_samples:
            windows.append(self._cut(self._next))
            self._buffer = self._buffer[(self._next - self._buffer_start) * self.frame_samples :]
            self._buffer_start = self._next
            self._next += self.hop
        covered = self._buffer_start + self.frames if self._next else 0
        total = self._buffer_start - (-len(self._buffer) // self.frame_samples)
        if last and total > covered:
            windows.append(self._cut(max(total - self.frames, 0)))
        return windows


class Stitcher:
    """Averages overlapping windows, trusting each most at its centre. A frame is final once the next
    regular window would start after it."""

    def __init__(self, frames: int, hop: int) -> None:
        self._taper = np.minimum(np.arange(1, frames + 1), np.arange(frames, 0, -1))[:, None].astype(np.float64)
        self._hop = hop
        self._final = 0
        self._sums: np.ndarray | None = None  # [pending frames, columns + 1]; the last column is the weight

    def push(self, window: Window, scores: np.ndarray) -> np.ndarray:
        """Add one window's [frames, columns]. Returns the frames that have become final."""
        weighted = (np.column_stack([scores, np.ones(len(scores))]) * self._taper)[: window.frames]
        sums = weighted[self._final - window.start :]
        if self._sums is not None:
            sums[: len(self._sums)] += self._sums
        self._sums = sums
        return self._release(max(0, min(window.start + self._hop - self._final, len(sums))))

    def finish(self) -> np.ndarray:
        assert self._sums is not None, "no window was pushed"
        return self._release(len(self._sums))

    def _release(self, count: int) -> np.ndarray:
        assert self._sums is not None
        final, self._sums = self._sums[:count], self._sums[count:]
        self._final += count
        return (final[:, :-1] / final[:, -1:]).astype(np.float32)
