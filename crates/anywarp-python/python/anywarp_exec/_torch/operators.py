"""Gives PyTorch's operators their new kernels for the `CUDA` dispatch key."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import DispatchKey, Tensor

from anywarp_exec._torch import attention, graphs, kernels, layouts, memory, precision, recurrent
from anywarp_exec._torch.arguments import Kernel, tensors_in
from anywarp_exec._torch.call import Call
from anywarp_exec._torch.hiding import as_kernel, never_compiled
from anywarp_exec._torch.schema import Schema

# The CUDA kernels of these launch nothing. Some make a copy or a memset, which the checker sees.
_KEPT = frozenset(
    """
    _efficientzerotensor _fused_sdp_choice _local_scalar_dense _nested_view_from_buffer
    _reshape_alias _use_miopen_ctc_loss as_strided is_set_to record_stream resize_ set_ unfold view
    view_as_complex view_as_real zero_
    """.split()  # noqa: SIM905
)

# These have one kernel for all devices, which launches machine code instead of calling operators.
_LAUNCHING_COMPOSITES = ("_convolution", "convolution", "ldexp.Tensor", "ldexp.out", "ldexp_")

_KERNELS = kernels.KERNELS | attention.KERNELS

# The registrations last as long as this does.
_library = torch.library.Library("aten", "IMPL")


def replace_kernels() -> None:
    registered = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    names = [it.removeprefix("aten::") for it in registered if it.startswith("aten::")]
    names = [it for it in names if it.partition(".")[0] not in _KEPT]
    replacements: dict[str, Callable[..., Any]] = {
        **{name: _OnHost(name) for name in (*names, *_LAUNCHING_COMPOSITES)},
        **{name: _checking_memory(name) for name in ("empty.memory_format", "empty_strided")},
        **dict.fromkeys(("_use_cudnn_ctc_loss", "_use_cudnn_ctc_loss.Tensor"), lambda *_: False),
        **recurrent.COMPOSITES,
        "copy_": _Copy(),
    }
    _register("CUDA", replacements)
    _register("AutogradCUDA", recurrent.COMPOSITES)
    for key, listed in layouts.OPERATORS.items():
        _register(key, {name: _on_copies(name) for name in listed.split()})
    # A recurrent layer asks this before it has cuDNN lay out its weights.
    torch.backends.cudnn.is_acceptable = lambda tensor: False
    # Tests use this to hold a stream back, so that a race shows. The checker needs no such help.
    torch._C._cuda_sleep = lambda cycles: None


def _register(key: str, replacements: dict[str, Callable[..., Any]]) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Warning only once for all operators")
        for name, replacement in replacements.items():
            _library.impl(name, never_compiled(replacement), key, allow_override=True)


class _OnHost:
    """A CUDA kernel that runs on the host. It looks its operator up at the first call."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        if self._name.startswith("_foreach") and _spans_devices(positional):
            each_in_turn = DispatchKey.CompositeExplicitAutograd
            return self._schema.operator._op_dk(each_in_turn, *positional, **named)
        with as_kernel():
            call = Call(self._schema, self._kernel, self._schema.bind(positional, named))
            with torch.cuda._DeviceGuard(call.device.index):
                if self._schema.waits_for_stream(call.arguments):
                    torch.cuda.current_stream().synchronize()
                is_captured = torch.cuda.is_current_stream_capturing()
                return graphs.capture(call) if is_captured else call.run()

    @functools.cached_property
    def _schema(self) -> Schema:
        return Schema(_find(self._name))

    @functools.cached_property
    def _kernel(self) -> Kernel:
        kernel = _KERNELS.get(self._name) or _cpu_kernel(self._schema.operator)
        return precision.like_gpu(self._schema, kernel)


class _Copy:
    """PyTorch's own `copy_` wherever that needs only copies of bytes and other operators."""

    def __init__(self) -> None:
        self._on_host = _OnHost("copy_")
        self._native = _native_kernel("copy_")

    def __call__(self, target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
        if target.is_cuda and source.is_cuda and not _is_copy_of_bytes(target, source):
            if source.device != target.device:
                source = source.resolve_conj().resolve_neg().contiguous().to(target.device)
            return self._on_host(target, source)
        return self._native(target, source, non_blocking)


def _spans_devices(arguments: object) -> bool:
    return len({tensor.get_device() for tensor in tensors_in(arguments)}) > 1


def _is_copy_of_bytes(target: Tensor, source: Tensor) -> bool:
    def form(tensor: Tensor) -> tuple[object, ...]:
        return tensor.dtype, tensor.shape, tensor.is_conj(), tensor.is_neg()

    return target.is_contiguous() and source.is_contiguous() and form(target) == form(source)


def _on_copies(name: str) -> Callable[..., Any]:
    return as_kernel()(functools.partial(layouts.run_on_copies, _find(name)))


def _checking_memory(name: str) -> Callable[..., Tensor]:
    native = _native_kernel(name)
    return lambda *positional, **named: memory.check_allocated(native(*positional, **named))


def _native_kernel(name: str) -> Callable[..., Any]:
    """The CUDA kernel that an operator has now."""
    kernel = torch.library.get_kernel(_find(name), "CUDA")
    return functools.partial(kernel.call_boxed, torch._C.DispatchKeySet(DispatchKey.CUDA))


def _cpu_kernel(operator: torch._ops.OpOverload) -> Kernel:
    if torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator.name(), "CPU"):
        kernel: Kernel = operator._op
        return kernel
    decomposition = torch._decomp.decomposition_table.get(operator)
    if decomposition is None:
        raise NotImplementedError(
            f"{operator} cannot run under `anywarp exec`, because PyTorch has only GPU machine "
            "code for it. Use another operator, or leave this test to a GPU."
        )
    # A decomposition's parameters need not have the schema's names.
    names = [it.name for it in operator._schema.arguments if not it.kwarg_only]

    def decomposed(**arguments: Any) -> Any:
        positional = [arguments.pop(name) for name in names if name in arguments]
        return decomposition(*positional, **arguments)

    return decomposed


def _find(name: str) -> torch._ops.OpOverload:
    family, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, family), overload or "default")
