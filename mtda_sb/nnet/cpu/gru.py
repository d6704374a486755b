"""A bidirectional GRU that trains faster on the CPU than PyTorch's, with the same weights and outputs."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mtda_sb.nnet.cpu import fast

MOST_FOR_NUMPY = 2**17  # multiply-adds. For more, it would start threads of its own beside PyTorch's.


def _product_for(states: Tensor) -> Callable[[np.ndarray, np.ndarray, np.ndarray], object]:
    """Writes the product of its first two arguments to the third."""
    batch, hidden = states.shape[-2:]
    if batch * 3 * hidden**2 <= MOST_FOR_NUMPY:
        return np.matmul
    return lambda a, b, out: torch.bmm(torch.from_numpy(a), torch.from_numpy(b), out=torch.from_numpy(out))


def _steps(*sequences: Tensor, direction: int = 1) -> Iterator[tuple[np.ndarray, ...]]:
    """Views of one time step. On so few values, NumPy is faster than PyTorch, and wakes no thread."""
    return zip(*(each.numpy()[::direction] for each in sequences), strict=True)


class _Recurrence(torch.autograd.Function):
    """Both directions advance together, and the weights' gradient is one product after the loop.

    inputs: [time, 2, batch, 3 * hidden], the input's share of the reset gate, the update gate and the
    candidate; weight: [2, 3 * hidden, hidden]; bias: [2, 1, 3 * hidden]. Gives [time, 2, batch, hidden].
    """

    @staticmethod
    @np.errstate(all="ignore")  # the trainer reports what is not finite
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        hidden, transposed, offset = weight.shape[2], weight.mT.contiguous().numpy(), bias.numpy()
        gates, candidates = (part.clone() for part in inputs.split(2 * hidden, -1))
        recurrent = torch.empty_like(inputs)
        states = inputs.new_zeros(len(inputs) + 1, *candidates.shape[1:])
        parts = recurrent, *recurrent.split(2 * hidden, -1), gates, *gates.chunk(2, -1), candidates
        steps, product = _steps(*parts, states[:-1], states[1:]), _product_for(states)
        for whole, for_gates, for_candidate, both, reset, update, candidate, old, new in steps:
            product(old, transposed, whole)
            whole += offset
            np.reciprocal(1 + np.exp(-(both + for_gates)), out=both)
            np.tanh(candidate + reset * for_candidate, out=candidate)
            np.add(candidate, update * (old - candidate), out=new)
        ctx.save_for_backward(weight, gates, candidates, recurrent[..., 2 * hidden :], states)
        return states[1:]

    @staticmethod
    @np.errstate(all="ignore")
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        weight, gates, candidate, for_candidate, states = ctx.saved_tensors
        reset, update = gates.chunk(2, -1)
        # How the new state moves with each of the three recurrent terms.
        to_candidate = (1 - update) * (1 - candidate.square())
        to_reset = to_candidate * for_candidate * reset * (1 - reset)
        to_update = (states[:-1] - candidate) * update * (1 - update)
        slopes = torch.stack([to_reset, to_update, to_candidate * reset], -2)
        grad_states, grad_recurrent = grad.clone(memory_format=torch.contiguous_format), slopes.flatten(-2)
        steps = _steps(grad_states, slopes, grad_recurrent, update, direction=-1)
        product, matrix, carried = _product_for(states), weight.numpy(), np.zeros(grad.shape[1:], np.float32)
        for state, slope, flat, kept in steps:
            state += carried
            slope *= state[..., None, :]  # in place, `slopes` becomes `grad_recurrent`
            product(flat, matrix, carried)
            carried += state * kept
        grad_inputs = torch.cat([slopes[..., :2, :].flatten(-2), grad_states * to_candidate], -1)
        grad_weight = torch.einsum("tdbg,tdbh->dgh", grad_recurrent, states[:-1])
        return grad_inputs, grad_weight, grad_recurrent.sum((0, 2))[:, None]


def _as_onnx_operator(x: Tensor, weight_in: Tensor, weight: Tensor, biases: Tensor) -> Tensor:
    """The exporter would trace every step before it writes this one operator. ONNX has the update gate first."""
    hidden = weight.shape[2]

    def reordered(values: Tensor) -> Tensor:
        reset, update, candidate = values.chunk(3, 1)
        return torch.cat([update, reset, candidate], 1)

    inputs = x.transpose(0, 1), reordered(weight_in), reordered(weight), torch.cat([*map(reordered, biases)], 1)
    settings: Any = {"hidden_size": hidden, "direction": "bidirectional", "linear_before_reset": 1}
    states = torch.onnx.ops.symbolic("GRU", inputs, settings, dtype=x.dtype, shape=(x.shape[1], 2, x.shape[0], hidden))
    return states.permute(2, 0, 1, 3).flatten(2)


def run_bigru(gru: nn.GRU, x: Tensor) -> Tensor:
    """`gru(x)[0]` for a batch-first bidirectional GRU without dropout."""
    if not fast.applies(x) and not torch.onnx.is_in_onnx_export():
        return gru(x)[0]
    for layer in range(gru.num_layers):
        weight_in, bias_in, weight, bias = (
            torch.stack([getattr(gru, f"{name}_l{layer}{direction}") for direction in ("", "_reverse")])
            for name in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
        )
        if torch.onnx.is_in_onnx_export():
            x = _as_onnx_operator(x, weight_in, weight, torch.stack([bias_in, bias]))
            continue
        onward, backward = fast.linear(x, weight_in.flatten(0, 1), bias_in.flatten()).transpose(0, 1).chunk(2, -1)
        states = _Recurrence.apply(torch.stack([onward, backward.flip(0)], 1), weight, bias[:, None])
        x = torch.cat([states[:, 0], states[:, 1].flip(0)], -1).transpose(0, 1).contiguous()
    return x
