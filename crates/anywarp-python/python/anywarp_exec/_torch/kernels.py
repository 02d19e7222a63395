"""Kernels on CPU tensors, for what only PyTorch's GPU kernels can do.

Each takes its operator's arguments by their names in the schema.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from anywarp_exec._torch import generators
from anywarp_exec._torch.arguments import Kernel

aten = torch.ops.aten


def _dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    mask = torch.ones_like(input, dtype=torch.bool)
    if train is False:
        return input.clone(), mask
    mask.bernoulli_(1 - p, generator=generators.on_host(generators.next_seed()))
    return input * mask * (1 / (1 - p) if p < 1 else 0), mask


def _softmax(operator: Kernel, self: Tensor, dim: int, half_to_float: bool, **out: Tensor) -> Any:
    return operator(self.float() if half_to_float else self, dim, False, **out)


def _softmax_backward(
    operator: Kernel, grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype
) -> Tensor:
    return operator(grad_output, output, dim, output.dtype).to(input_dtype)


def _product_with_type(
    operator: Kernel, out_dtype: torch.dtype, out: Tensor | None = None, **arguments: Any
) -> Tensor:
    wide = torch.promote_types(out_dtype, torch.float32)
    widened = {name: it.to(wide) if torch.is_tensor(it) else it for name, it in arguments.items()}
    result = operator(**widened).to(out_dtype)
    return result if out is None else out.resize_(result.shape).copy_(result)


def _histogram(self: Tensor, **arguments: Any) -> Tensor:
    if self.is_floating_point():
        return aten.histc(self, **arguments)
    return aten.histc(self.double(), **arguments).to(self.dtype)


def _cudnn_grid_sample(self: Tensor, grid: Tensor) -> Tensor:
    # cuDNN is chosen only for bilinear sampling, with zeros outside and aligned corners.
    return aten.grid_sampler_2d(self, grid, 0, 0, True)


def _cudnn_grid_sample_backward(self: Tensor, grid: Tensor, grad_output: Tensor) -> Any:
    return aten.grid_sampler_2d_backward(grad_output, self, grid, 0, 0, True, [True, True])


KERNELS: dict[str, Kernel] = {
    "cudnn_grid_sampler": _cudnn_grid_sample,
    "cudnn_grid_sampler_backward": _cudnn_grid_sample_backward,
    "histc": _histogram,
    "native_dropout": _dropout,
}
for _name in ("_softmax", "_log_softmax"):
    _family = getattr(aten, _name)
    KERNELS[_name] = KERNELS[f"{_name}.out"] = functools.partial(_softmax, _family)
    _backward = f"{_name}_backward_data"
    KERNELS[_backward] = functools.partial(_softmax_backward, getattr(aten, _backward))
for _name in ("addmm", "baddbmm", "bmm", "mm"):
    _product = functools.partial(_product_with_type, getattr(aten, _name).default)
    KERNELS[f"{_name}.dtype"] = KERNELS[f"{_name}.dtype_out"] = _product
