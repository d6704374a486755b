"""Muon (Jordan et al., 2024) for a whole model. PyTorch's own takes neither convolution kernels nor vectors."""

from typing import Any

import torch
from torch import Tensor

NARROWEST = 16  # a matrix with fewer rows or columns, such as a first kernel or a classifier, is left to Adam


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1: five Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.t()).t()
    x = matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(5):
        gram = x @ x.t()
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Adam):
    """Matrices and kernels follow their orthogonalised Nesterov momentum, and decay. Adam moves the rest.

    The update is scaled to the size of Adam's, so that one learning rate serves both.
    """

    def __init__(self, params: Any, lr: float = 1e-3, momentum: float = 0.9, weight_decay: float = 0.05) -> None:
        super().__init__(params, lr, betas=(momentum, 0.99))
        self.momentum, self.decay = momentum, weight_decay

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and min(len(weight), weight[0].numel()) >= NARROWEST:
                    self._move(weight, weight.grad, group["lr"])
                    weight.grad = None  # so that Adam passes over it
        super().step()

    def _move(self, weight: Tensor, grad: Tensor, lr: float) -> None:
        if not (state := self.state[weight]):
            state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))  # Adam's loader looks for a step
        ahead = grad.lerp(state["momentum"].lerp_(grad, 1 - self.momentum), self.momentum)
        update = orthogonalised(ahead.flatten(1))
        weight.mul_(1 - lr * self.decay).add_(update.reshape_as(weight), alpha=-0.2 * lr * max(update.shape) ** 0.5)
