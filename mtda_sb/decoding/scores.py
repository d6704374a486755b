"""Scores over time, for one recording."""

import math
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

    def per_segment(self, seconds: float, duration: float) -> "FrameScores":
        """The time-weighted mean score in each segment. Segments that the scores do not reach get zero."""
        edges = np.arange(math.ceil(round(duration / seconds, 6)) + 1) * float(seconds)
        area = np.cumsum(self.values * np.diff(self.edges)[:, None], axis=0, dtype=np.float64)
        at_edges = np.stack([np.interp(edges, self.edges, np.append(0.0, column)) for column in area.T], 1)
        covered = np.diff(np.clip(edges, self.edges[0], self.edges[-1]))
        return FrameScores(np.round(np.diff(at_edges, axis=0) / np.maximum(covered, 1e-9)[:, None], 9), edges)
