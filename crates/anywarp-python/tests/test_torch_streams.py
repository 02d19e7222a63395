"""Work follows PyTorch's current stream, its allocator and its graphs."""

import pytest
import torch
from tensors import assert_same, random

from anywarp import Device, kv

pytestmark = pytest.mark.gpu

# About 50 ms, which is far longer than the host takes to queue what follows.
BUSY_CYCLES = 100_000_000


def cache(tensor: torch.Tensor) -> kv.Cache:
    return kv.Cache.from_axes("BLPHTD", tensor)


@pytest.fixture
def values() -> torch.Tensor:
    """Data on the GPU. Loading a kernel may wait for every stream, so this loads ours."""
    tensor = random("BLPHTD", 4).cuda()
    kv.copy(cache(tensor), cache(torch.zeros_like(tensor)))
    torch.cuda.synchronize()
    return tensor


@pytest.mark.parametrize("is_default", [True, False])
def test_a_copy_is_between_pytorchs_kernels(values: torch.Tensor, is_default: bool) -> None:
    src, dst, after = (torch.zeros_like(values) for _ in range(3))
    torch.cuda.synchronize()
    with torch.cuda.stream(None if is_default else torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        src.copy_(values)
        kv.copy(cache(src), cache(dst))
        after.copy_(dst)
        assert not torch.cuda.current_stream().query()
    assert_same(after, values)


def test_a_mover_is_between_pytorchs_kernels(values: torch.Tensor) -> None:
    src, dst, after = (torch.zeros_like(values) for _ in range(3))
    host = torch.zeros_like(values, device="cpu").pin_memory()
    mover = kv.Mover(values.device)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        src.copy_(values)
        mover.copy(cache(src), cache(host))
        mover.copy(cache(host), cache(dst)).wait()
        after.copy_(dst)
    assert_same(after, values)


def test_the_allocator_cannot_reuse_a_source_that_is_in_use(values: torch.Tensor) -> None:
    src = values.clone()
    dst = torch.zeros_like(values)
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(BUSY_CYCLES)
    kv.copy(cache(src), cache(dst), stream=side)
    with_src = torch.cuda.memory_allocated()
    del src
    assert torch.cuda.memory_allocated() == with_src
    torch.zeros_like(values)
    assert_same(dst, values)
    Device(0).synchronize()
    assert torch.cuda.memory_allocated() < with_src


def test_a_cuda_graph_replays_a_copy_with_new_slots(values: torch.Tensor) -> None:
    slots = torch.zeros(8, dtype=torch.int64, device="cuda")
    out = torch.zeros_like(values[:1])
    src = cache(values).slots(slots)
    dst = cache(out)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kv.copy(src, dst)
    for block in (3, 1):
        slots.copy_(torch.arange(8) + 8 * block)
        graph.replay()
        assert_same(out[0], values[block])


def test_a_buffer_is_a_cuda_tensor() -> None:
    tensor = torch.from_dlpack(Device("cuda").alloc(1000))
    assert tensor.is_cuda
    assert tensor.add_(1).sum() == 1000
