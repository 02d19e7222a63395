"""Test data in PyTorch, which is also the oracle for what a transfer should give."""

import math

import torch

import anywarp
from anywarp import kv

SHAPE = kv.Shape(layers=3, heads=4, block_size=8, head_dim=32, dtype=torch.bfloat16)

PLACES = ["device", "pinned", "pageable"]


def place(values: torch.Tensor, device: anywarp.Device, where: str = "device") -> torch.Tensor:
    """Copy a tensor to one of `PLACES`. PyTorch allocates it, wherever it can."""
    values = values.contiguous()
    if where == "pageable":
        return values.to("cpu", copy=True)
    if not device.is_cpu:
        return values.to("cuda", copy=True) if where == "device" else values.cpu().pin_memory()
    allocate = device.alloc if where == "device" else device.alloc_pinned
    memory = torch.from_dlpack(allocate(values.nbytes))
    return memory.view(values.dtype).view(values.shape).copy_(values)


def extents(axes: str, blocks: int, shape: kv.Shape = SHAPE) -> list[int]:
    sizes = (blocks, shape.layers, shape.parts, shape.heads, shape.block_size, shape.head_dim)
    return [sizes["BLPHTD".index(axis)] for axis in axes]


def random(axes: str, blocks: int, shape: kv.Shape = SHAPE) -> torch.Tensor:
    sizes = extents(axes, blocks, shape)
    generator = torch.Generator().manual_seed(math.prod(sizes))
    return torch.randn(sizes, generator=generator).to(getattr(torch, shape.dtype))


def zeros(axes: str, blocks: int, shape: kv.Shape = SHAPE) -> torch.Tensor:
    return torch.zeros(extents(axes, blocks, shape), dtype=getattr(torch, shape.dtype))


def rearrange(values: torch.Tensor, axes: str, new_axes: str) -> torch.Tensor:
    return values.permute([axes.index(axis) for axis in new_axes])


def assert_same(found: torch.Tensor, expected: torch.Tensor) -> None:
    """Compare bit for bit, once the GPU's work on either has finished."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    assert found.shape == expected.shape
    assert torch.equal(*(it.cpu().contiguous().view(torch.uint8) for it in (found, expected)))
