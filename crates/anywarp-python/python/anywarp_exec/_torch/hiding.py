"""Hides this package's Python from the parts of PyTorch that would take it for the program's."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import DispatchKey

_INCLUDED_KEYS = torch._C.DispatchKeySet(DispatchKey.BackendSelect)
_EXCLUDED_KEYS = functools.reduce(
    torch._C.DispatchKeySet.add,
    [
        DispatchKey.AutocastCPU,
        DispatchKey.AutocastCUDA,
        DispatchKey.AutogradFunctionality,
        DispatchKey.AutogradNestedTensor,
        DispatchKey.AutogradOther,
    ],
    torch._C.DispatchKeySet(DispatchKey.ADInplaceOrView),
)


@contextlib.contextmanager
def as_kernel() -> Iterator[None]:
    """Hide calls from the program's autograd, autocast and modes, which have had their turn."""
    with (
        torch._C._ForceDispatchKeyGuard(_INCLUDED_KEYS, _EXCLUDED_KEYS),
        torch._C.DisableTorchFunction(),
    ):
        yield


def never_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep `torch.compile` out of a function that its graph breaks may reach.

    `torch.compiler.disable` does the same, but takes a second to import the compiler.
    """

    def call(*positional: Any, **named: Any) -> Any:
        return function(*positional, **named)

    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(call.__code__, frames._FrameExecStrategy(skip, skip))
    return call
