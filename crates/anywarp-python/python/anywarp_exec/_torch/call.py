"""Runs one call of an operator on the host.

Each CUDA argument is shown to the CPU kernel as a CPU tensor over the very same bytes, so arguments
that share memory still do, and nothing is copied. Only new results are copied to the device.
"""

from collections.abc import Sequence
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
        if self.schema.waits_for_stream(self.arguments):
            torch.cuda.current_stream(self.device).synchronize()
        self.borrow(list(self.uses.values()))
        results = self._compute_resizing()

        originals = {id(self.views[key]): use.tensor for key, use in self.uses.items()}
        stores = self._resize_outputs()

        def to_device(result: Tensor) -> Tensor:
            if id(result) in originals:
                return originals[id(result)]
            if result.layout != torch.strided or result.is_nested or result.is_quantized:
                return result.to(self.device)
            tensor = self.allocate_like(result)
            stores.append((tensor, result))
            return tensor

        results = map_tensors(to_device, results)
        if stores:
            self.borrow([Use(tensor, is_read=False, is_written=True) for tensor, _ in stores])
        for tensor, values in stores:
            self.store(tensor, values)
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
                self.views[id(tensor)] = _empty_like(tensor, _HOST)

    def compute(self) -> Any:
        """Run the kernel on the views."""
        arguments = map_tensors(lambda it: self.views.get(id(it), it), self.arguments)
        if "device" in arguments:
            arguments["device"] = _HOST
        if "generator" in self.schema.names:
            seed = generators.next_seed(arguments.get("generator"))
            arguments["generator"] = generators.on_host(seed)
        return self.kernel(**arguments)

    def allocate_like(self, result: Tensor) -> Tensor:
        return _empty_like(result, self.device)

    def store(self, tensor: Tensor, values: Tensor) -> None:
        self.views[id(tensor)].copy_(values)

    def uses_with_bytes(self) -> list[Use]:
        return [use for use in self.uses.values() if use.tensor.numel()]

    def _compute_resizing(self) -> Any:
        try:
            return self.compute()
        except RuntimeError as error:
            if "storage that is not resizable" not in str(error):
                raise
        # A view cannot outgrow the device's memory, so the kernel gets copies of its outputs.
        outputs = [use for use in self.uses.values() if use.is_written]
        self.borrow(outputs)
        for output in outputs:
            self.views[id(output.tensor)] = self.views[id(output.tensor)].clone()
        return self.compute()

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


def _empty_like(tensor: Tensor, device: torch.device) -> Tensor:
    # An expanded result could not be written, and so is made dense.
    if 0 in tensor.stride():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
