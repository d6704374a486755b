"""Spectral features. All take [batch, samples] and give [batch, time, bands]."""

import math
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchaudio.compliance.kaldi import get_mel_banks
from torchaudio.functional import melscale_fbanks

from mtda_sb.nnet.cpu import fast
from mtda_sb.nnet.cpu.spectrum import filter_blocks, filtered, framed, spectrum

MAX_FILTER_BANK = 2**23  # values


def clip_by_clip(transform: Callable[[Tensor], Tensor], wav: Tensor) -> Tensor:
    """On the CPU, one clip's frames fit in the processor's cache, and a batch's do not."""
    return torch.cat([transform(clip) for clip in wav.split(1)]) if fast.applies(wav) else transform(wav)


def scale_to_own_range(decibels: Tensor) -> Tensor:
    """Each window's lowest value becomes -1, and its highest 1."""
    low, high = decibels.amin((1, 2), keepdim=True), decibels.amax((1, 2), keepdim=True)
    return 2 * (decibels - low) / (high - low + 1e-8) - 1


class LogMel(nn.Module):
    """The baseline's magnitude mel spectrogram in dB. Frame i is centred on sample (i + 1/2) * hop.

    The Hamming window is `window_hops` hops long. It is padded with zeros until no mel filter is empty.
    `scaling` is "clip" (each window's range becomes [-1, 1], as in the baseline) or "fixed".
    """

    window: Tensor
    filters: Tensor

    def __init__(
        self, sample_rate: int, hop: int, bands: int = 128, window_hops: int = 8, scaling: str = "clip"
    ) -> None:
        super().__init__()
        if scaling not in ("clip", "fixed"):
            raise ValueError(f"scaling must be clip or fixed, not {scaling!r}")
        self.hop, self.scaling = hop, scaling
        self.n_fft = 2 ** math.ceil(math.log2(hop * window_hops))
        while True:
            if self.n_fft * max(bands, 1) > MAX_FILTER_BANK:
                raise ValueError(f"{bands} mel bands on an FFT of {self.n_fft} are too many. Use fewer mel_bands")
            with warnings.catch_warnings(action="ignore"):
                filters = melscale_fbanks(self.n_fft // 2 + 1, 0, sample_rate / 2, bands, sample_rate)
            if filters.any(0).all():
                break
            self.n_fft *= 2
        self.register_buffer("window", torch.hamming_window(hop * window_hops, periodic=False), persistent=False)
        self.register_buffer("filters", filters.t().contiguous(), persistent=False)
        self._blocks = filter_blocks(self.filters)

    def forward(self, wav: Tensor) -> Tensor:
        return clip_by_clip(self._transform, wav)

    def _transform(self, wav: Tensor) -> Tensor:
        overhang = len(self.window) - self.hop
        padded = F.pad(wav, (overhang // 2, overhang - overhang // 2), mode="reflect")
        frames = framed(padded, len(self.window), self.hop) * self.window
        mel = filtered(spectrum(frames, self.n_fft, power=1), self.filters, self._blocks)
        return (20 * mel.clamp_min(1e-5).log10()).clamp(-50, 80)

    def scale(self, decibels: Tensor) -> Tensor:
        """Bring dB to about [-1, 1]. Augmentation acts between `forward` and this."""
        if self.scaling == "fixed":
            return decibels / 30
        return scale_to_own_range(decibels)


class KaldiFilterBank(nn.Module):
    """BEATs' input for a whole batch: Kaldi's 128 log energies per 10 ms of 16 kHz audio, standardised."""

    LENGTH, HOP, BANDS = 400, 160, 128
    window: Tensor
    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        filters, _ = get_mel_banks(self.BANDS, 512, 16000, 20.0, 0.0, 100.0, -500.0, 1.0)
        self.register_buffer("window", torch.hann_window(self.LENGTH, periodic=False).pow(0.85), persistent=False)
        self.register_buffer("filters", F.pad(filters, (0, 1)), persistent=False)
        self._blocks = filter_blocks(self.filters)

    def forward(self, wav: Tensor) -> Tensor:
        return clip_by_clip(self._transform, wav)

    def _transform(self, wav: Tensor) -> Tensor:
        # Kaldi removes each frame's mean and then pre-emphasises it. The other order needs one pass, not one per
        # frame, and differs only in a frame's first sample, where the window is zero.
        wav = wav * 2**15
        means = framed(wav, self.LENGTH, self.HOP).mean(-1, keepdim=True)
        frames = framed(wav.sub(wav.roll(1, 1), alpha=0.97), self.LENGTH, self.HOP).sub(means, alpha=1 - 0.97)
        energies = filtered(spectrum(frames * self.window, 512), self.filters, self._blocks)
        return (energies.clamp_min(torch.finfo(torch.float32).eps).log() - 15.41663) / (2 * 6.55582)


class PreEmphasisedMel(nn.Module):
    """The MobileNets' input: 128 log energies, centred on every `hop`-th sample. The default hop is their own."""

    BANDS = 128
    window: Tensor
    filters: Tensor

    def __init__(self, frame_wise: bool = False, hop: int | None = None) -> None:
        super().__init__()
        rate, top = (16000, 7000.0) if frame_wise else (32000, 15000.0)
        self.frame_wise, self.hop, self.n_fft = frame_wise, hop or rate // 100, rate * 32 // 1000
        filters, _ = get_mel_banks(self.BANDS, self.n_fft, rate, 0.0, top, 100.0, -500.0, 1.0)
        self.register_buffer("window", torch.hann_window(rate // 40, periodic=False), persistent=False)
        self.register_buffer("filters", F.pad(filters, (0, 1)), persistent=False)
        self._blocks = filter_blocks(self.filters)

    def forward(self, wav: Tensor) -> Tensor:
        return clip_by_clip(self._transform, wav)

    def _transform(self, wav: Tensor) -> Tensor:
        half = len(self.window) // 2
        emphasised = F.pad(wav[:, 1:].sub(wav[:, :-1], alpha=0.97), (half, half), mode="reflect")
        frames = framed(emphasised, len(self.window), self.hop) * self.window
        energies = filtered(spectrum(frames, self.n_fft), self.filters, self._blocks)
        return ((energies.clamp_min(1e-7) if self.frame_wise else energies + 1e-5).log() + 4.5) / 5
