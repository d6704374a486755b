"""BEATs' positional convolution as products of spectra. Its kernel of 128 makes that a sixth of the work."""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mtda_sb.nnet.cpu import fast

SHORTEST_KERNEL = 64


def _kernel_spectra(weight: Tensor, groups: int) -> Tensor:
    """[bins * groups, inputs, outputs]"""
    spectra = torch.fft.rfft(weight[:, :, 0].flip(-1), 2 * weight.shape[3]).unflatten(0, (groups, -1))
    return spectra.permute(3, 0, 2, 1).flatten(0, 1).contiguous()


@lru_cache(maxsize=1)
def _frozen_spectra(weight: Tensor, version: int, groups: int) -> Tensor:
    """`version` changes whenever the weight does."""
    return _kernel_spectra(weight, groups)


def convolve_tokens(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """[batch, tokens, width] through a grouped convolution of one row, which pads by half its kernel."""
    (batch, tokens, width), kernel = x.shape, conv.kernel_size[1]
    if not fast.applies(x) or kernel < SHORTEST_KERNEL:
        # As a channels-last image of one row, the tokens reach the convolution without a copy.
        return conv(x[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0, :tokens].contiguous()
    # Overlap-save: each block of two kernels' length gives one kernel's length of outputs.
    blocks = -(-tokens // kernel)
    padded = F.pad(x, (0, 0, kernel // 2, (blocks + 1) * kernel - tokens - kernel // 2))
    spectra = torch.fft.rfft(padded.unfold(1, 2 * kernel, kernel)).view(batch * blocks, conv.groups, -1, kernel + 1)
    # Inference tensors have no version, and a backward pass cannot use the spectra that were cached as such.
    if conv.weight.requires_grad or x.requires_grad or conv.weight.is_inference():
        kernels = _kernel_spectra(conv.weight, conv.groups)
    else:
        kernels = _frozen_spectra(conv.weight, conv.weight._version, conv.groups)
    spectra = spectra.permute(3, 1, 0, 2).flatten(0, 1) @ kernels
    spectra = spectra.unflatten(0, (kernel + 1, -1)).permute(2, 1, 3, 0).reshape(batch, blocks, width, -1)
    return torch.fft.irfft(spectra)[..., kernel - 1 : -1].mT.flatten(1, 2)[:, :tokens] + conv.bias
