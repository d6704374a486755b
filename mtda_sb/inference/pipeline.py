"""The one path from audio to frame scores. Validation, the test, `detect` and streaming all take it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from mtda_sb.data.audio.reading import AudioFile, Excerpt, Resampler, open_audio
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.decoding.stitching import Stitcher, Window, Windower
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.read_ahead import map_ahead, read_ahead

logger = logging.getLogger(__name__)


class Timebase(NamedTuple):
    """How a model cuts time."""

    sample_rate: int
    frames: int  # of a window
    frame_samples: int
    window_step: float = 0.5  # the share of a window between the starts of two
    lowest_sample_rate: int = 0  # of a recording that can hold its events

    @classmethod
    def of(cls, model: object) -> "Timebase":
        return cls(**{name: getattr(model, name) for name in cls._fields if hasattr(model, name)})

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / self.sample_rate


class Samples(NamedTuple):
    """Mono audio that is already in memory."""

    values: np.ndarray
    sample_rate: int


Audio = Path | AudioFile | Excerpt | Samples


class Piece(NamedTuple):
    """The next final frames of a recording. Its last piece has the `duration`, or an `error`."""

    name: str
    frames: np.ndarray
    duration: float | None = None
    error: UserError | None = None


class Track:
    """The state of one recording on its way through the pipeline."""

    def __init__(self, clock: Timebase, sample_rate: int, name: str = "The audio") -> None:
        if sample_rate < (lowest := clock.lowest_sample_rate):
            raise UserError(
                f"{name} has a sample rate of {sample_rate} Hz, and this model's events begin at {lowest // 2} Hz. "
                f"It needs recordings made at over {lowest} Hz."
            )
        self._resampler = Resampler(sample_rate, clock.sample_rate)
        self.windower = Windower(clock.frames, clock.frame_samples, clock.window_step)
        self.stitcher = Stitcher(clock.frames, self.windower.hop)
        self._sample_rate, self._samples, self.windows = sample_rate, 0, 0

    @property
    def duration(self) -> float:
        return self._samples / self._sample_rate

    def cut(self, samples: np.ndarray, last: bool = False) -> list[Window]:
        self._samples += len(samples)
        windows = self.windower.push(self._resampler.push(samples, last), last)
        self.windows += len(windows)
        return windows


class Entry(NamedTuple):
    """A window of a recording. Without one, it is the recording's end, or if `track` is an error its failure."""

    name: str
    track: Track | UserError
    window: Window | None = None


class WindowBatch(NamedTuple):
    """Consecutive windows, which may be of several recordings."""

    entries: list[Entry]

    @property
    def named_windows(self) -> list[tuple[str, Window]]:
        return [(entry.name, entry.window) for entry in self.entries if entry.window is not None]

    def raise_errors(self) -> None:
        if errors := [entry.track for entry in self.entries if isinstance(entry.track, UserError)]:
            raise errors[0]

    def stitch(self, scores: Iterable[np.ndarray]) -> Iterator[Piece]:
        """`scores` has [frames, columns] for each window. Batches must be stitched in their order."""
        scores = iter(scores)
        for name, track, window in self.entries:
            if isinstance(track, UserError):
                yield Piece(name, np.zeros(0), error=track)
            elif window is None:
                yield Piece(name, track.stitcher.finish(), track.duration)
            else:
                yield Piece(name, track.stitcher.push(window, next(scores)))


class Joiner:
    """Joins each recording's pieces. The first unreadable recording raises."""

    def __init__(self, frame_seconds: float) -> None:
        self._frame_seconds = frame_seconds
        self._frames: list[np.ndarray] = []

    def push(self, pieces: Iterable[Piece]) -> Iterator[tuple[str, FrameScores]]:
        for piece in pieces:
            if piece.error is not None:
                raise piece.error
            self._frames.append(piece.frames)
            if piece.duration is not None:
                frames, self._frames = np.concatenate(self._frames), []
                yield piece.name, FrameScores.regular(frames, self._frame_seconds, piece.duration)


