"""Computes in float32 where a GPU's kernel does, and the CPU's would not.

A CPU kernel may lack the 16-bit types, or round its sums and statistics to them, or be very slow.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from anywarp_exec._torch.arguments import Arguments, Kernel, map_tensors, tensors_in
from anywarp_exec._torch.schema import Schema

_HALVES = (torch.float16, torch.bfloat16)
_WIDER = {
    **{dtype.to_complex(): torch.complex64 for dtype in _HALVES},
    **dict.fromkeys(_HALVES, torch.float32),
}

# For each result, the argument whose type it has. With `None` it stays in float32.
_STATISTICS = ("input", None, None)
_GRADIENTS = ("input", "weight", "weight")
_NORMS: dict[str, tuple[str | None, ...]] = {
    "_batch_norm_with_update": (*_STATISTICS, None),
    "_native_batch_norm_legit": _STATISTICS,
    "batch_norm_backward": _GRADIENTS,
    "native_batch_norm": _STATISTICS,
    "native_batch_norm_backward": _GRADIENTS,
    "native_group_norm": ("input", "input", "input"),
    "native_group_norm_backward": ("input", "input", "input"),
    "native_layer_norm": _STATISTICS,
    "native_layer_norm_backward": ("input", "weight", "bias"),
}

# These round their steps to the type of their tensors, where a GPU's round only the result.
_ROUND_EACH_STEP = frozenset({"glu_backward", "log_sigmoid_backward"})

# These are a hundred times slower in a type that the processor has no instructions for.
_PRODUCTS = frozenset({"addbmm", "addmm", "baddbmm", "bmm", "mm", "_addmm_activation"})
_CONVOLUTIONS = frozenset({"convolution", "convolution_backward", "_convolution"})


def like_gpu(schema: Schema, kernel: Kernel) -> Kernel:
    def run(**arguments: Any) -> Any:
        is_imprecise = schema.family in _NORMS or schema.family in _ROUND_EACH_STEP
        if is_imprecise or _is_slow(schema, arguments):
            return _in_float32(schema, kernel, arguments)
        try:
            return kernel(**arguments)
        except RuntimeError as error:
            if not _is_about_a_narrow_type(error):
                raise
        return _in_float32(schema, kernel, arguments)

    return run


def _is_about_a_narrow_type(error: RuntimeError) -> bool:
    text = str(error)
    is_missing = "not implemented for" in text or "support tensors of type" in text
    return is_missing and any(name in text for name in ("Half", "BFloat16", "BComplex32"))


def _is_slow(schema: Schema, arguments: Arguments) -> bool:
    if schema.family not in _PRODUCTS and schema.family not in _CONVOLUTIONS:
        return False
    # A mixture of types must reach the kernel, which refuses it.
    dtypes = {it.dtype for it in tensors_in(list(arguments.values()))}
    return len(dtypes) == 1 and "out_dtype" not in arguments and dtypes <= _slow_types()


@functools.cache
def _slow_types() -> set[torch.dtype]:
    is_fast = {
        torch.float16: torch.ops.mkldnn._is_mkldnn_fp16_supported(),
        torch.bfloat16: torch.ops.mkldnn._is_mkldnn_bf16_supported(),
    }
    return {dtype for dtype in is_fast if not is_fast[dtype]}


def _widened(tensor: Tensor) -> Tensor:
    # The CPU cannot conjugate every narrow type.
    if tensor.is_conj():
        return _widened(tensor.conj()).conj_physical()
    return tensor.to(_WIDER[tensor.dtype])


def _in_float32(schema: Schema, kernel: Kernel, arguments: Arguments) -> Any:
    narrow = {id(it): it for it in tensors_in(list(arguments.values())) if it.dtype in _WIDER}
    if not narrow:
        return kernel(**arguments)
    wide = {key: _widened(it) for key, it in narrow.items()}
    results = kernel(**map_tensors(lambda it: wide.get(id(it), it), arguments))

    for output in tensors_in([arguments.get(name) for name in schema.written(arguments)]):
        if id(output) in wide:
            output.resize_(wide[id(output)].shape).copy_(wide[id(output)])
    originals = {id(wide[key]): it for key, it in narrow.items()}

    def to_type_of(model: Tensor | None, result: Tensor) -> Tensor:
        if id(result) in originals:
            return originals[id(result)]
        if model is None or model.dtype not in _WIDER:
            return result
        if result.dtype == torch.complex64:
            return result.to(model.dtype.to_complex())
        return result.to(model.dtype.to_real()) if result.dtype == torch.float32 else result

    if schema.family not in _NORMS:
        return map_tensors(functools.partial(to_type_of, next(iter(narrow.values()))), results)
    models = [name and arguments.get(name) for name in _NORMS[schema.family]]
    return tuple(
        map_tensors(functools.partial(to_type_of, model), result)
        for model, result in zip(models, results, strict=True)
    )
