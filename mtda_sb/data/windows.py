"""Training windows, read from the original audio files through SpeechBrain's data pipeline."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Protocol, Self

import numpy as np
import torch
from speechbrain.dataio.batch import PaddedBatch, PaddedData
from speechbrain.dataio.dataset import DynamicItemDataset
from torch import Tensor

from mtda_sb.data.audio.reading import AudioFile, Excerpt, Resampler, read_samples
from mtda_sb.data.corpus import Corpus
from mtda_sb.data.recordings import Recording, Source
from mtda_sb.data.targets import RecordingTargets

RESAMPLING_MARGIN = 0.02  # seconds read on each side, so that a window's ends are filtered like its middle
NOT_TAUGHT = -1.0  # among another model's scores, for a class that it lacks
SoftTargets = Mapping[
    AudioFile | Excerpt, Callable[[np.ndarray], np.ndarray]
]  # per recording: frame edges -> [frames, classes]


class Clock(Protocol):
    """The window and the frame rate of a model."""

    sample_rate: int
    frames: int
    frame_samples: int


@dataclass(frozen=True)
class Batch:
    """Windows with their labels. Hard, soft, weak and absent labels differ only in these values.

    Items that a script has added to the dataset are attributes too, collated as in a `PaddedBatch`. Mixup leaves them.
    """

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
    extras: dict[str, Any] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("extras", ()):
            raise AttributeError(f"The batch has no {name!r}. Add it to the dataset's output keys.")
        return self.extras[name]

    @staticmethod
    def collate(items: Sequence[Mapping[str, Any]]) -> "Batch":
        tensors = {name: torch.stack([item[name] for item in items]) for name in TENSORS}
        added = [name for name in items[0] if name not in TENSORS]
        padded = PaddedBatch([{name: item[name] for name in added} for item in items])
        return Batch(**tensors, extras={name: getattr(padded, name) for name in added})

    def tensors(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in TENSORS}

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        changed: dict[str, Any] = {name: change(value) for name, value in self.tensors().items()}
        return replace(self, **changed)

    def _with_extras(self, change: Callable[[Any], Any], lists_too: bool = False) -> Self:
        def changed(value: Any) -> Any:
            if isinstance(value, PaddedData):
                return PaddedData(*map(change, value))
            return change(value) if isinstance(value, Tensor) or lists_too else value

        return replace(self.map(change), extras={name: changed(value) for name, value in self.extras.items()})

    def to(self, device: str | torch.device) -> Self:
        return self._with_extras(lambda values: values.to(device, non_blocking=True))

    def pin_memory(self) -> Self:
        return self._with_extras(Tensor.pin_memory)

    def part(self, rows: slice) -> Self:
        return self._with_extras(lambda values: values[rows], lists_too=True)


TENSORS = tuple(each.name for each in fields(Batch) if each.name != "extras")


class WindowDataset(DynamicItemDataset):
    """The training recordings. An index is a recording's number, or that and the window's start in seconds.

    An item of your own can take `id`, `path`, `start`, `recording`, `source` or any field of `Batch`.
    """

    def __init__(self, corpus: Corpus, clock: Clock, distilled: SoftTargets | None = None) -> None:
        self.corpus, self.distilled = corpus, distilled
        self.sample_rate, self.frames, self.frame_samples = clock.sample_rate, clock.frames, clock.frame_samples
        self.window_seconds = clock.frames * clock.frame_samples / clock.sample_rate
        self.columns = {name: index for index, name in enumerate(corpus.classes)}
        self.groups = sorted({(source.spec.domain, source.kind) for source in corpus.train})
        self._added: list[tuple[Any, Any, Any]] = []
        self._output_keys: Any = []
        data = {}
        for source in corpus.train:
            for recording in (each.aliased(corpus.aliases) for each in source.recordings):
                data[f"{source.name}/{recording.name}"] = {
                    "source": source,
                    "recording": recording,
                    "path": str(recording.path),
                    "start": recording.start,
                    "samples": None,  # given where the window has been cut already
                    "targets": RecordingTargets(recording, self.columns),
                }
        super().__init__(data)
        super().add_dynamic_item(self.read_window, takes=["recording", "start", "samples"], provides="wav")
        super().add_dynamic_item(self.label_window, ["source", "recording", "targets", "start"], TENSORS[1:])
        self.set_output_keys(["id"])

    def add_dynamic_item(self, func: Any, takes: Any = None, provides: Any = None) -> None:
        self._added.append((func, takes, provides))
        super().add_dynamic_item(func, takes, provides)

    def set_output_keys(self, keys: Any) -> None:
        """The fields of `Batch` are always among them."""
        self._output_keys = dict(keys) if isinstance(keys, dict) else {key: key for key in keys}
        super().set_output_keys({name: name for name in TENSORS} | self._output_keys)

    def take_items_of(self, other: "WindowDataset") -> None:
        """Compute the same further items as another dataset."""
        for item in other._added:
            self.add_dynamic_item(*item)
        self.set_output_keys(other._output_keys)

    def __getitem__(self, index: int | tuple[int, float]) -> dict[str, Any]:
        if not isinstance(index, tuple):
            return super().__getitem__(index)
        key = self.data_ids[index[0]]
        return self.pipeline.compute_outputs({"id": key, **self.data[key], "start": index[1]})

    def window(self, key: str, seconds_in: float, samples: np.ndarray) -> dict[str, Any]:
        """The item for samples that start so many seconds into a recording."""
        start = self.data[key]["start"] + seconds_in
        return self.pipeline.compute_outputs({"id": key, **self.data[key], "start": start, "samples": samples})

    def read_window(self, recording: Recording, start: float, samples: np.ndarray | None) -> Tensor:
        if samples is not None:
            return torch.from_numpy(samples)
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
        tags[[self.columns[tag] for tag in recording.tags if tag in self.columns]] = 1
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
