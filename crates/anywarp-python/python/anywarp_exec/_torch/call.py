"""Runs one call of an operator on the host.

Each CUDA argument is shown to the CPU kernel as a *view*: a CPU tensor over the very same bytes. So
arguments that share memory still do, and nothing is copied but new results.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from anywarp_exec._torch import driver, generators
from anywarp_exec._torch.arguments import Arguments, Kernel, map_tensors, tensors_in
from anywarp_exec._torch.driver import Use
from anywarp_exec._torch.schema import Schema

_HOST = torch.device("cpu")


class Call:
    def __init__(self, schema: Schema, kernel: Kernel, arguments: Arguments) -> None:
        self.schema = schema
        self.kernel = kernel
        self.arguments = arguments
        # Both are by the `id` of a CUDA tensor.
        self.uses = _uses(schema, arguments)
        self.views: dict[int, Tensor] = {}
        self.device = _common_device(self.uses, arguments)
        self.stream = driver.Stream(self.device.index)

    def run(self) -> Any:
        self.borrow(list(self.uses.values()))
        results = self._compute()

        originals = {id(self.views[key]): use.tensor for key, use in self.uses.items()}
        stores = self._resize_outputs()

        def to_device(result: Tensor) -> Tensor:
            if id(result) in originals:
                return originals[id(result)]
            if result.layout != torch.strided or result.is_nested or result.is_quantized:
                return result.to(self.device)
            tensor = empty_like(result, self.device)
            stores.append((tensor, result))
            return tensor

        results = map_tensors(to_device, results)
        if stores:
            self.borrow([Use(tensor, is_read=False, is_written=True) for tensor, _ in stores])
        for tensor, values in stores:
            self.views[id(tensor)].copy_(values)
        self.stream.record(self.schema.kernel_name, self.uses_with_bytes())
        return results

    def borrow(self, uses: Sequence[Use]) -> None:
        """Give each of some tensors a view."""
        hosts = iter(self.stream.borrow([use for use in uses if use.tensor.numel()]))
        storages: dict[int, torch.UntypedStorage] = {}
        for use in uses:
            tensor = use.tensor
            self.uses[id(tensor)] = use
            if tensor.numel():
                self.views[id(tensor)] = _view(tensor, next(hosts), storages)
            else:
                self.views[id(tensor)] = empty_like(tensor, _HOST)

    def bound_to_views(self) -> Callable[[], Any]:
        """The kernel with its arguments, none of which is a CUDA tensor any more."""

        def to_host(tensor: Tensor) -> Tensor:
            if tensor.is_cuda:
                return self.views[id(tensor)]
            # A number is passed by value, so a graph keeps the value that it has now.
            return tensor.clone() if tensor.dim() == 0 else tensor

        arguments = map_tensors(to_host, self.arguments)
        if "device" in arguments:
            arguments["device"] = _HOST
        if "generator" in self.schema.names:
            return functools.partial(generators.call_seeded, self.kernel, **arguments)
        return functools.partial(self.kernel, **arguments)

    def uses_with_bytes(self) -> list[Use]:
        return [use for use in self.uses.values() if use.tensor.numel()]

    def _compute(self) -> Any:
        try:
            return self.bound_to_views()()
        except RuntimeError as error:
            if "storage that is not resizable" not in str(error):
                raise
        # A view cannot outgrow the device's memory, so the kernel gets copies of its outputs.
        outputs = [use for use in self.uses.values() if use.is_written]
        self.borrow(outputs)
        for output in outputs:
            self.views[id(output.tensor)] = self.views[id(output.tensor)].clone()
        return self.bound_to_views()()

    def _resize_outputs(self) -> list[tuple[Tensor, Tensor]]:
        """Follow the kernel's resizing, and give the outputs that it did not write in place."""
        stores = []
        for tensor, _, is_written in self.uses.values():
            view = self.views[id(tensor)]
            if not is_written:
                continue
            if view.shape != tensor.shape:
                values = view.clone()
                tensor.resize_(values.shape).as_strided_(values.shape, values.stride())
                stores.append((tensor, values))
            elif view.untyped_storage().resizable():
                stores.append((tensor, view))
        return stores


def _uses(schema: Schema, arguments: Arguments) -> dict[int, Use]:
    """The CUDA tensors of a call. A CPU tensor is refused wherever a GPU's kernel refuses it."""
    uses: dict[int, Use] = {}
    written = schema.written(arguments)
    for name, value in arguments.items():
        is_written = name in written
        for tensor in tensors_in(value):
            if tensor.is_cuda:
                if is_written or id(tensor) not in uses:
                    uses[id(tensor)] = Use(tensor, is_read=True, is_written=is_written)
            elif (is_written or tensor.dim() > 0) and name not in schema.may_be_on_host:
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two "
                    f"devices, cuda and {tensor.device}! (when checking argument {name} of "
                    f"{schema.operator})"
                )
    return uses


def _common_device(uses: dict[int, Use], arguments: Arguments) -> torch.device:
    indices = {use.tensor.get_device() for use in uses.values()}
    if len(indices) > 1:
        found = " and ".join(f"cuda:{index}" for index in sorted(indices))
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{found}!"
        )
    index = indices.pop() if indices else arguments["device"].index
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


def _view(tensor: Tensor, host: int, storages: dict[int, torch.UntypedStorage]) -> Tensor:
    """A CPU tensor like `tensor`, whose first element is at `host`."""
    offset = tensor.storage_offset()
    start = host - offset * tensor.itemsize
    # Kernels find arguments that overlap by the identity of their storages.
    if start not in storages:
        size = tensor.untyped_storage().nbytes()
        storages[start] = torch._C._construct_storage_from_data_pointer(start, _HOST, size)
    view = torch.empty(0, dtype=tensor.dtype)
    view.set_(storages[start], offset, tensor.shape, tensor.stride())
    torch._C._set_conj(view, tensor.is_conj())
    torch._C._set_neg(view, tensor.is_neg())
    return view


def empty_like(tensor: Tensor, device: torch.device) -> Tensor:
    # An expanded result could not be written, and so is made dense.
    if 0 in tensor.stride():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
