"""From frame scores to events: each class has a filter and a threshold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtda_sb.decoding.boxes import Boxes
from mtda_sb.decoding.filters import Filter, Identity, Median
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.labels.records import Event

Setting = Mapping[str, Any]  # such as {"kind": "median", "seconds": 0.448}
KINDS: dict[str, Callable[..., Filter]] = {"none": lambda frame_seconds: Identity(), "median": Median, "boxes": Boxes}
LONGEST_FILTER = 600  # seconds


@dataclass(frozen=True)
class Decoder:
    classes: Sequence[str]
    frame_seconds: float
    settings: Sequence[Setting]
    thresholds: Sequence[float]

    def __post_init__(self) -> None:
        if not len(self.classes) == len(self.settings) == len(self.thresholds):
            raise ValueError("a decoder needs one setting and one threshold per class")
        if not all(0 <= threshold <= 1 for threshold in self.thresholds):
            raise ValueError("a threshold must lie between 0 and 1")
        for setting in self.settings:
            if not all(0 <= setting.get(key, 0) <= LONGEST_FILTER for key in ("seconds", "patience")):
                raise ValueError(f"a decoder's times must lie between 0 and {LONGEST_FILTER} s")

    def filters(self) -> list[Filter]:
        return [
            KINDS[setting["kind"]](self.frame_seconds, **{k: v for k, v in setting.items() if k != "kind"})
            for setting in self.settings
        ]

    @property
    def lookahead_seconds(self) -> float:
        return max(each.lookahead for each in self.filters()) * self.frame_seconds

    def decode(self, scores: FrameScores) -> FrameScores:
        columns = [each.push(column, last=True) for each, column in zip(self.filters(), scores.values.T, strict=True)]
        return FrameScores(np.stack(columns, 1), scores.edges)

    def events(self, scores: FrameScores) -> list[Event]:
        """The events in a whole recording's raw scores."""
        start = float(scores.edges[0])
        events = EventStream(self).push(scores.values, scores.duration - start)
        return sorted(e._replace(onset=round(start + e.onset, 6), offset=round(start + e.offset, 6)) for e in events)


class EventStream:
    """Takes raw scores in chunks, and returns each event once. Its confidence is its highest decoded score."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._filters = decoder, decoder.filters()
        self._seen = [0] * len(self._filters)
        self._open: list[tuple[int, float] | None] = [None] * len(self._filters)  # (first frame, peak)

    def push(self, scores: np.ndarray, duration: float | None = None) -> list[Event]:
        """scores: [frames, classes]. The recording's `duration` marks its last chunk."""
        events = []
        seconds = self._decoder.frame_seconds
        for index, label in enumerate(self._decoder.classes):
            decoded = self._filters[index].push(scores[:, index], last=duration is not None)
            for first, stop, peak in self._runs(index, decoded, last=duration is not None):
                onset, offset = round(first * seconds, 6), round(min(stop * seconds, duration or np.inf), 6)
                if offset > onset:
                    events.append(Event(onset, offset, label, peak))
        return sorted(events, key=lambda event: (event.offset, event.onset))

    def _runs(self, index: int, decoded: np.ndarray, last: bool) -> list[tuple[int, int, float]]:
        held, seen = self._open[index], self._seen[index]
        active = decoded.astype(np.float64) > self._decoder.thresholds[index]
        changes = np.flatnonzero(np.diff(np.concatenate([[False], active, [False]]))).reshape(-1, 2).tolist()
        runs = [(seen + start, seen + stop, float(decoded[start:stop].max())) for start, stop in changes]
        if held is not None and runs and runs[0][0] == seen:
            runs[0] = held[0], runs[0][1], max(held[1], runs[0][2])
        elif held is not None:
            runs.insert(0, (held[0], seen, held[1]))
        self._seen[index], self._open[index] = seen + len(decoded), None
        if runs and runs[-1][1] == self._seen[index] and not last:
            first, _, peak = runs.pop()
            self._open[index] = first, peak
        return runs
