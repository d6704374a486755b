"""The pipeline around a PyTorch network."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mtda_sb.inference.pipeline import Pipeline, Timebase

CPU_BATCH_SECONDS, GPU_BATCH_SECONDS = 40, 320
MOST_CPU_FRAMES = 1280  # of a batch, so that a model with short frames takes no more memory
GPU_READERS = 4


def on_arrays(function: Callable[[Tensor], Tensor], device: str) -> Callable[[np.ndarray], np.ndarray]:
    @torch.no_grad()
    def network(wav: np.ndarray) -> np.ndarray:
        return function(torch.from_numpy(wav).to(device)).float().cpu().numpy()

    return network


def torch_pipeline(function: Callable[[Tensor], Tensor], model: object, device: str) -> Pipeline:
    """`function` takes [batch, samples] on the device. `model` has the fields of a `Timebase`."""
    clock = Timebase.of(model)
    if device == "cpu":
        frames, readers = min(CPU_BATCH_SECONDS / clock.frame_seconds, MOST_CPU_FRAMES), 1
    else:
        frames, readers = GPU_BATCH_SECONDS / clock.frame_seconds, GPU_READERS
    return Pipeline(on_arrays(function, device), clock, max(1, round(frames / clock.frames)), readers)
