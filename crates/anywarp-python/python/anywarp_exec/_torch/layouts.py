"""Runs operators on sparse and nested tensors, on copies in the host's memory."""

from typing import Any

import torch
from torch import Tensor

from anywarp_exec._torch.arguments import map_tensors, tensors_in

# For each dispatch key, the operators that launch kernels. The rest only call other operators.
OPERATORS = {
    "NestedTensorCUDA": """
        _native_multi_head_attention _nested_tensor_softmax_with_shape _transform_bias_rescale_qkv
        _transformer_encoder_layer_fwd add.Tensor add_.Tensor bmm mul.Tensor mul_.Tensor
        native_layer_norm to_padded_tensor
    """,
    "SparseCUDA": """
        _coalesce _sparse_log_softmax _sparse_log_softmax_backward_data _sparse_mask_projection
        _sparse_softmax _sparse_softmax_backward_data _sparse_sparse_matmul _sparse_sum_backward
        add.Tensor add.out add_.Tensor addmm addmm.out addmm_ bmm bmm.out hspmm hspmm.out
        index_select mul.Tensor mul.out mul_.Tensor sparse_mask
    """,
    "SparseCsrCUDA": """
        _sparse_csr_prod.dim_dtype _sparse_csr_sum.dim_dtype add.Tensor add.out add_.Tensor addmm
        addmm.out addmv.out mm mm.out sparse_sampled_addmm sparse_sampled_addmm.out
    """,
}


def run_on_copies(operator: torch._ops.OpOverload, /, *positional: Any, **named: Any) -> Any:
    originals = {id(it): it for it in tensors_in([*positional, *named.values()]) if it.is_cuda}
    device = next(iter(originals.values())).device
    copies = {key: it.detach().cpu() for key, it in originals.items()}
    positional, named = map_tensors(lambda it: copies.get(id(it), it), (positional, named))
    results = operator(*positional, **named)

    def to_device(result: Tensor) -> Tensor:
        # An operator returns each argument that it writes.
        for key, copy in copies.items():
            if copy is result and operator._schema.is_mutable:
                return _assign(originals[key], result)
        return result.to(device)

    return map_tensors(to_device, results)


def _assign(target: Tensor, values: Tensor) -> Tensor:
    if target.layout == torch.sparse_coo or target.is_nested:
        return target.copy_(values.to(target.device))
    if target.layout == torch.strided:
        return target.resize_(values.shape).copy_(values)
    values = values.to(target.device)
    return target.resize_as_sparse_(values).copy_(values)
