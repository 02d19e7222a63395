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


def _softmax(
    operator: Kernel, self: Tensor, dim: int, half_to_float: bool, out: Tensor | None = None
) -> Tensor:
    # The CPU's kernel rounds a half's logarithm of the sum, and a GPU's rounds only the result.
    is_half = self.dtype in (torch.float16, torch.bfloat16)
    result = operator(self.float() if is_half else self, dim, False)
    return _deliver(result if half_to_float else result.to(self.dtype), out)


def _softmax_backward(
    operator: Kernel, grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype
) -> Tensor:
    return operator(grad_output, output.to(grad_output), dim, grad_output.dtype).to(input_dtype)


def _log_sigmoid_backward(grad_output: Tensor, self: Tensor, buffer: Tensor) -> Tensor:
    """A GPU's kernel ignores the buffer, in which the CPU's keeps a rounded exponential."""
    return grad_output * torch.sigmoid(-self)


def _product_with_type(
    operator: Kernel, out_dtype: torch.dtype, out: Tensor | None = None, **arguments: Any
) -> Tensor:
    wide = torch.promote_types(out_dtype, torch.float32)
    widened = {name: it.to(wide) if torch.is_tensor(it) else it for name, it in arguments.items()}
    return _deliver(operator(**widened).to(out_dtype), out)


def _histogram(self: Tensor, out: Tensor | None = None, **arguments: Any) -> Tensor:
    counts = aten.histc(self if self.is_floating_point() else self.double(), **arguments)
    return _deliver(counts.to(self.dtype), out)


def _absolute(self: Tensor, out: Tensor) -> Tensor:
    return _deliver(self, out) if self.dtype == torch.bool else aten.abs(self, out=out)


def _trace(self: Tensor) -> Tensor:
    return aten.trace(self.long() if self.dtype == torch.bool else self)


def _sum_without_nans(self: Tensor, **arguments: Any) -> Tensor:
    if not self.is_complex():
        return aten.nansum(self, **arguments)
    return aten.sum(self.masked_fill(self.isnan(), 0), **{"dim": None, **arguments})


def _divide(operator: Kernel, self: Any, other: Any, **options: Any) -> Any:
    """A GPU gives some value for an integer over zero, which a program may then mask out."""
    dtype = torch.result_type(self, other)
    is_true_division = options.get("rounding_mode", "") is None
    if torch.is_tensor(other) and not (
        dtype.is_floating_point or dtype.is_complex or is_true_division
    ):
        other = other.masked_fill(other == 0, 1)
    return operator(self, other, **options)


def _deliver(result: Tensor, out: Tensor | None) -> Tensor:
    return result if out is None else out.resize_(result.shape).copy_(result)


def _cudnn_grid_sample(self: Tensor, grid: Tensor) -> Tensor:
    # cuDNN is chosen only for bilinear sampling, with zeros outside and aligned corners.
    return aten.grid_sampler_2d(self, grid, 0, 0, True)


def _cudnn_grid_sample_backward(self: Tensor, grid: Tensor, grad_output: Tensor) -> Any:
    return aten.grid_sampler_2d_backward(grad_output, self, grid, 0, 0, True, [True, True])


def _each(kernel: Kernel, *names: str) -> dict[str, Kernel]:
    """One kernel for several operators. Its first argument is the family that each belongs to."""
    return {name: functools.partial(kernel, getattr(aten, name.split(".")[0])) for name in names}


KERNELS: dict[str, Kernel] = {
    "abs.out": _absolute,
    "cudnn_grid_sampler": _cudnn_grid_sample,
    "cudnn_grid_sampler_backward": _cudnn_grid_sample_backward,
    "histc": _histogram,
    "histc.out": _histogram,
    "log_sigmoid_backward": _log_sigmoid_backward,
    "nansum": _sum_without_nans,
    "nansum.out": _sum_without_nans,
    "native_dropout": _dropout,
    "trace": _trace,
    **_each(_divide, "div.Tensor_mode", "div.out_mode", "div_.Tensor_mode"),
    **_each(_divide, "floor_divide", "floor_divide.out", "floor_divide_.Tensor"),
    **_each(_divide, "fmod.Tensor", "fmod.Tensor_out", "fmod_.Tensor"),
    **_each(_divide, "remainder.Tensor", "remainder.Tensor_out", "remainder_.Tensor"),
    **_each(_product_with_type, "addmm.dtype", "baddbmm.dtype", "bmm.dtype", "mm.dtype"),
    **_each(_product_with_type, "addmm.dtype_out", "baddbmm.dtype_out"),
    **_each(_product_with_type, "bmm.dtype_out", "mm.dtype_out"),
    **_each(_softmax, "_softmax", "_softmax.out", "_log_softmax", "_log_softmax.out"),
    **_each(_softmax_backward, "_softmax_backward_data", "_log_softmax_backward_data"),
}
