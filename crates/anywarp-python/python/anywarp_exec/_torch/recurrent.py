"""Recurrent layers without cuDNN. These functions take CUDA tensors, and autograd follows them."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_cudnn_switch = threading.Lock()


def _layer(operator: torch._ops.OpOverload, *arguments: Any) -> Any:
    """Have PyTorch run a layer one step at a time. Its only switch for that is global."""
    with _cudnn_switch:
        was_enabled = torch._C._get_cudnn_enabled()
        torch._C._set_cudnn_enabled(False)
        try:
            return operator._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *arguments)
        finally:
            torch._C._set_cudnn_enabled(was_enabled)


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates.detach()


def _gru_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_reset, input_update, input_new = _biased(input_gates, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(hidden_gates, hidden_bias).chunk(3, 1)
    new = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return new + (input_update + hidden_update).sigmoid() * (hidden - new), new.detach()


COMPOSITES: dict[str, Callable[..., Any]] = {
    "_thnn_fused_gru_cell": _gru_cell,
    "_thnn_fused_lstm_cell": _lstm_cell,
    **{
        f"{layer}.{form}": functools.partial(_layer, getattr(getattr(torch.ops.aten, layer), form))
        for layer in ("gru", "lstm", "rnn_relu", "rnn_tanh")
        for form in ("data", "input")
    },
}
