"""Muon (Jordan et al., 2024) for a whole model. PyTorch's own takes neither convolution kernels nor vectors."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

NARROWEST = 16  # a matrix with fewer rows or columns, such as a first kernel or a classifier, is left to Adam


def orthogonalised(matrices: Tensor) -> Tensor:
    """[count, rows, columns] with the same singular vectors, and singular values near 1: five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp_min(1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Adam):
    """Matrices and kernels follow their orthogonalised Nesterov momentum, and decay. Adam moves the rest.

    The update is scaled to the size of Adam's, so that one learning rate serves both.
    """

    def __init__(self, params: Any, lr: float = 1e-3, momentum: float = 0.9, weight_decay: float = 0.05) -> None:
        super().__init__(params, lr, betas=(momentum, 0.99), foreach=True)
        self.momentum, self.decay = momentum, weight_decay

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and min(len(weight), weight[0].numel()) >= NARROWEST:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._move(weights, group["lr"])
        super().step()

    def _move(self, weights: list[Tensor], lr: float) -> None:
        """They have one shape, and share each product."""
        updates = orthogonalised(torch.stack([self._look_ahead(weight).flatten(1) for weight in weights]))
        for weight, update in zip(weights, updates, strict=True):
            weight.mul_(1 - lr * self.decay).add_(update.reshape_as(weight), alpha=-0.2 * lr * max(update.shape) ** 0.5)

    def _look_ahead(self, weight: Tensor) -> Tensor:
        """Takes the gradient away, so that Adam passes over this weight."""
        grad, weight.grad = weight.grad, None
        assert grad is not None
        if not (state := self.state[weight]):
            state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))  # Adam's loader looks for a step
        return grad.lerp(state["momentum"].lerp_(grad, 1 - self.momentum), self.momentum)
