"""From samples of any type and any number of channels to mono floats."""

import numpy as np

from mtda_sb.utils.errors import UserError

HIGHEST_PEAK = 64.0  # 36 dB over full scale, which leaves room for recorders that store floats and never clip
STRETCH_SECONDS = 0.5
CANCELLED = 0.1  # the power of the channels' sum, over the sum of their powers


def to_float(samples: np.ndarray, name: str = "The audio") -> np.ndarray:
    """Float32. Integers are scaled to [-1, 1]."""
    if samples.dtype.kind not in "iu":
        return samples.astype(np.float32, copy=False)
    if samples.dtype.itemsize > 4:
        raise UserError(f"{name} holds 64-bit integers. Pass floats in [-1, 1], or 16-bit or 32-bit PCM.")
    half = 2 ** (8 * samples.dtype.itemsize - 1)
    scaled = samples.astype(np.float32) / np.float32(half)
    return scaled - 1 if samples.dtype.kind == "u" else scaled


def pick_channel(samples: np.ndarray, channel: int | None, name: str) -> np.ndarray:
    """[samples, channels], of which only `channel` is left if one is given. Channels count from 1."""
    if channel is None:
        return samples
    if not 1 <= channel <= samples.shape[1]:
        raise UserError(f"{name} has no channel {channel}. It has {samples.shape[1]}, and the first is 1.")
    return samples[:, channel - 1 : channel]


def mean_of_channels(samples: np.ndarray) -> np.ndarray:
    return samples[:, 0] if samples.shape[1] == 1 else sum(samples.T[1:], samples[:, 0]) / samples.shape[1]


class Mixer:
    """Makes a stream mono. The output does not depend on how the input is cut.

    It takes the mean of the channels. A microphone that is wired the other way round would turn that into silence,
    so in each stretch in which the channels cancel, it takes the first channel that is not much quieter than the rest.
    """

    def __init__(self, sample_rate: int, channel: int | None = None, name: str = "The audio") -> None:
        self.stretch = round(STRETCH_SECONDS * sample_rate)
        self.cancelled = False
        self._channel, self._name = channel, name
        self._pending = np.zeros((0, 1), np.float32)

    def push(self, samples: np.ndarray, last: bool = False) -> np.ndarray:
        """[samples] or [samples, channels] -> [samples]. Of several channels, only whole stretches are returned."""
        samples = self._checked(samples)
        if len(self._pending):
            if len(samples) and samples.shape[1] != self._pending.shape[1]:
                raise UserError(f"{self._name} has another number of channels than the audio before it.")
            samples = np.concatenate([self._pending, samples]) if len(samples) else self._pending
        if samples.shape[1] == 1:
            return samples[:, 0]
        ready = len(samples) if last else len(samples) // self.stretch * self.stretch
        self._pending = samples[ready:].copy()
        channels = np.ascontiguousarray(samples[:ready].T)
        mono = mean_of_channels(channels.T)
        for first in range(0, ready, self.stretch):
            stretch = slice(first, first + self.stretch)
            powers = channels[:, stretch].var(1)
            if mono[stretch].var() * len(channels) ** 2 < CANCELLED * powers.sum():
                mono[stretch] = channels[np.argmax(powers > powers.max() / 4), stretch]
                self.cancelled = True
        return mono

    def _checked(self, samples: np.ndarray) -> np.ndarray:
        if samples.ndim not in (1, 2) or 0 in samples.shape[1:]:
            raise UserError(f"{self._name} has the shape {samples.shape}. Pass [samples] or [samples, channels].")
        samples = to_float(samples[:, None] if samples.ndim == 1 else samples, self._name)
        if not len(samples):
            return samples
        samples = pick_channel(samples, self._channel, self._name)
        peak = np.maximum(samples.max(), -samples.min())
        if not np.isfinite(peak):
            raise UserError(f"{self._name} holds NaN or infinite samples. Repair it, or export it again.")
        if peak > HIGHEST_PEAK:
            raise UserError(
                f"{self._name} reaches a peak of {peak:g}, and full scale is 1. If its floats have the range of "
                "16-bit integers, divide them by 32768."
            )
        return samples
