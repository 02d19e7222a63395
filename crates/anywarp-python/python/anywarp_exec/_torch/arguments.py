"""Walks the tensors in an operator's arguments and results, which may be in lists."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

# An operator's arguments, by their names in its schema. Those with default values may be missing.
Arguments = dict[str, Any]
# Computes an operator on CPU tensors. It takes the arguments by name.
Kernel = Callable[..., Any]


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def map_tensors(convert: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, Tensor):
        return convert(value)
    if isinstance(value, dict):
        return {name: map_tensors(convert, item) for name, item in value.items()}
    if isinstance(value, list):
        return [map_tensors(convert, item) for item in value]
    if isinstance(value, tuple):
        return tuple(map_tensors(convert, item) for item in value)
    return value
