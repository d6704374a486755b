"""Batches with a fixed quota of windows from each source."""

import logging
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from speechbrain.utils.distributed import is_distributed_initialized
from torch.utils.data import DataLoader, Sampler

from mtda_sb.data.corpus import Corpus
from mtda_sb.data.slots import plan_slots
from mtda_sb.data.windows import Batch, Clock, WindowDataset

logger = logging.getLogger(__name__)


def rank_and_size() -> tuple[int, int]:
    """This process's number, and how many there are."""
    return (
        (torch.distributed.get_rank(), torch.distributed.get_world_size()) if is_distributed_initialized() else (0, 1)
    )


def quotas(wanted: Sequence[int | None], batch_size: int) -> list[int]:
    """Windows per batch for each source: at least one, and the corpus's `per_batch` where that fits.

    Sources without `per_batch` share what is left. Quotas that exceed `batch_size` shrink in proportion.

    >>> quotas([3, None, None], 8), quotas([12, 12, 24], 8), quotas([3, 1], 60)
    ([3, 3, 2], [2, 2, 4], [3, 1])
    """
    stated = [count for count in wanted if count]
    unstated = len(wanted) - len(stated)
    rest = (batch_size - sum(stated)) / unstated if unstated else 0
    shares = [count or (rest if rest >= 1 else sum(stated) / len(stated) if stated else 1) for count in wanted]
    counts = [1] * len(wanted)
    while sum(counts) < min(batch_size, round(sum(shares))):
        counts[max(range(len(counts)), key=lambda index: shares[index] / (counts[index] + 0.5))] += 1
    return counts


@lru_cache(maxsize=64)
def _shuffled(seed: int, source: int, round_number: int, slots: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng([seed, source, round_number])
    return generator.permutation(slots), generator.uniform(-0.5, 0.5, slots)


@dataclass(frozen=True)
class Drawing:
    """How batches are drawn."""

    batch_size: int
    steps_per_epoch: int
    seed: int = 0
    num_workers: int = 0
    rare_class_share: float = 0.5  # each class is in at least this share of a source's windows, over their number
    use_unlabelled: bool = True  # unlabelled sources, and audio outside the annotated spans
    on_grid: bool = False  # windows are not moved, so that a cache meets them again

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in fields(cls)]


class QuotaSampler(Sampler[list[tuple[int, float]]]):
    """Each source runs through its windows in an order that is drawn anew for every pass.

    A batch is a function of the seed and its number, so the trainer only sets the `numbers` to draw.
    Processes take different stretches of one order.
    """

    def __init__(self, corpus: Corpus, window_seconds: float, drawing: Drawing) -> None:
        firsts = np.cumsum([0, *(len(source.recordings) for source in corpus.train)]).tolist()
        used = [
            index for index, source in enumerate(corpus.train) if drawing.use_unlabelled or source.kind != "unlabeled"
        ]
        self.sources, self._firsts = [corpus.train[index] for index in used], [firsts[index] for index in used]
        self.quotas = quotas([source.spec.per_batch for source in self.sources], drawing.batch_size)
        self.drawing, self.window_seconds = drawing, window_seconds
        self.numbers: Callable[[], range] = partial(range, drawing.steps_per_epoch)
        self.rank, self.world_size = rank_and_size()
        self._slots = [
            plan_slots(
                [recording.aliased(corpus.aliases) for recording in source.recordings],
                window_seconds,
                drawing.rare_class_share,
                drawing.use_unlabelled and source.spec.consistency,
                drawing.on_grid,
            )
            for source in self.sources
        ]

    def batch(self, number: int) -> list[tuple[int, float]]:
        windows = []
        for source, (quota, slots) in enumerate(zip(self.quotas, self._slots, strict=True)):
            first = (number * self.world_size + self.rank) * quota
            for draw in range(first, first + quota):
                order, jitter = _shuffled(self.drawing.seed, source, draw // len(slots), len(slots))
                slot = slots[order[draw % len(slots)]]
                shift = 0 if self.drawing.on_grid else jitter[draw % len(slots)] * self.window_seconds
                start = float(np.clip(slot.start + shift, slot.earliest, slot.latest))
                windows.append((self._firsts[source] + slot.recording, start))
        return windows

    def __len__(self) -> int:
        return self.drawing.steps_per_epoch

    def __iter__(self) -> Iterator[list[tuple[int, float]]]:
        return map(self.batch, self.numbers())


def _leave_signals_to_the_trainer(worker: int) -> None:
    """A worker that dies of a signal makes PyTorch raise in the trainer, which must first save."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))


def training_batches(corpus: Corpus, clock: Clock, batch_size: int, steps_per_epoch: int, **more: Any) -> DataLoader:
    """A loader that `MeanTeacherBrain.fit` takes. `clock` is the model, and `more` are fields of `Drawing`."""
    return window_loader(WindowDataset(corpus, clock), Drawing(batch_size, steps_per_epoch, **more))


def window_loader(dataset: WindowDataset, drawing: Drawing) -> DataLoader:
    sampler = QuotaSampler(dataset.corpus, dataset.window_seconds, drawing)
    if len(sampler.sources) < len(dataset.corpus.train):
        logger.info("Unlabelled audio is not used: only consistency_weight or distill_from gives it targets.")
    shares = ", ".join(f"{quota} {source.name}" for quota, source in zip(sampler.quotas, sampler.sources, strict=True))
    logger.info("Each batch: %s.", shares)
    return DataLoader(
        dataset,
        batch_sampler=sampler,
        collate_fn=Batch.collate,
        num_workers=drawing.num_workers,
        worker_init_fn=_leave_signals_to_the_trainer,
        generator=torch.Generator(),  # so that starting an epoch draws nothing from the global generator
        pin_memory=torch.cuda.is_available(),
    )
