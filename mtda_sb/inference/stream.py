"""Live detection: chunks of audio in, events out."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mtda_sb.data.audio.channels import STRETCH_SECONDS, Mixer
from mtda_sb.decoding.decoder import Decoder, EventStream
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.inference.pipeline import Pipeline, Track
from mtda_sb.labels.records import Event
from mtda_sb.utils.errors import UserError

RESAMPLER_DELAY = 0.25  # seconds, an upper bound for rates of 8 kHz and more
START_INTERVAL = 1 / 16  # of a window: so often, the latest audio is searched for events that have begun


def as_array(values: Any) -> np.ndarray:
    """Also from a tensor, on any device and of any type."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    return np.asarray(values)


class LiveDetector:
    """Returns each event once, as soon as it is final. Together they are the events of the whole recording.

    `latency` is the most seconds of audio that must follow an event's end before it is returned. It grows by
    half a second once a chunk has several channels to mix.

    With `report_starts`, it also returns an event with an infinite offset as soon as one is heard to begin. That
    rests on less context, so now and then no final event follows it, or a final one comes unannounced.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        decoder: Decoder,
        sample_rate: int,
        classes: set[str],
        channel: int | None = None,
        report_starts: bool = False,
    ) -> None:
        self._pipeline, self._classes = pipeline, classes
        self._track, self._events = Track(pipeline.clock, sample_rate), EventStream(decoder)
        self._mixer, self._finished = Mixer(sample_rate, channel, "The chunk"), False
        self._decoder, self._announced = decoder, dict.fromkeys(decoder.classes, -1.0)  # up to when, by class
        self._next_search = 0.0 if report_starts else math.inf
        self.latency = (pipeline.clock.frames + 1) * decoder.frame_seconds + decoder.lookahead_seconds
        self.latency += RESAMPLER_DELAY * (sample_rate != pipeline.clock.sample_rate)
        self._latency_when_mixing = self.latency + (STRETCH_SECONDS if channel is None else 0)

    def push(self, chunk: ArrayLike) -> list[Event]:
        """chunk: [samples] or [samples, channels], of any length."""
        samples = as_array(chunk)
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
        for event in events:
            self._announced[event.label] = max(self._announced[event.label], event.offset)
        if not last and self._track.duration >= self._next_search:
            events += self._starts()
        return [event for event in events if event.label in self._classes]

    def _starts(self) -> list[Event]:
        """From the latest window alone. Its scores do not enter the final events."""
        window, seconds = self._track.windower.latest(), self._decoder.frame_seconds
        if not window.frames:
            return []
        self._next_search = self._track.duration + START_INTERVAL * self._pipeline.clock.frames * seconds
        (scores,) = self._pipeline.score_windows([window])
        heard = FrameScores.regular(scores[: window.frames], seconds, window.frames * seconds)
        starts = []
        for event in self._decoder.events(heard.shifted(window.start * seconds)):
            if event.onset > self._announced[event.label]:
                starts.append(event._replace(offset=math.inf))
            self._announced[event.label] = max(self._announced[event.label], event.offset)
        return starts
