"""The short-time spectrum, in the forms that are fastest in PyTorch on a CPU and in ONNX Runtime."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mtda_sb.nnet.cpu import fast

FILTER_GROUPS = 6


def framed(wav: Tensor, length: int, hop: int) -> Tensor:
    """[batch, samples] -> [batch, frames, length]"""
    if not torch.compiler.is_exporting():
        return wav.unfold(1, length, hop)
    # `unfold` would become a lookup of every sample. These are copies of whole rows.
    count, pieces = (wav.shape[1] - length) // hop + 1, math.ceil(length / hop)
    if missing := (count + pieces - 1) * hop - wav.shape[1]:
        wav = F.pad(wav, (0, missing))
    rows = wav.unflatten(1, (-1, hop))
    return torch.cat([rows[:, first : first + count, : length - first * hop] for first in range(pieces)], 2)


def spectrum(frames: Tensor, n_fft: int, power: int = 2) -> Tensor:
    """[batch, frames, samples] -> [batch, frames, n_fft / 2 + 1] magnitudes, to the power 1 or 2. Frames are padded."""
    if torch.compiler.is_exporting():
        energies = energies_by_products(frames, n_fft)
        return (energies if power == 2 else energies.sqrt()).mT
    spectra = torch.fft.rfft(frames, n_fft)
    if fast.applies(frames) and not frames.requires_grad:  # NumPy's magnitudes take a fifth of PyTorch's time
        magnitudes = torch.from_numpy(np.abs(spectra.numpy()))
    else:
        magnitudes = spectra.abs()
    return magnitudes.square() if power == 2 else magnitudes


def filter_blocks(filters: Tensor) -> list[tuple[slice, slice]]:
    """Groups of mel bands, each with the bins that its filters reach. `filters` is [bands, bins]."""
    blocks = []
    for bands in np.array_split(np.arange(len(filters)), min(FILTER_GROUPS, len(filters))):
        bins = np.flatnonzero(filters[bands].any(0).numpy())
        blocks.append((slice(int(bands[0]), int(bands[-1]) + 1), slice(int(bins[0]), int(bins[-1]) + 1)))
    return blocks


def filtered(spectra: Tensor, filters: Tensor, blocks: list[tuple[slice, slice]]) -> Tensor:
    """[batch, frames, bins] -> [batch, frames, bands]. It leaves out the zeros around the `blocks`."""
    if torch.compiler.is_exporting():  # there, the spectra are stored bin by bin
        return torch.cat([filters[bands, bins] @ spectra.mT[:, bins] for bands, bins in blocks], 1).mT
    return torch.cat([F.linear(spectra[..., bins], filters[bands, bins]) for bands, bins in blocks], -1)


def _turns(bins: np.ndarray, samples: np.ndarray, size: int) -> np.ndarray:
    return np.exp(-2j * np.pi * (np.multiply.outer(bins, samples) % size) / size)


def _divisor_up_to(number: int, limit: float) -> int:
    return max(size for size in range(1, int(limit + 1e-6) + 1) if number % size == 0)


def energies_by_products(frames: Tensor, n_fft: int) -> Tensor:
    """[batch, n_fft / 2 + 1, frames], by Cooley and Tukey's FFT as three matrix products.

    ONNX Runtime's own DFT is slow and loses the quiet bins, and one whole DFT matrix is twenty times the work.
    The first product gives short DFTs of interleaved samples. Each next one joins `radix` of them into a longer one.
    The input is real, so the upper half of the first DFTs' bins mirrors the lower, and is not computed.
    """
    last = _divisor_up_to(n_fft, n_fft ** (1 / 3))
    middle = _divisor_up_to(n_fft // last, (n_fft // last) ** 0.5)
    size, (_, count, length) = n_fft // last // middle, frames.shape
    bins, pieces = np.arange(size // 2 + 1), math.ceil(length / middle / last)
    if missing := pieces * middle * last - length:
        frames = F.pad(frames, (0, missing))
    turns, rest = _turns(bins, np.arange(pieces), size), middle * last * count
    first = np.stack([turns.real, turns.imag], 1).reshape(-1, pieces)  # [bin and part, sample]
    x = frames.new_tensor(first) @ frames.mT.reshape(-1, pieces, rest)
    for radix, part_axis in ((middle, 2), (last, 1)):  # of the real and imaginary part, where the next step needs it
        longer, size, rest = bins[:, None] + size * np.arange(radix), size * radix, rest // radix
        turns = _turns(longer, np.arange(radix), size)
        parts = [np.concatenate(pair, -1) for pair in ((turns.real, -turns.imag), (turns.imag, turns.real))]
        joining = np.stack(parts, part_axis).reshape(len(bins), 2 * radix, -1)  # [bin, outputs, part and DFT]
        x = x.new_tensor(joining) @ x.reshape(-1, len(bins), 2 * radix, rest)
        bins = longer.ravel()
    energies = (x * x).reshape(-1, len(bins) // last, 2, last * count).sum(2).reshape(-1, len(bins), count)
    rows = np.unique(np.minimum(bins, n_fft - bins), return_index=True)[1]
    return energies.index_select(1, torch.tensor(rows, device=x.device))
