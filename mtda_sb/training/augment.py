"""Augmentation. Spectrogram augmentations take and return [batch, time, bands] in a logarithmic unit."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from speechbrain.augment.freq_domain import SpectrogramDrop
from torch import Tensor

from mtda_sb.data.windows import Batch


class Mix(NamedTuple):
    """One draw of mixup. The same draw is applied to the audio, to cached tokens and to every label."""

    partner: Tensor
    weight: Tensor

    @classmethod
    def draw(cls, partner: Tensor, alpha: float) -> "Mix":
        weight = torch.distributions.Beta(alpha, alpha).sample((len(partner),))
        return cls(partner, torch.maximum(weight, 1 - weight))

    def to(self, device: str | torch.device) -> "Mix":
        return Mix(self.partner.to(device, non_blocking=True), self.weight.to(device, non_blocking=True))

    def apply(self, values: Tensor) -> Tensor:
        weight = self.weight.view(-1, *[1] * (values.ndim - 1))
        return torch.lerp(values[self.partner], values, weight.to(values.dtype))

    def batch(self, batch: Batch) -> Batch:
        """Labels are unknown in a mix as far as either window's are, and the partner is loud enough to matter."""
        loudness = (2 * (1 - self.weight)).view(-1, 1, 1)
        known = batch.known * (1 - loudness * (1 - batch.known[self.partner]))
        return replace(batch.map(self.apply), group=batch.group, known=known)


@dataclass
class Mixup:
    """With `probability`, mixes each labelled window with another of its domain and kind of label."""

    probability: float = 0.5
    alpha: float = 0.2

    def __post_init__(self) -> None:
        if not (0 <= self.probability <= 1 and self.alpha > 0):
            raise ValueError("mixup needs a probability from 0 to 1, and an alpha above 0")

    def draw(self, batch: Batch, unlabelled: bool = False) -> Mix:
        """`batch` is on the CPU."""
        partner = torch.arange(len(batch.wav))
        eligible = (batch.timed > 0) | batch.tag_weight.any(1) | unlabelled
        for group in batch.group[eligible].unique():
            rows = (batch.group == group).nonzero()[:, 0]
            rows = rows[torch.randperm(len(rows))]
            partner[rows] = rows.roll(1)
        return Mix.draw(partner, self.alpha)


@dataclass
class SpecAugment:
    """Sets stretches of time and of bands to the mean. Widths are shares of the window and of the bands."""

    time_share: float = 0.05
    band_share: float = 0.1
    masks: int = 2

    def __call__(self, x: Tensor) -> Tensor:
        for axis, share in ((1, self.time_share), (2, self.band_share)):
            drop = SpectrogramDrop(0, round(share * x.shape[axis]) + 1, self.masks, self.masks, "zeros", axis)
            shape = [len(x), 1, 1]
            shape[axis] = x.shape[axis]
            kept = drop(torch.ones(shape)).to(x.device, non_blocking=True)  # drawing on a GPU would read values back
            x = torch.where(kept > 0, x, x.mean())
        return x


def _interpolate(values: Tensor, positions: Tensor) -> Tensor:
    """`values` [batch, time, n] at the fractional `positions` [batch, m] along the last axis."""
    lower = positions.floor().clamp(0, values.shape[-1] - 2)[:, None].expand(-1, values.shape[1], -1)
    return torch.lerp(values.gather(2, lower.long()), values.gather(2, lower.long() + 1), positions[:, None] - lower)


@dataclass
class FrequencyWarp:
    """ATST-SED's warping: keeps a random range of at least `least_share` of the bands, and stretches it back."""

    probability: float = 0.5
    least_share: float = 0.6

    def __call__(self, x: Tensor) -> Tensor:
        chance, size, place = torch.rand(3, len(x), 1, device=x.device)
        share = torch.where(chance < self.probability, self.least_share + (1 - self.least_share) * size, 1.0)
        last = x.shape[2] - 1
        return _interpolate(x, place * (1 - share) * last + share * torch.arange(last + 1, device=x.device))


@dataclass
class BandShift:
    """Moves each window by up to so many `bands` either way, as a change of pitch does, and by up to `level`."""

    bands: float = 1.5
    level: float = 0.0  # in the spectrogram's own unit

    def __call__(self, x: Tensor) -> Tensor:
        shift, gain = 2 * torch.rand(2, len(x), 1, device=x.device) - 1
        positions = (torch.arange(x.shape[2], device=x.device) + self.bands * shift).clamp(0, x.shape[2] - 1)
        return _interpolate(x, positions) + self.level * gain[..., None]


@dataclass
class FilterAugment:
    """Adds a random gain curve over the bands (Nam et al., 2022), linear in dB between the edges of its parts."""

    decibels: float = 6.0
    parts: tuple[int, int] = (3, 5)
    narrowest: int = 6

    def __call__(self, x: Tensor) -> Tensor:
        last = x.shape[2] - 1
        count = min(int(torch.randint(self.parts[0], self.parts[1] + 1, ())), max(1, last // self.narrowest))
        spare = torch.rand(len(x), count - 1).sort().values * (last - count * self.narrowest)
        inner = spare + self.narrowest * torch.arange(1, count)
        edges = torch.cat([torch.zeros(len(x), 1), inner, torch.full((len(x), 1), last)], 1)[..., None]
        places = ((torch.arange(last + 1) - edges[:, :-1]) / edges.diff(dim=1)).clamp(0, 1).sum(1)
        gains = (2 * torch.rand(len(x), 1, count + 1) - 1) * self.decibels
        return x + _interpolate(gains, places).to(x.device, non_blocking=True)


@dataclass
class MixStyle:
    """Gives each band a blend of its own mean and deviation over time and another window's (Schmid et al., 2024)."""

    probability: float = 0.5
    alpha: float = 0.3

    def __call__(self, x: Tensor) -> Tensor:
        if torch.rand(()) >= self.probability:
            return x
        mix = Mix.draw(torch.randperm(len(x)), self.alpha).to(x.device)
        mean, deviation = x.mean(1, keepdim=True), (x.var(1, keepdim=True) + 1e-6).sqrt()
        return (x - mean) / deviation * mix.apply(deviation) + mix.apply(mean)


@dataclass
class TimeShift:
    """Rotates each window by whole frames, up to `share` of its length either way, and its labels with it."""

    share: float = 0.5

    def __call__(self, batch: Batch) -> Batch:
        frames = batch.frame_mask.shape[1]
        shifts = torch.randint(-round(self.share * frames), round(self.share * frames) + 1, (len(batch.wav),)).tolist()

        def rolled(values: Tensor) -> Tensor:
            per_frame = values.shape[1] // frames
            return torch.stack([row.roll(shift * per_frame, 0) for row, shift in zip(values, shifts, strict=True)])

        timed = ("wav", "frames", "frame_mask", "known", "distilled")
        moved: dict[str, Any] = {name: rolled(getattr(batch, name)) for name in timed}
        return replace(batch, **moved)
