"""A mistake raises an exception that names it, and writes nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import torch
from tensors import SHAPE, place, random, zeros

from anywarp import Device, DeviceError, kv

LAYOUT = kv.Layout.VLLM_LBNHC
POOL = random("LBTHPD", 4)


def cache(arrays: Any = POOL, layout: kv.Layout = LAYOUT, **options: Any) -> kv.Cache:
    return kv.Cache(layout, SHAPE, arrays, **options)


def endless_list() -> list[Any]:
    items: list[Any] = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: cache(b"bytes"), TypeError, "DLPack, not bytes"),
        (lambda: cache([]), ValueError, "must not be empty"),
        (lambda: cache(endless_list()), ValueError, "lists of arrays"),
        (lambda: cache(POOL.half()), ValueError, "says bfloat16, but array 0 is float16"),
        (lambda: cache(POOL[:, :, :, :, :, ::2]), ValueError, r"strides \[.*, 2\].*not contiguous"),
        (lambda: cache(POOL.flatten()[1:]), ValueError, "not a whole number of blocks"),
        (lambda: cache(POOL, block_count=5), ValueError, "5 blocks"),
        (lambda: cache(list(POOL.chunk(3)) * 3), ValueError, "not 9"),
        (lambda: cache(POOL, kv.Layout.VLLM_LBHNC), ValueError, "axes of Layout.VLLM_LBHNC"),
        (lambda: cache(POOL, kv.Layout("BTD")), ValueError, "must name Layer"),
        (lambda: cache(POOL, kv.Layout.strided(kv.Strides(dim=2))), ValueError, "block_count"),
        (lambda: kv.Layout("LBB"), ValueError, "repeat 'B'"),
        (lambda: kv.Cache.from_axes("BTD", POOL), ValueError, "names 3 axes"),
        (lambda: kv.Cache.from_axes("LBTHPD", [POOL[0], POOL[1, 1:]]), ValueError, "alike"),
        (lambda: kv.Cache.from_axes("D", np.zeros(4)[::-1]), ValueError, "negative stride"),
        (lambda: kv.Cache.from_axes("D", torch.zeros(4).long()), ValueError, "int64"),
        (lambda: SHAPE.replace(dtype=torch.int32), ValueError, "torch.int32 is not"),
        (lambda: cache().blocks([-1]), IndexError, "cannot include -1"),
        (lambda: cache().blocks(torch.tensor([1 << 32])), IndexError, "4294967296"),
        (lambda: cache().blocks(torch.ones(2)), ValueError, "vector of integers, not float32"),
        (lambda: cache().slots(torch.ones(2).short()), ValueError, "not int16"),
        (lambda: cache().scales(np.ones(1)), ValueError, "not float64"),
        (lambda: cache().layers(range(0, 3, 2)), ValueError, "step of 1"),
        (lambda: kv.rank_heads(8, 3, 0), ValueError, "8 heads cannot be shared among 3"),
        (lambda: kv.copy_ranges(POOL, POOL, 1, [0], [1 << 40]), IndexError, "elements"),
        (lambda: kv.copy_pairs([(POOL, POOL.half())]), ValueError, "one dtype"),
        (lambda: Device("tpu"), ValueError, "names no device"),
        (lambda: Device("cuda:99"), DeviceError, "."),
        (lambda: Device("cpu").alloc(1 << 62), MemoryError, "do not fit"),
    ],
)
def test_a_bad_description(make: Callable[[], object], error: type[Exception], cause: str) -> None:
    with pytest.raises(error, match=cause):
        make()


@pytest.mark.parametrize(
    ("select", "error", "cause"),
    [
        (lambda dst: dst.blocks([0, 1, 2, 4]), IndexError, r"blocks 4\.\.5"),
        (lambda dst: dst.blocks([0, 1, 2, 2]), ValueError, "block 2 is chosen twice"),
        (lambda dst: dst.blocks([0]), ValueError, "32 tokens, but the destination has 8"),
        (lambda dst: dst.heads(range(2, 6)), IndexError, "heads"),
    ],
)
def test_a_bad_selection_writes_nothing(
    device: Device, select: Callable[[kv.Cache], kv.Cache], error: type[Exception], cause: str
) -> None:
    out = place(zeros("LBTHPD", 4), device)
    for call in (kv.copy, kv.Mover(device).copy):
        with pytest.raises(error, match=cause):
            call(cache(place(POOL, device, "pinned")), select(cache(out)))
    assert not out.any()


def test_two_views_of_one_tensor_are_seen_to_overlap(device: Device) -> None:
    pool = place(POOL, device)
    with pytest.raises(ValueError, match="overlap"):
        kv.copy(cache(pool), cache(pool.view(torch.uint8)))


def test_a_wrong_device_is_named(device: Device) -> None:
    there = place(POOL, device)
    with pytest.raises(ValueError, match=r"one device.*array 2 is .* on the host"):
        cache([there[0], there[1], POOL[2]])
    with pytest.raises(ValueError, match="must be on the host"):
        cache(there).blocks(place(torch.tensor([1]), device))
    with pytest.raises(ValueError, match="pageable"):
        kv.copy(cache(there).slots(torch.arange(32)), cache(place(POOL, device)))
    with pytest.raises(ValueError, match="not on a GPU"):
        kv.copy(cache(), cache(POOL.clone()), stream=0x1234)


def test_a_slot_past_the_end_fails_the_next_wait(device: Device) -> None:
    src = cache(place(POOL, device)).slots(place(torch.tensor([32]), device))
    dst = cache(place(POOL, device)).tokens(range(1))
    with pytest.raises(DeviceError, match="slot"):
        kv.copy(src, dst)
        device.synchronize()