@dataclass(frozen=True)
class Pipeline:
    """Runs `network`, from [batch, samples] to [batch, frames, columns], over recordings of any length."""

    network: Callable[[np.ndarray], np.ndarray]
    clock: Timebase
    batch_size: int
    readers: int = 1  # threads that decode and resample
    workers: int = 1  # batches that are scored at once, for a network that uses one core
    warn: bool = False  # of files whose header is wrong

    def __post_init__(self) -> None:
        if not 0.01 <= self.clock.window_step <= 1 or self.batch_size < 1:
            raise UserError("window_step must lie between 0.01 and 1, and batch_size must be at least 1.")

    def replaced(self, window_step: float | None = None, **fields: Any) -> "Pipeline":
        """None leaves a value as it is."""
        clock = self.clock if window_step is None else self.clock._replace(window_step=window_step)
        return replace(self, clock=clock, **{name: value for name, value in fields.items() if value is not None})

    @property
    def frame_seconds(self) -> float:
        return self.clock.frame_seconds

    def score_windows(self, windows: Sequence[Window]) -> Iterator[np.ndarray]:
        for first in range(0, len(windows), self.batch_size):
            yield from self.network(np.stack([window.samples for window in windows[first : first + self.batch_size]]))

    def batches(self, recordings: Mapping[str, Audio]) -> Iterator[WindowBatch]:
        """Threads decode and resample the next recordings while the caller scores a batch."""
        streams = (self._entries(name, audio) for name, audio in recordings.items())
        entries: list[Entry] = []
        windows = 0
        for entry in read_ahead(streams, self.readers, self.batch_size + 1):
            if entry.window is not None and windows == self.batch_size:
                yield WindowBatch(entries)
                entries, windows = [], 0
            entries.append(entry)
            windows += entry.window is not None
        if entries:
            yield WindowBatch(entries)

    def _entries(self, name: str, audio: Audio) -> Iterator[Entry]:
        try:
            with self._opened(audio) as (sample_rate, blocks):
                track = Track(self.clock, sample_rate, name)
                yield from (Entry(name, track, window) for block in blocks for window in track.cut(block))
            yield from (Entry(name, track, window) for window in track.cut(np.zeros(0, np.float32), last=True))
            yield Entry(name, track if track.windows else UserError(f"{name} holds no audio to score."))
        except UserError as error:
            yield Entry(name, error)

    @contextmanager
    def _opened(self, audio: Audio) -> Iterator[tuple[int, Iterable[np.ndarray]]]:
        if isinstance(audio, Samples):
            yield audio.sample_rate, [audio.values]
        elif isinstance(audio, Excerpt):
            yield audio.layout.sample_rate, audio.blocks()
        else:
            with open_audio(audio) as reader:
                yield reader.sample_rate, reader.blocks()
            if reader.warning and self.warn:
                logger.warning("%s", reader.warning)

    def pieces(self, recordings: Mapping[str, Audio]) -> Iterator[Piece]:
        """Scores in order, as they become final."""

        def scored(batch: WindowBatch) -> Iterator[Piece]:
            return batch.stitch(list(self.score_windows([window for _, window in batch.named_windows])))

        for pieces in map_ahead(scored, self.batches(recordings), self.workers):
            yield from pieces

    def scored(self, recordings: Mapping[str, Audio], progress: bool = False) -> Iterator[tuple[str, FrameScores]]:
        """Each whole recording's scores, in seconds of its file."""
        pieces = self.pieces(recordings)
        if progress:
            pieces = with_progress(pieces, len(recordings), self.frame_seconds)
        for name, scores in Joiner(self.frame_seconds).push(pieces):
            audio = recordings[name]
            yield name, scores.shifted(audio.start) if isinstance(audio, Excerpt) else scores

    def score(self, recordings: Mapping[str, Audio]) -> dict[str, FrameScores]:
        return dict(self.scored(recordings))


def with_progress(pieces: Iterable[Piece], files: int, frame_seconds: float) -> Iterator[Piece]:
    seconds = 0.0
    with tqdm(total=files, unit="file", delay=1, leave=False, disable=None, miniters=0) as progress:
        for piece in pieces:
            seconds += len(piece.frames) * frame_seconds
            progress.set_postfix_str(f"{seconds / 60:.1f} min of audio", refresh=False)
            progress.update(piece.duration is not None or piece.error is not None)
            yield piece
