"""Live detection: chunks of audio in, finished events out."""

import numpy as np
from numpy.typing import ArrayLike

from mtda_sb.data.audio.channels import STRETCH_SECONDS, Mixer
from mtda_sb.decoding.decoder import Decoder, EventStream
from mtda_sb.inference.pipeline import Pipeline, Track
from mtda_sb.labels.records import Event
from mtda_sb.utils.errors import UserError

RESAMPLER_DELAY = 0.25  # seconds, an upper bound for rates of 8 kHz and more


class LiveDetector:
    """Returns each event once, as soon as it is final. Together they are the events of the whole recording.

    `latency` is the most seconds of audio that must follow an event's end before it is returned. It grows by
    half a second once a chunk has several channels to mix.
    """

    def __init__(
        self, pipeline: Pipeline, decoder: Decoder, sample_rate: int, classes: set[str], channel: int | None = None
    ) -> None:
        self._pipeline, self._classes = pipeline, classes
        self._track, self._events = Track(pipeline.clock, sample_rate), EventStream(decoder)
        self._mixer, self._finished = Mixer(sample_rate, channel, "The chunk"), False
        self.latency = (pipeline.clock.frames + 1) * decoder.frame_seconds + decoder.lookahead_seconds
        self.latency += RESAMPLER_DELAY * (sample_rate != pipeline.clock.sample_rate)
        self._latency_when_mixing = self.latency + (STRETCH_SECONDS if channel is None else 0)

    def push(self, chunk: ArrayLike) -> list[Event]:
        """chunk: [samples] or [samples, channels], of any length."""
        samples = np.asarray(chunk.detach().cpu() if hasattr(chunk, "detach") else chunk)  # a tensor, on any device
        if samples.ndim == 2 and samples.shape[1] > 1:
            self.latency = self._latency_when_mixing
        return self._advance(samples, last=False)

    def finish(self) -> list[Event]:
        """End the stream, and return the events that were still open."""
        return self._advance(np.zeros(0, np.float32), last=True)

    def _advance(self, samples: np.ndarray, last: bool) -> list[Event]:
        if self._finished:
            raise UserError("This stream has finished. Start another with detector.stream().")
        self._finished = last
        windows, events = self._track.cut(self._mixer.push(samples, last), last), []
        for window, scores in zip(windows, self._pipeline.score_windows(windows), strict=True):
            events += self._events.push(self._track.stitcher.push(window, scores))
        if last and self._track.windows:
            events += self._events.push(self._track.stitcher.finish(), self._track.duration)
        return [event for event in events if event.label in self._classes]
