"""PyTorch's own database of operators and inputs, on `cuda` and on the CPU.

Each pair of an operator and a type is a case. A seeded sample of them runs, whose size
`ANYWARP_TORCH_CASES` sets. PyTorch's database needs the package `expecttest`.
"""

import itertools
import os
import random
import re
from typing import Any

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

with pytest.MonkeyPatch.context() as monkeypatch:
    # Importing the database would forbid every later test to change PyTorch's settings.
    monkeypatch.setattr(torch.backends, "disable_global_flags", lambda: None)
    from torch.testing._internal.common_methods_invocations import op_db

TYPES = [torch.float32, torch.float16, torch.bfloat16, torch.complex64, torch.int64, torch.bool]
INPUTS_PER_CASE = 3

# The two devices cannot agree on these, so only their results' shapes are compared.
UNREPEATABLE = re.compile(
    "empty|rand|dropout|normal|bernoulli|uniform|cauchy|exponential|geometric|multinomial|rrelu|"
    "lowrank|fractional|resize|partial_views|attention"
)
# PyTorch refuses a loss that depends on an eigenvector's phase, and the CPU's `renorm` gives NaNs.
NOT_DIFFERENTIATED = re.compile("eig|svd|pca|renorm")
# These are listed for `cuda`, but have no kernel for it.
ONLY_FOR_THE_CPU = re.compile(r"for_cpu|sparse\.mm\.reduce")
# These are limits that the manual states.
UNSUPPORTED = re.compile(r"aten\._flash_attention|linalg\.lu(_factor.*)?$|sampled_addmm")


def cases() -> list[Any]:
    every = [
        pytest.param(operator, dtype, id=f"{operator.full_name}-{dtype}")
        for operator, dtype in itertools.product(op_db, TYPES)
        if dtype in operator.supported_dtypes("cuda")
        and not ONLY_FOR_THE_CPU.search(operator.full_name)
        and not UNSUPPORTED.search(operator.full_name)
    ]
    count = int(os.environ.get("ANYWARP_TORCH_CASES", 500))
    return random.Random(0).sample(every, min(count, len(every)))


def to_host(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().requires_grad_(value.requires_grad)
    return "cpu" if isinstance(value, str | torch.device) and "cuda" in str(value) else value


def results_and_gradients(operator: Any, arguments: Any, options: Any) -> list[Any]:
    def differentiable(tree: Any) -> list[torch.Tensor]:
        tensors = [it for it in tree_leaves(tree) if isinstance(it, torch.Tensor)]
        return [it for it in tensors if it.requires_grad and it.layout == torch.strided]

    results: list[Any] = tree_leaves(operator(*arguments, **options))
    inputs, outputs = differentiable((arguments, options)), differentiable(results)
    if inputs and outputs:
        seeds = [torch.ones_like(it) for it in outputs]
        results += torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)
    return results


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("operator", "dtype"), cases())
def test_results_and_gradients_are_the_cpus(operator: Any, dtype: torch.dtype) -> None:
    requires_grad = (
        operator.supports_autograd
        and dtype in operator.supported_backward_dtypes("cuda")
        and not NOT_DIFFERENTIATED.search(operator.full_name)
    )
    samples = list(itertools.islice(operator.sample_inputs("cuda", dtype, requires_grad), 12))
    for sample in random.Random(0).sample(samples, min(INPUTS_PER_CASE, len(samples))):
        call = (sample.input, *sample.args), sample.kwargs
        on_host = tree_map(to_host, call)
        found = results_and_gradients(operator, *call)
        try:
            expected = results_and_gradients(operator, *on_host)
        except RuntimeError:
            # Only a GPU takes this input, so it is enough that the call succeeds.
            continue
        if UNREPEATABLE.search(operator.full_name):
            found, expected = ([getattr(it, "shape", ()) for it in of] for of in (found, expected))
        # The CPU's transposed convolutions round each partial sum.
        rough = 0.5 if "conv_transpose" in operator.name else 5e-2
        tolerance = rough if dtype.itemsize == 2 else 1e-4
        # A GPU's norms give their statistics in float32.
        checks = {"check_device": False, "check_dtype": "_norm" not in operator.name}
        assert_close(found, expected, atol=tolerance, rtol=tolerance, equal_nan=True, **checks)
