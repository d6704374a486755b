"""What the adapters and the fusion do on one window: the arrays behind the paper's figure 3."""

from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from mtda_sb.nnet.adapters import M3A
from mtda_sb.nnet.fusion import DBMF
from mtda_sb.nnet.model import DualBranchSED


@torch.no_grad()
def look_inside(model: nn.Module, samples: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Two sets of maps by title: each M3A branch's output size in the last block as [bands, time], and each
    DBMF's attention as [encoder time, CNN time]. Both are empty for a model without these parts."""
    outputs: dict[str, np.ndarray] = {}
    attention: dict[str, np.ndarray] = {}
    if not isinstance(model, DualBranchSED) or model.grid is None:
        return outputs, attention
    grid = model.grid.steps, model.grid.bands

    def keep_output(title: str, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        outputs[title] = output[0].norm(dim=-1).view(grid).T.cpu().numpy()

    def keep_attention(title: str, module: nn.Module, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        attention[title] = module.weights(*inputs)[0].mean(0).unflatten(1, grid).sum(-1).T.cpu().numpy()  # type: ignore[operator]

    with ExitStack() as hooks:
        if model.adapters and isinstance(adapter := model.adapters[-1], M3A):
            for index, branch in enumerate(adapter.branches):
                title = ("long-term adapter", "short-term adapter")[index] if index < 2 else f"adapter {index + 1}"
                hooks.enter_context(branch.register_forward_hook(partial(keep_output, title)))
        for (depth, block), fusion in zip(model.meetings, model.fusions, strict=True):
            if isinstance(fusion, DBMF) and fusion.to_cnn is not None:
                title = f"encoder block {depth} to CNN block {block}"
                hooks.enter_context(fusion.to_cnn.register_forward_hook(partial(keep_attention, title)))
        wav = torch.from_numpy(np.pad(samples, (0, model.window_samples))[: model.window_samples])
        model(wav[None].to(next(model.parameters()).device))
    return outputs, attention
