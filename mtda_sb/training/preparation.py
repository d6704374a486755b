"""What happens to a batch once, before it is cut into micro-batches: augmentation, mixup and the cache."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from speechbrain.augment import freq_domain, time_domain
from torch import Tensor

from mtda_sb.data.windows import Batch, Clock
from mtda_sb.training.augment import Mixup
from mtda_sb.training.losses import Targets, loss_totals
from mtda_sb.training.settings import StepSettings
from mtda_sb.training.token_cache import TokenCache
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.signatures import parameters_of

MOVE_THE_LABELS = (
    time_domain.SpeedPerturb,
    time_domain.Resample,
    time_domain.CutCat,
    freq_domain.RandomShift,
    freq_domain.Warping,
)
SHIFT_PROBES = 4


@dataclass(frozen=True, kw_only=True)
class PreparedBatch(Batch):
    """What `compute_forward` and `compute_objectives` get: a batch or a micro-batch, on the device."""

    totals: dict[str, Tensor]  # each loss's weight in the whole batch
    consistency_weight: float = 0.0
    tokens: dict[int, Tensor] = field(default_factory=dict)  # from the encoder cache, by depth
    targets: Targets | None = None  # set in a step of interpolation consistency

    @classmethod
    def of(cls, batch: Batch, **more: Any) -> Self:
        return cls(**batch.tensors(), extras=batch.extras, totals=loss_totals(batch), **more)

    def part(self, rows: slice) -> Self:
        targets = self.targets and Targets(self.targets.frames[rows], self.targets.clips[rows])
        tokens = {depth: values[rows] for depth, values in self.tokens.items()}
        return replace(super().part(rows), tokens=tokens, targets=targets)


def micro_batches(size: int, most: int | None) -> list[slice]:
    """Every n-th row, so that each micro-batch, and BatchNorm with it, sees all sources."""
    count = math.ceil(size / (most or size))
    return [slice(first, None, count) for first in range(count)]


class WavAugment:
    """Runs one of SpeechBrain's waveform augmenters, or an `Augmenter` of several. The labels stay where they are."""

    def __init__(self, augmenter: Any, clock: Clock) -> None:
        self._augmenter = augmenter
        self._takes_lengths = "lengths" in parameters_of(getattr(augmenter, "forward", augmenter))
        for part in self._parts(augmenter):
            if isinstance(part, MOVE_THE_LABELS):
                raise self._refusal(f"{type(part).__name__} moves the sound in time")
        with torch.random.fork_rng(devices=[]):
            for _ in range(SHIFT_PROBES):
                self._probe_for_a_shift(clock)

    def _parts(self, augmenter: Any) -> Iterator[Any]:
        yield augmenter
        for inner in getattr(augmenter, "augmentations", {}).values():
            yield from self._parts(inner)

    def _refusal(self, reason: str) -> UserError:
        return UserError(
            f"wav_augment cannot be used: {reason}, and the labels would not follow. time_shift moves both."
        )

    def _probe_for_a_shift(self, clock: Clock) -> None:
        noise = 0.1 * torch.randn(2, clock.frames * clock.frame_samples)
        spectra = torch.fft.rfft(self(noise, torch.ones(2))) * torch.fft.rfft(noise).conj()
        correlation = torch.fft.irfft(spectra, noise.shape[1]).abs()
        peaks, lags = correlation.max(1)
        shifted = torch.minimum(lags, noise.shape[1] - lags) > clock.frame_samples
        if (shifted & (peaks > 10 * correlation.mean(1))).any():
            raise self._refusal("it delays or advances the sound by more than a frame")

    def __call__(self, wav: Tensor, lengths: Tensor) -> Tensor:
        changed = self._augmenter(wav.clone(), lengths) if self._takes_lengths else self._augmenter(wav.clone())
        changed = changed[0] if isinstance(changed, tuple) else changed
        if changed.shape != wav.shape:
            raise self._refusal(f"it turns a batch of {list(wav.shape)} into {list(changed.shape)}")
        return changed


class BatchPreparer:
    """Takes batches that are on the CPU, so that drawing and hashing read nothing back from a GPU."""

    def __init__(self, settings: StepSettings, clock: Clock, cache: TokenCache | None, device: str) -> None:
        self._settings, self._cache, self._device = settings, cache, device
        self._wav_augment = WavAugment(settings.wav_augment, clock) if settings.wav_augment is not None else None

    def for_evaluation(self, batch: Batch, use_cache: bool) -> PreparedBatch:
        tokens = self._cache.tokens(batch.wav) if self._cache and use_cache else {}
        return PreparedBatch.of(batch.to(self._device), tokens=tokens)

    def for_training(self, batch: Batch, ramp: float, predict: Callable[[PreparedBatch], Targets]) -> PreparedBatch:
        """`ramp` scales the consistency loss. `predict` gives the teacher's scores for a whole batch."""
        settings = self._settings
        if self._wav_augment is not None:
            batch = replace(batch, wav=self._wav_augment(batch.wav, batch.frame_mask.mean(1)))
        if settings.time_shift:
            batch = settings.time_shift(batch)
        tokens = self._cache.tokens(batch.wav) if self._cache else {}
        interpolating = bool(torch.rand(()) < settings.interpolation_share)
        mix = None
        if interpolating:
            mix = (settings.mixup or Mixup()).draw(batch, unlabelled=True)
        elif settings.mixup and torch.rand(()) < settings.mixup.probability:
            mix = settings.mixup.draw(batch)

        batch, targets = batch.to(self._device), None
        if mix is not None:
            mix = mix.to(self._device)
            if interpolating:  # the target is the mix of the teacher's scores for the unmixed windows
                targets = Targets(*map(mix.apply, predict(PreparedBatch.of(batch, tokens=tokens))))
            batch, tokens = mix.batch(batch), {depth: mix.apply(values) for depth, values in tokens.items()}
        weight = settings.interpolation_weight if interpolating else settings.consistency_weight
        return PreparedBatch.of(batch, consistency_weight=weight * ramp, tokens=tokens, targets=targets)
