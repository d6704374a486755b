"""Validation and test data as batches for `Brain.evaluate_batch`, and their metrics on whole recordings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TextIO

import numpy as np
import torch
from speechbrain.utils.metric_stats import MetricStats
from torch import Tensor

from mtda_sb.data.windows import Batch, Clock, WindowDataset
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.evaluation.metrics import Scores
from mtda_sb.inference.pipeline import Joiner, WindowBatch
from mtda_sb.inference.torch_pipeline import torch_pipeline
from mtda_sb.training.processes import gathered, own_share


@dataclass(frozen=True, kw_only=True)
class EvaluationBatch(Batch):
    """The windows that `detect` would cut, with their labels."""

    source_name: str
    windows: WindowBatch


class EvaluationLoader:
    """Cuts a held-out set through the pipeline that `detect` uses, and joins the windows' scores again."""

    def __init__(self, held_out: HeldOut, clock: Clock, device: str, batch_size: int | None = None) -> None:
        self.held_out = held_out
        self.pipeline = torch_pipeline(torch.nn.Identity(), clock, device).replaced(
            batch_size=batch_size
        )  # it only cuts
        self.dataset = WindowDataset(replace(held_out.corpus, train=list(held_out.sources.values())), clock)
        self._joiner = Joiner(self.pipeline.frame_seconds)

    def __iter__(self) -> Iterator[EvaluationBatch]:
        self._joiner = Joiner(self.pipeline.frame_seconds)
        for source, recordings in self.held_out.recordings.items():
            for windows in self.pipeline.batches(own_share(recordings)):
                windows.raise_errors()
                items = [
                    self.dataset.window(f"{source}/{name}", window.start * self.pipeline.frame_seconds, window.samples)
                    for name, window in windows.named_windows
                ]
                batch = Batch.collate(items)
                yield EvaluationBatch(**batch.tensors(), extras=batch.extras, source_name=source, windows=windows)

    def stitch(self, batch: EvaluationBatch, frames: Tensor) -> dict[str, FrameScores]:
        """Take a batch's scores, [batch, frames, columns]. Returns the recordings that are whole now, by ID."""
        pieces = batch.windows.stitch(frames.float().cpu().numpy())
        whole = {f"{batch.source_name}/{name}": scores for name, scores in self._joiner.push(pieces)}
        return {key: scores.shifted(self.dataset.data[key]["recording"].start) for key, scores in whole.items()}


class DetectionStats(MetricStats):
    """Collects the frame scores of whole recordings, and measures them against a held-out set.

    An ID is `source/recording`. Under torchrun, all processes must summarise together.
    """

    def __init__(self, held_out: HeldOut) -> None:
        self.held_out = held_out
        self.clear()

    def clear(self) -> None:
        super().clear()
        self.summary: dict[str, float] = {}
        self._by_source: dict[str, Scores] | None = None

    def append(self, ids: Sequence[str], scores: Iterable[FrameScores | Tensor]) -> None:  # type: ignore[override]
        """Each recording's raw scores, from its start: a `FrameScores`, or [frames, classes]."""
        for key, each in zip(ids, scores, strict=True):
            if not isinstance(each, FrameScores):
                values, seconds = np.asarray(torch.as_tensor(each).detach().cpu()), self.held_out.frame_seconds
                each = FrameScores.regular(values, seconds, len(values) * seconds)
            self.ids.append(key)
            self.scores.append(each)
        self._by_source, self.summary = None, {}

    @property
    def by_source(self) -> Mapping[str, Scores]:
        """The scores of all processes, in the set's own order."""
        if self._by_source is None:
            found = gathered(dict(zip(self.ids, self.scores, strict=True)))
            self._by_source = {
                source: {name: found[f"{source}/{name}"] for name in names if f"{source}/{name}" in found}
                for source, names in self.held_out.recordings.items()
            }
        return self._by_source

    def summarize(self, field: str | None = None) -> Any:
        """`objective`, `loss`, and each source's main metric as in `home psds1`."""
        self.summary = self.summary or self.held_out.validate(self.by_source)
        return self.summary if field is None else self.summary[field]

    def write_stats(self, filestream: TextIO, verbose: bool = False) -> None:
        text = "".join(f"{key}: {value:.4f}\n" for key, value in self.summarize().items())
        filestream.write(text)
        if verbose:
            print(text)
