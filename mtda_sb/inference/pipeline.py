"""The one path from audio to frame scores. Validation, the test, `detect` and streaming all take it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mtda_sb.data.audio.reading import AudioFile, Excerpt, Resampler, open_audio
from mtda_sb.data.windows import Clock
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.decoding.stitching import Stitcher, Window, Windower
from mtda_sb.utils.errors import UserError

BATCH_SECONDS = {"cpu": 40, "other": 320}
logger = logging.getLogger(__name__)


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

    def __init__(self, clock: Clock, sample_rate: int) -> None:
        self._resampler = Resampler(sample_rate, clock.sample_rate)
        self._windower = Windower(clock.frames, clock.frame_samples)
        self.stitcher = Stitcher(clock.frames, self._windower.hop)
        self._sample_rate, self._samples, self.windows = sample_rate, 0, 0

    @property
    def duration(self) -> float:
        return self._samples / self._sample_rate

    def cut(self, samples: np.ndarray, last: bool = False) -> list[Window]:
        self._samples += len(samples)
        windows = self._windower.push(self._resampler.push(samples, last), last)
        self.windows += len(windows)
        return windows


class Pipeline:
    """Runs `network`, from [batch, samples] to [batch, frames, columns], over recordings of any length."""

    def __init__(self, network: Callable[[Tensor], Tensor], clock: Clock, device: str, warn: bool = False) -> None:
        """With `warn`, files with a wrong header are named. A corpus's checks have done that already."""
        self._warn = warn
        self.network, self.clock, self.device = network, clock, device
        self.frame_seconds = clock.frame_samples / clock.sample_rate
        seconds = BATCH_SECONDS.get(device, BATCH_SECONDS["other"])
        self.batch_size = max(1, round(seconds / (clock.frames * self.frame_seconds)))

    @torch.no_grad()
    def score_windows(self, windows: Sequence[Window]) -> Iterator[np.ndarray]:
        for first in range(0, len(windows), self.batch_size):
            wav = torch.from_numpy(np.stack([window.samples for window in windows[first : first + self.batch_size]]))
            yield from self.network(wav.to(self.device)).float().cpu().numpy()

    def pieces(self, recordings: Mapping[str, Audio]) -> Iterator[Piece]:
        """Scores in order, as they become final. A batch may hold windows of several recordings."""
        queue: list[tuple[str, Track | UserError, Window | None]] = []
        waiting = 0
        for name, audio in recordings.items():
            try:
                for track, window in self._windows(name, audio):
                    queue.append((name, track, window))
                    if (waiting := waiting + (window is not None)) == self.batch_size:
                        yield from self._drain(queue)
                        queue, waiting = [], 0
            except UserError as error:
                queue.append((name, error, None))
        yield from self._drain(queue)

    def _windows(self, name: str, audio: Audio) -> Iterator[tuple[Track, Window | None]]:
        """Each window, and then None for the end."""
        if isinstance(audio, Samples):
            track = Track(self.clock, audio.sample_rate)
            yield from ((track, window) for window in track.cut(audio.values))
        elif isinstance(audio, Excerpt):  # its times count from its own start
            track = Track(self.clock, audio.layout.sample_rate)
            yield from ((track, window) for block in audio.blocks() for window in track.cut(block))
        else:
            with open_audio(audio) as reader:
                track = Track(self.clock, reader.sample_rate)
                yield from ((track, window) for block in reader.blocks() for window in track.cut(block))
            if reader.warning and self._warn:
                logger.warning("%s", reader.warning)
        yield from ((track, window) for window in track.cut(np.zeros(0, np.float32), last=True))
        if not track.windows:
            raise UserError(f"{name} holds no audio to score.")
        yield track, None

    def _drain(self, queue: Sequence[tuple[str, Track | UserError, Window | None]]) -> Iterator[Piece]:
        scores = iter(list(self.score_windows([window for _, _, window in queue if window is not None])))
        for name, track, window in queue:
            if isinstance(track, UserError):
                yield Piece(name, np.zeros(0), error=track)
            elif window is None:
                yield Piece(name, track.stitcher.finish(), track.duration)
            else:
                yield Piece(name, track.stitcher.push(window, next(scores)))

    def whole(self, pieces: Iterable[Piece]) -> Iterator[tuple[str, FrameScores]]:
        """Join each recording's pieces. The first unreadable recording raises."""
        frames = []
        for piece in pieces:
            if piece.error is not None:
                raise piece.error
            frames.append(piece.frames)
            if piece.duration is not None:
                yield piece.name, FrameScores.regular(np.concatenate(frames), self.frame_seconds, piece.duration)
                frames = []

    def score(self, recordings: Mapping[str, Audio]) -> dict[str, FrameScores]:
        return dict(self.whole(self.pieces(recordings)))


def with_progress(pieces: Iterable[Piece], files: int, frame_seconds: float) -> Iterator[Piece]:
    seconds = 0.0
    with tqdm(total=files, unit="file", delay=1, leave=False, disable=None, miniters=0) as progress:
        for piece in pieces:
            seconds += len(piece.frames) * frame_seconds
            progress.set_postfix_str(f"{seconds / 60:.1f} min of audio", refresh=False)
            progress.update(piece.duration is not None or piece.error is not None)
            yield piece
