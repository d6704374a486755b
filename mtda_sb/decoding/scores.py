"""Scores over time, for one recording."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class FrameScores:
    """`values[i, c]` is the score of class c from `edges[i]` to `edges[i + 1]` seconds."""

    values: np.ndarray
    edges: np.ndarray

    @classmethod
    def regular(cls, values: np.ndarray, frame_seconds: float, duration: float) -> "FrameScores":
        """Frames of one length from time zero. The last one ends with the recording."""
        edges = np.round(np.arange(len(values) + 1) * frame_seconds, 6)
        edges[-1] = max(round(duration, 6), edges[-2] + 1e-6)
        return cls(values, edges)

    @property
    def duration(self) -> float:
        return float(self.edges[-1])

    def shifted(self, seconds: float) -> "FrameScores":
        return FrameScores(self.values, np.round(self.edges + seconds, 6))

    def between(self, edges: np.ndarray) -> np.ndarray:
        """The time-weighted mean score between each two of `edges`, and zero where the scores do not reach."""
        first = int(np.clip(np.searchsorted(self.edges, edges[0]) - 1, 0, len(self.values) - 1))
        stop = int(np.clip(np.searchsorted(self.edges, edges[-1]), first + 1, len(self.values)))
        own = self.edges[first : stop + 1]
        area = np.cumsum(self.values[first:stop] * np.diff(own)[:, None], axis=0, dtype=np.float64)
        at_edges = np.stack([np.interp(edges, own, np.append(0.0, column)) for column in area.T], 1)
        return np.diff(at_edges, axis=0) / np.maximum(np.diff(np.clip(edges, own[0], own[-1])), 1e-9)[:, None]
