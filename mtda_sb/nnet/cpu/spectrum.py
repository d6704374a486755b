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
    rows = F.pad(wav, (0, hop))[:, : (count + pieces - 1) * hop].unflatten(1, (-1, hop))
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


def energies_by_products(frames: Tensor, n_fft: int) -> Tensor:
    """[batch, n_fft / 2 + 1, frames], by one step of Cooley and Tukey's FFT as two matrix products.

    ONNX Runtime's own DFT is slow and loses the quiet bins, and one whole DFT matrix is ten times the work.
    Sample `a * inner + b` reaches bin `c + outer * d` through a sum over a, and then one over b. The input is
    real, so the bins whose c is above `outer / 2` mirror others, and are not computed.
    """
    inner = max(size for size in range(1, math.isqrt(n_fft // 2) + 1) if n_fft % size == 0)
    outer, (_, count, length) = n_fft // inner, frames.shape
    a, b, c = np.arange(math.ceil(length / inner)), np.arange(inner), np.arange(outer // 2 + 1)
    bins = c[:, None] + outer * b
    over_a, over_b = _turns(c, a, outer), _turns(bins, b, n_fft)
    first = np.stack([over_a.real, over_a.imag], 1).reshape(-1, len(a))  # [c and part, a]
    second = np.block([[over_b.real, -over_b.imag], [over_b.imag, over_b.real]])  # [c, part and d, part and b]
    rows = np.unique(np.minimum(bins, n_fft - bins), return_index=True)[1]

    x = F.pad(frames, (0, len(a) * inner - length)).mT.reshape(-1, len(a), inner * count)
    x = (x.new_tensor(first) @ x).reshape(-1, len(c), 2 * inner, count)
    x = x.new_tensor(second) @ x
    energies = (x * x).reshape(-1, len(c), 2, inner * count).sum(2).reshape(-1, bins.size, count)
    return energies.index_select(1, torch.tensor(rows, device=x.device))
