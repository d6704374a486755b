"""From frame scores to events: each class has a filter and a threshold."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mtda_sb.decoding.boxes import Boxes
from mtda_sb.decoding.filters import Filter, Identity, Median
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.labels.records import Event

Setting = Mapping[str, Any]  # such as {"kind": "median", "seconds": 0.448}
KINDS: dict[str, Callable[..., Filter]] = {"none": lambda frame_seconds: Identity(), "median": Median, "boxes": Boxes}
Run = tuple[int, int, float]  # its first frame, the frame after its last, and its peak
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

    @cached_property
    def _groups(self) -> list[list[int]]:
        """The columns that one filter can take together. Boxes take one each."""
        groups = defaultdict(list)
        for column, setting in enumerate(self.settings):
            groups[column if setting["kind"] == "boxes" else repr(setting)].append(column)
        return list(groups.values())

    def filters(self) -> list[tuple[list[int], Filter]]:
        """Fresh ones, each with its columns."""
        settings = (dict(self.settings[columns[0]]) for columns in self._groups)
        return list(
            zip(self._groups, (KINDS[own.pop("kind")](self.frame_seconds, **own) for own in settings), strict=True)
        )

    @property
    def lookahead_seconds(self) -> float:
        return max(each.lookahead for _, each in self.filters()) * self.frame_seconds

    def decode(self, scores: FrameScores) -> FrameScores:
        decoded = np.empty_like(scores.values)
        for columns, each in self.filters():
            decoded[:, columns] = each.push(scores.values[:, columns], last=True)
        return FrameScores(decoded, scores.edges)

    def events(self, scores: FrameScores) -> list[Event]:
        """The events in a whole recording's raw scores."""
        start = float(scores.edges[0])
        events = EventStream(self).push(scores.values, scores.duration - start)
        return sorted(e._replace(onset=round(start + e.onset, 6), offset=round(start + e.offset, 6)) for e in events)


class EventStream:
    """Takes raw scores in chunks, and returns each event once. Its confidence is its highest decoded score."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._filters = decoder, decoder.filters()
        self._thresholds = np.array(decoder.thresholds, np.float64)
        self._seen = [0] * len(self._filters)
        self._open: dict[int, tuple[int, float]] = {}  # by column: the first frame and the peak

    def push(self, scores: np.ndarray, duration: float | None = None) -> list[Event]:
        """scores: [frames, classes]. The recording's `duration` marks its last chunk."""
        events, seconds, last = [], self._decoder.frame_seconds, duration is not None
        for number, (columns, own) in enumerate(self._filters):
            decoded, seen = own.push(scores[:, columns], last), self._seen[number]
            active = decoded > self._thresholds[columns]
            self._seen[number] += len(decoded)
            sounding = np.any(active, 0).ravel().tolist()
            for position, column in enumerate(columns):
                if not sounding[position] and column not in self._open:
                    continue
                for first, stop, peak in self._runs(column, decoded[:, position], active[:, position], seen, last):
                    onset, offset = round(first * seconds, 6), round(min(stop * seconds, duration or np.inf), 6)
                    if offset > onset:
                        events.append(Event(onset, offset, self._decoder.classes[column], peak))
        return sorted(events, key=lambda event: (event.offset, event.onset))

    def _runs(self, column: int, decoded: np.ndarray, active: np.ndarray, seen: int, last: bool) -> list[Run]:
        held = self._open.pop(column, None)
        changes = np.flatnonzero(np.diff(np.concatenate([[False], active, [False]]))).reshape(-1, 2).tolist()
        runs = [(seen + start, seen + stop, float(decoded[start:stop].max())) for start, stop in changes]
        if held is not None and runs and runs[0][0] == seen:
            runs[0] = held[0], runs[0][1], max(held[1], runs[0][2])
        elif held is not None:
            runs.insert(0, (held[0], seen, held[1]))
        if runs and runs[-1][1] == seen + len(decoded) and not last:
            first, _, peak = runs.pop()
            self._open[column] = first, peak
        return runs
