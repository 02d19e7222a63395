"""What a call needs to know about its operator."""

import torch

from anywarp_exec._torch.arguments import Arguments

# The batch norms update these while training, although their oldest schemas do not say so.
_UNDECLARED_WRITES = frozenset({"running_mean", "running_var"})
_UPDATES_STATISTICS = ("native_batch_norm", "cudnn_batch_norm", "batch_norm_update_stats")

# The arguments for which CUDA kernels accept a CPU tensor that has dimensions.
_MAY_BE_ON_HOST = {
    "_ctc_loss": ("targets", "input_lengths", "target_lengths"),
    "_ctc_loss_backward": ("targets", "input_lengths", "target_lengths"),
    "_fused_adagrad_": ("lr",),
    "_fused_adam_": ("lr",),
    "_fused_adamw_": ("lr",),
    "_fused_sgd_": ("lr",),
    "_index_put_impl_": ("indices",),
    "_nested_from_padded": ("cpu_nested_shape_example",),
    "bernoulli_": ("p",),
    "index": ("indices",),
}


class Schema:
    def __init__(self, operator: torch._ops.OpOverload) -> None:
        self.operator = operator
        # Such as `add`, for `aten::add.Tensor`.
        self.family: str = operator._schema.name.removeprefix("aten::")
        self.kernel_name = operator._schema.name.encode()
        parameters = operator._schema.arguments
        self.names = [it.name for it in parameters]
        self.may_be_on_host = _MAY_BE_ON_HOST.get(self.family, ())
        self._written = frozenset(it.name for it in parameters if it.is_write)
        takes_numbers = torch._C._should_allow_numbers_as_tensors(self.family)
        self._only_tensors = [
            it.name for it in parameters if not takes_numbers and str(it.type) == "Tensor"
        ]
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        self._reads_back = not tags.isdisjoint(operator.tags)

    def bind(self, positional: tuple[object, ...], named: Arguments) -> Arguments:
        """Name the arguments that the dispatcher gave."""
        arguments = dict(zip(self.names, positional, strict=False)) | named
        # The dispatcher turns a tensor that was made from a number back into one.
        for name in self._only_tensors:
            number = arguments[name]
            if isinstance(number, int | float | complex):
                other = next(it for it in positional if isinstance(it, torch.Tensor))
                dtype = torch.result_type(other, number)
                arguments[name] = torch.scalar_tensor(number, dtype=dtype)
        return arguments

    def written(self, arguments: Arguments) -> frozenset[str]:
        """The names of the arguments that a call may change."""
        if self.family in _UPDATES_STATISTICS and arguments.get("training", True):
            return self._written | _UNDECLARED_WRITES
        return self._written

    def waits_for_stream(self, arguments: Arguments) -> bool:
        """Whether the host would need a result from the GPU, as for the length of `nonzero`."""
        if self.family == "index":
            masks = (torch.bool, torch.uint8)
            indices = [it for it in arguments["indices"] if it is not None]
            return any(it.is_cuda and it.dtype in masks for it in indices)
        return self._reads_back and arguments.get("output_size") is None
