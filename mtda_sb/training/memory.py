"""How many windows one forward and backward pass can take."""

import psutil
import torch
from torch import Tensor

from mtda_sb.nnet.model import DualBranchSED
from mtda_sb.utils.weights import running_statistics

CPU_WINDOWS = 10
LARGE_MODEL = 10**7  # weights
PROBE_WINDOWS = 2
USABLE_SHARE = 0.8
PEAK_OVER_KEPT = 2  # for the teacher's pass, the backward pass's own arrays and fragmentation
COPIES_OF_TRAINABLE = 4  # the gradients, two moments, and the optimiser's scratch space


def kept_bytes_per_window(model: DualBranchSED) -> float:
    """What a forward pass keeps for the backward pass. The model and the random numbers stay as they were."""
    device = next(model.parameters()).device
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor

    statistics = [(buffer, buffer.clone()) for buffer in running_statistics(model)]
    same_random_numbers = torch.random.fork_rng([device] if device.type == "cuda" else [])
    with same_random_numbers, torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(0.1 * torch.randn(PROBE_WINDOWS, model.window_samples, device=device))
    for buffer, before in statistics:
        buffer.copy_(before)
    return sum(kept.values()) / PROBE_WINDOWS


def windows_that_fit(model: DualBranchSED, free_bytes: float) -> int:
    trainable = sum(weight.nbytes for weight in model.parameters() if weight.requires_grad)
    room = USABLE_SHARE * free_bytes - COPIES_OF_TRAINABLE * trainable
    return max(1, int(room / (PEAK_OVER_KEPT * kept_bytes_per_window(model))))


def choose_micro_batch_size(model: DualBranchSED, device: str) -> int:
    if not device.startswith("cuda"):
        return CPU_WINDOWS
    return windows_that_fit(model, torch.cuda.mem_get_info(device)[0])


def memory_is_short(model: DualBranchSED, device: str, windows: int) -> bool:
    """Whether the encoder's blocks must be computed again in the backward pass. A GPU takes fewer windows instead."""
    if (
        device != "cpu"
        or model.frozen_depths not in ([], [0])
        or sum(map(Tensor.numel, model.parameters())) < LARGE_MODEL
    ):
        return False
    return psutil.virtual_memory().available < windows * PEAK_OVER_KEPT * kept_bytes_per_window(model)
