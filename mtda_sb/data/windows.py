"""Training windows, read from the original audio files through SpeechBrain's data pipeline."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from speechbrain.dataio.dataset import DynamicItemDataset
from torch import Tensor

from mtda_sb.data.audio.reading import AudioFile, Excerpt, Resampler, read_samples
from mtda_sb.data.corpus import Corpus
from mtda_sb.data.recordings import Recording, Source
from mtda_sb.data.targets import RecordingTargets

RESAMPLING_MARGIN = 0.02  # seconds read on each side, so that a window's ends are filtered like its middle
SoftTargets = Mapping[
    AudioFile | Excerpt, Callable[[np.ndarray], np.ndarray]
]  # per recording: frame edges -> [frames, classes]


class Clock(Protocol):
    """The window and the frame rate of a model."""

    sample_rate: int
    frames: int
    frame_samples: int


class Batch(NamedTuple):
    """Windows with their labels. Hard, soft, weak and absent labels differ only in these values."""

    wav: Tensor  # [batch, samples]
    frames: Tensor  # [batch, frames, classes], targets in [0, 1]
    tags: Tensor  # [batch, classes], targets in [0, 1]
    class_mask: Tensor  # [batch, classes], 1 where the window's domain annotates the class
    frame_mask: Tensor  # [batch, frames], 0 in padding
    known: Tensor  # [batch, frames, classes], 0 where nobody listened, or a label was unsure
    timed: Tensor  # [batch], 1 where `frames` is known
    tag_weight: Tensor  # [batch, classes], 0 where `tags` is not to be learnt
    consistency: Tensor  # [batch], 1 where the teacher's output is a target
    group: Tensor  # [batch], equal for windows of one domain and one kind of label
    distilled: Tensor  # [batch, frames, classes], another model's scores; with none, it has no classes

    def to(self, device: str | torch.device) -> "Batch":
        return Batch(*(field.to(device, non_blocking=True) for field in self))

    def part(self, rows: slice) -> "Batch":
        return Batch(*(field[rows] for field in self))


class WindowDataset(DynamicItemDataset):
    """The training recordings. An item's index is (number of the recording, start in seconds)."""

    def __init__(self, corpus: Corpus, clock: Clock, distilled: SoftTargets | None = None) -> None:
        self.distilled = distilled
        self.sample_rate, self.frames, self.frame_samples = clock.sample_rate, clock.frames, clock.frame_samples
        self.window_seconds = clock.frames * clock.frame_samples / clock.sample_rate
        self.columns = {name: index for index, name in enumerate(corpus.classes)}
        self.groups = sorted({(source.spec.domain, source.kind) for source in corpus.train})
        data = {
            f"{source.name}/{recording.name}": {
                "source": source,
                "recording": (aliased := recording.aliased(corpus.aliases)),
                "targets": RecordingTargets(aliased, self.columns),
                "start": 0,
            }
            for source in corpus.train
            for recording in source.recordings
        }
        super().__init__(data)
        self.add_dynamic_item(self.read_window, takes=["recording", "start"], provides="wav")
        self.add_dynamic_item(
            self.label_window, takes=["source", "recording", "targets", "start"], provides=Batch._fields[1:]
        )
        self.set_output_keys(Batch._fields)

    def __getitem__(self, index: tuple[int, float]) -> Batch:
        key = self.data_ids[index[0]]
        return Batch(**self.pipeline.compute_outputs({"id": key, **self.data[key], "start": index[1]}))

    def read_window(self, recording: Recording, start: float) -> Tensor:
        rate, length = recording.facts.layout.sample_rate, self.frames * self.frame_samples
        margin = 0.0 if rate == self.sample_rate else RESAMPLING_MARGIN
        before = min(margin, start - recording.start)
        first, count = round((start - before) * rate), round((before + self.window_seconds + margin) * rate)
        count = min(count, round(recording.end * rate) - first)
        samples = read_samples(recording.file, recording.facts.layout, first, count)
        samples = Resampler(rate, self.sample_rate).push(samples, last=True)
        samples = samples[round(before * self.sample_rate) :][:length]
        return torch.from_numpy(np.pad(samples, (0, length - len(samples))))

    def label_window(
        self, source: Source, recording: Recording, targets: RecordingTargets, start: float
    ) -> Sequence[Tensor]:
        edges = np.minimum(start + np.linspace(0, self.window_seconds, self.frames + 1), recording.end)
        class_mask, tags = np.zeros((2, len(self.columns)))
        class_mask[[self.columns[name] for name in source.annotated]] = 1
        tags[[self.columns[tag] for tag in recording.tags]] = 1
        # A tag may lie outside a window of a longer recording, so it counts by the share that the window holds.
        tag_weight = class_mask * np.where(tags, min(1.0, self.window_seconds / recording.duration), 1.0)
        known = targets.known(edges)
        tag_weight *= np.maximum(tags, known.min(0))
        values: list[Any] = [
            targets.frames(edges),
            tags,
            class_mask,
            np.diff(edges) > 1e-9,
            known,
            source.kind in ("strong", "soft"),
            tag_weight * (source.kind == "weak"),
            source.spec.consistency,
            self.groups.index((source.spec.domain, source.kind)),
            self.distilled[recording.audio](edges) if self.distilled else np.zeros((self.frames, 0)),
        ]
        return [torch.as_tensor(value, dtype=torch.float32) for value in values]
