"""What every detector does, whatever runs its network. It imports neither torch nor SpeechBrain."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mtda_sb.data.audio.channels import Mixer
from mtda_sb.data.audio.reading import AudioFile, check_sample_rate
from mtda_sb.decoding.decoder import Decoder
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.inference.detections import detect_each
from mtda_sb.inference.pipeline import Audio, Pipeline, Samples
from mtda_sb.inference.stream import LiveDetector, as_array
from mtda_sb.labels.records import Event
from mtda_sb.utils.errors import UserError, suggest

if TYPE_CHECKING:
    from pandas import DataFrame

Threshold = float | Mapping[str, float] | None
AudioPath = str | Path | AudioFile


def as_file(path: AudioPath) -> AudioFile:
    return path._replace(path=Path(path.path)) if isinstance(path, AudioFile) else AudioFile(Path(path))


def named_file(path: AudioPath) -> dict[str, AudioFile]:
    return {str(as_file(path).path): as_file(path)}


def _table(*content: Any, **options: Any) -> "DataFrame":
    from pandas import DataFrame  # the commands need no pandas, and start sooner without it

    return DataFrame(*content, **options)


def events_table(events: Iterable[Event]) -> "DataFrame":
    table = _table(list(events), columns=["onset", "offset", "event_label", "confidence"])
    return table.astype({"onset": float, "offset": float, "confidence": float})


class Detector:
    """Audio in, events out. Recordings may have any length, sample rate and number of channels.

    Batches follow SpeechBrain: `wavs` is [batch, samples] or [batch, samples, channels], and `wav_lens` are
    relative lengths. They are at the model's `sample_rate` unless another is given.
    """

    decoder: Decoder
    pipeline: Pipeline

    @property
    def weights_digest(self) -> str:
        """The same for a model and its export."""
        raise NotImplementedError

    @property
    def classes(self) -> list[str]:
        return list(self.decoder.classes)

    @property
    def sample_rate(self) -> int:
        return self.pipeline.clock.sample_rate

    def choose(self, classes: Iterable[str] | None = None, threshold: Threshold = None) -> tuple[set[str], Decoder]:
        """The classes to report, and the decoder with one threshold for all or with those that are named."""
        wanted = {classes} if isinstance(classes, str) else set(self.classes if classes is None else classes)
        given: Mapping[str, float] = {}
        if threshold is not None:
            given = threshold if isinstance(threshold, Mapping) else dict.fromkeys(self.classes, threshold)
        if unknown := sorted((wanted | given.keys()) - set(self.classes)):
            hint = f"{suggest(unknown[0], self.classes)} `mtda-sb classes MODEL` lists all."
            raise UserError(f"The model has no class {unknown[0]!r}. {hint}")
        if not all(0 <= value <= 1 for value in given.values()):
            raise UserError("A threshold must lie between 0 and 1.")
        thresholds = [given.get(name, own) for name, own in zip(self.classes, self.decoder.thresholds, strict=True)]
        return wanted, replace(self.decoder, thresholds=thresholds)

    def _samples(self, wavs: Any, wav_lens: Any, sample_rate: int | None) -> dict[str, Samples]:
        wavs = np.atleast_2d(as_array(wavs))
        shares = [1.0] * len(wavs) if wav_lens is None else as_array(wav_lens).reshape(-1).tolist()
        if len(shares) != len(wavs) or not all(0 < share <= 1 for share in shares):
            raise UserError("wav_lens needs one relative length per row of wavs: above 0, and at most 1.")
        rate = sample_rate or self.sample_rate
        check_sample_rate(rate)
        recordings = {}
        for index, (row, share) in enumerate(zip(wavs, shares, strict=True)):
            name = f"Row {index}"
            mono = Mixer(rate, name=name).push(row[: round(share * len(row))], last=True)
            recordings[name] = Samples(mono, rate)
        return recordings

    def _detect(
        self, recordings: Mapping[str, Audio], classes: Iterable[str] | None, threshold: Threshold
    ) -> list["DataFrame"]:
        wanted, decoder = self.choose(classes, threshold)
        tables = []
        for found in detect_each(self.pipeline.pieces(recordings), decoder, wanted):
            if found.error is not None:
                raise found.error
            tables.append(events_table(found.events))
        return tables

    def detect_file(
        self, path: AudioPath, classes: Iterable[str] | None = None, threshold: Threshold = None
    ) -> "DataFrame":
        """The events, with the columns onset, offset, event_label and confidence."""
        return self._detect(named_file(path), classes, threshold)[0]

    def detect_batch(
        self,
        wavs: Any,
        wav_lens: Any = None,
        sample_rate: int | None = None,
        classes: Iterable[str] | None = None,
        threshold: Threshold = None,
    ) -> list["DataFrame"]:
        """One table of events per row."""
        return self._detect(self._samples(wavs, wav_lens, sample_rate), classes, threshold)

    def _scores(self, recordings: Mapping[str, Audio], decoded: bool) -> list[FrameScores]:
        return [self.decoder.decode(each) if decoded else each for each in self.pipeline.score(recordings).values()]

    def score_file(self, path: AudioPath, decoded: bool = True) -> "DataFrame":
        """Frame scores as sed_scores_eval takes them: onset, offset and a column per class."""
        (scores,) = self._scores(named_file(path), decoded)
        values = np.column_stack([scores.edges[:-1], scores.edges[1:], scores.values])
        return _table(values, columns=["onset", "offset", *self.classes])

    def tag_file(self, path: AudioPath) -> "DataFrame":
        """Per class, highest first: its peak score in the recording, and whether that passes its threshold."""
        peaks = self._scores(named_file(path), decoded=True)[0].values.max(0).astype(float)
        table = _table({"event_label": self.classes, "confidence": peaks, "present": peaks > self.decoder.thresholds})
        return table.sort_values("confidence", ascending=False, ignore_index=True)

    def stream(
        self,
        sample_rate: int | None = None,
        classes: Iterable[str] | None = None,
        threshold: Threshold = None,
        channel: int | None = None,
        report_starts: bool = False,
    ) -> LiveDetector:
        wanted, decoder = self.choose(classes, threshold)
        return LiveDetector(self.pipeline, decoder, sample_rate or self.sample_rate, wanted, channel, report_starts)
