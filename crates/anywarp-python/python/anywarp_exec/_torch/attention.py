"""The three fused back ends of `scaled_dot_product_attention`, on CPU tensors.

PyTorch chooses among them as it does on a GPU. They compute the same function, and differ in the
results that they keep for the backward pass. Those have the GPU's shapes and strides here, because
`torch.compile` relies on them.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from anywarp_exec._torch import generators
from anywarp_exec._torch.arguments import Kernel

# The memory-efficient kernel pads these rows.
_LOG_SUM_EXP_ALIGNMENT = 32
_BIAS_ALIGNMENT = 16
# Two of its three kinds of mask.
_NO_MASK = 0
_MASK_ALIGNED_RIGHT = 2


@dataclass
class _Attention:
    """One call. Tensors are indexed by batch, head, token and feature."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_bias: Tensor | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    # Whether a causal mask's diagonal ends at the last key, instead of starting at the first.
    aligns_right: bool = False
    seed: int = 0

    def forward(self) -> tuple[Tensor, Tensor]:
        """Give the output, and the logarithm of each softmax's denominator."""
        if self.dropout_p > 0:
            self.seed = generators.next_seed()
        elif self._suits_cpu_kernel():
            fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
            inputs = self.query, self.key, self.value
            output, sums = fused(
                *inputs, is_causal=self.is_causal, attn_mask=self.attn_bias, scale=self.scale
            )
            return output, sums
        scores = self._scores()
        weights = self._softmax(scores) * self._dropout(scores)
        return weights @ self._for_each_head(self.value), scores.logsumexp(-1)

    def backward(self, grad_out: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Give the gradients of the query, the key, the value and the bias."""
        grad_out = grad_out.float()
        weights = self._softmax(self._scores())
        dropout = self._dropout(weights)
        grad_weights = grad_out @ self._for_each_head(self.value).mT * dropout
        grad_scores = weights * (grad_weights - (grad_weights * weights).sum(-1, keepdim=True))
        grad_query = grad_scores @ self._for_each_head(self.key) * self._scale()
        grad_key = _sum_groups(grad_scores.mT @ self.query.float() * self._scale(), self.key)
        grad_value = _sum_groups((weights * dropout).mT @ grad_out, self.value)
        return grad_query, grad_key, grad_value, grad_scores

    def _suits_cpu_kernel(self) -> bool:
        is_shifted = self.is_causal and self._diagonal() != 0
        return self.key.shape == self.value.shape and self.query.numel() > 0 and not is_shifted

    def _diagonal(self) -> int:
        return int(self.key.size(2) - self.query.size(2)) if self.aligns_right else 0

    def _scale(self) -> float:
        return float(self.query.size(-1) ** -0.5 if self.scale is None else self.scale)

    def _for_each_head(self, shared: Tensor) -> Tensor:
        return shared.float().repeat_interleave(self.query.size(1) // shared.size(1), 1)

    def _scores(self) -> Tensor:
        scores = self.query.float() @ self._for_each_head(self.key).mT * self._scale()
        if self.attn_bias is not None:
            scores += self.attn_bias
        if self.is_causal:
            later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(self._diagonal() + 1)
            scores.masked_fill_(later, -torch.inf)
        return scores

    @staticmethod
    def _softmax(scores: Tensor) -> Tensor:
        # A row that is wholly masked gives zeros.
        return torch.ops.aten._safe_softmax(scores, -1)

    def _dropout(self, weights: Tensor) -> Tensor | float:
        if self.dropout_p in (0, 1):
            return 1 - self.dropout_p
        kept = torch.empty(weights.shape)
        kept.bernoulli_(1 - self.dropout_p, generator=generators.on_host(self.seed))
        return kept / (1 - self.dropout_p)


def _sum_groups(gradient: Tensor, shared: Tensor) -> Tensor:
    return gradient.unflatten(1, (shared.size(1), -1)).sum(2)


def _in_layout_of(model: Tensor, values: Tensor) -> Tensor:
    if model.shape == values.shape:
        return torch.empty_like(model).copy_(values)
    order = sorted(range(4), key=lambda axis: model.stride(axis) or torch.inf)[::-1]
    return torch.empty_permuted(values.shape, order, dtype=model.dtype).copy_(values)


def _tokens_first(model: Tensor, values: Tensor) -> Tensor:
    return torch.empty_permuted(values.shape, (0, 2, 1, 3), dtype=model.dtype).copy_(values)


def _padded(values: Tensor, alignment: int) -> Tensor:
    return torch.nn.functional.pad(values, (0, -values.size(-1) % alignment))


def _parse(arguments: dict[str, Any], **settings: bool) -> _Attention:
    """Take the arguments that matter from a forward or a backward call."""
    known = {name: arguments[name] for name in arguments.keys() & _Attention.__annotations__}
    attention = _Attention(**known, **settings)
    if attention.dropout_p > 0 and "philox_seed" in arguments:
        attention.seed = arguments["philox_seed"].flatten()[0].item()
    return attention


def _flash(**arguments: Any) -> tuple[Any, ...]:
    attention = _parse(arguments, aligns_right=True)
    query = attention.query
    output, sums = attention.forward()
    state = torch.tensor([attention.seed, 0], dtype=torch.uint64)
    unused = torch.zeros((), dtype=torch.uint64)
    lengths = query.size(2), attention.key.size(2)
    kept = None, None, *lengths, state, unused, query.new_empty(0)
    return _in_layout_of(query, output), sums.contiguous(), *kept


def _cudnn(**arguments: Any) -> tuple[Any, ...]:
    attention = _parse(arguments)
    query = attention.query
    output, sums = attention.forward()
    lengths = query.size(2), attention.key.size(2)
    kept = None, None, *lengths, torch.tensor(attention.seed), torch.tensor(0), None
    return _in_layout_of(query, output), sums.contiguous().unsqueeze(-1), *kept


def _efficient(compute_log_sumexp: bool = False, **arguments: Any) -> tuple[Any, ...]:
    attention = _parse(arguments)
    output, sums = attention.forward()
    sums = _padded(sums if compute_log_sumexp else sums[..., :0], _LOG_SUM_EXP_ALIGNMENT)
    kept = torch.tensor(attention.seed), torch.tensor(0)
    return _tokens_first(attention.query, output), sums.contiguous(), *kept


def _backward(attention: _Attention, grad_out: Tensor) -> tuple[Tensor, ...]:
    inputs = attention.query, attention.key, attention.value
    return tuple(map(_in_layout_of, inputs, attention.backward(grad_out)))


def _flash_backward(grad_out: Tensor, **arguments: Any) -> tuple[Tensor, ...]:
    return _backward(_parse(arguments, aligns_right=True), grad_out)


def _cudnn_backward(grad_out: Tensor, **arguments: Any) -> tuple[Tensor, ...]:
    return _backward(_parse(arguments), grad_out)


def _efficient_backward(
    grad_out_: Tensor, grad_input_mask: list[bool], **arguments: Any
) -> tuple[Any, ...]:
    attention = _parse(arguments)
    *gradients, grad_scores = attention.backward(grad_out_)
    grad_bias = None
    if attention.attn_bias is not None and grad_input_mask[3]:
        grad_bias = grad_scores.sum_to_size(attention.attn_bias.shape).to(attention.attn_bias.dtype)
        grad_bias = _padded(grad_bias, _BIAS_ALIGNMENT)[..., : grad_bias.size(-1)]
    return *(_tokens_first(attention.query, it) for it in gradients), grad_bias


def _with_heads_first(arguments: dict[str, Any]) -> dict[str, Any]:
    """Convert a call of the memory-efficient kernel's own operator, which puts tokens first."""
    for name in ("cu_seqlens_q", "seqlen_k", "window_size"):
        if arguments.get(name) is not None:
            raise NotImplementedError(f"attention with {name} cannot run under `anywarp exec`")
    swapped = arguments.keys() & {"grad_out_", "query", "key", "value"}
    return arguments | {
        **{name: arguments[name].transpose(1, 2) for name in swapped},
        "attn_bias": arguments["bias"],
        "is_causal": arguments["custom_mask_type"] != _NO_MASK,
        "aligns_right": arguments["custom_mask_type"] == _MASK_ALIGNED_RIGHT,
    }


def _inner_efficient(**arguments: Any) -> tuple[Any, ...]:
    output, *kept = _efficient(**_with_heads_first(arguments))
    return output.transpose(1, 2), *kept, output.size(2), arguments["key"].size(1)


def _inner_efficient_backward(bias_requires_grad: bool, **arguments: Any) -> tuple[Any, ...]:
    mask = [True, True, True, bias_requires_grad]
    gradients = _efficient_backward(grad_input_mask=mask, **_with_heads_first(arguments))
    return *(it.transpose(1, 2) for it in gradients[:3]), gradients[3]


KERNELS: dict[str, Kernel] = {
    "_efficient_attention_backward": _inner_efficient_backward,
    "_efficient_attention_forward": _inner_efficient,
    "_scaled_dot_product_cudnn_attention": _cudnn,
    "_scaled_dot_product_cudnn_attention_backward": _cudnn_backward,
    "_scaled_dot_product_efficient_attention": _efficient,
    "_scaled_dot_product_efficient_attention_backward": _efficient_backward,
    "_scaled_dot_product_flash_attention": _flash,
    "_scaled_dot_product_flash_attention_backward": _flash_backward,
}
