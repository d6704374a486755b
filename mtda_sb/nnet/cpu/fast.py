"""Matrix products through oneDNN. This is the only module that uses a private PyTorch operator.

PyTorch's float32 `linear` calls MKL, which leaves AVX-512 unused on AMD processors and is then half as fast as
oneDNN. With AVX2 alone, MKL is the faster. So the public operator takes over there, as on other devices, types and
PyTorch builds, under autocast, and during export.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ACTIVATIONS = {"none": lambda x: x, "relu": F.relu_, "gelu": F.gelu}
SMALLEST_PRODUCT = 2**22  # multiply-adds below which oneDNN's set-up costs more than it saves


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    algorithm = "none" if activation == "gelu" else ""  # "none" asks for the exact GELU
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], algorithm)


def _operator_works() -> bool:
    x = torch.linspace(-1, 1, 12, dtype=torch.float32, device="cpu").view(3, 4)
    try:
        return torch.allclose(_onednn(x, x, x[:, 0].clone(), "gelu"), F.gelu(F.linear(x, x, x[:, 0])), atol=1e-5)
    except (AttributeError, RuntimeError, TypeError):
        return False


_enabled = True
_use_onednn = torch.backends.cpu.get_cpu_capability() == "AVX512" and _operator_works()


@contextmanager
def public_operators() -> Iterator[None]:
    """Within this block, the networks use only operators that exporters and operation counters know."""
    global _enabled
    before, _enabled = _enabled, False
    try:
        yield
    finally:
        _enabled = before


def applies(x: Tensor) -> bool:
    """Whether the CPU's tuned paths may be used for this tensor."""
    return (
        _enabled
        and x.device.type == "cpu"
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not torch.compiler.is_compiling()
    )


def onednn_pays(multiply_adds: int) -> bool:
    return _use_onednn and multiply_adds >= SMALLEST_PRODUCT


def _gradients(grad: Tensor, x: Tensor, weight: Tensor, needed: Sequence[bool]) -> tuple[Tensor | None, ...]:
    """Of x @ weight.T + bias, for x, the weight and the bias. The private operator has none of its own."""
    grad, grad_weight = grad.contiguous(), None
    if needed[1] and min(weight.shape) < 64:
        grad_weight = grad.t() @ x
    elif needed[1]:  # oneDNN copies its first operand when it is transposed, so that is the narrower one
        grad_weight = _onednn(x.t(), grad.t()).t() if x.shape[1] < grad.shape[1] else _onednn(grad.t(), x.t())
    return _onednn(grad, weight.t()) if needed[0] else None, grad_weight, grad.sum(0) if needed[2] else None


class _Product(torch.autograd.Function):
    """[rows, in] x [out, in] -> [rows, out]"""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        return _onednn(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        return _gradients(grad, x, weight, ctx.needs_input_grad)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    """activation(x @ weight.T + bias)"""
    if not (applies(x) and onednn_pays(x.numel() * len(weight))):
        return ACTIVATIONS[activation](F.linear(x, weight, bias))
    if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (x, weight, bias)):
        rows = _Product.apply(x.reshape(-1, x.shape[-1]).contiguous(), weight, bias)
        return ACTIVATIONS[activation](rows.view(*x.shape[:-1], -1))
    return _onednn(x, weight, bias, activation)


class Linear(nn.Linear):
    """`torch.nn.Linear` on the faster operator, with an activation that is fused where possible."""

    def __init__(self, inputs: int, outputs: int, activation: str = "none", zero: bool = False) -> None:
        super().__init__(inputs, outputs)
        self.activation = activation
        if zero:
            nn.init.zeros_(self.weight)
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias, self.activation)
