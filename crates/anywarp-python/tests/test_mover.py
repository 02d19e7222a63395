"""Transfers in the background."""

import mmap

import pytest
import torch
from tensors import PLACES, SHAPE, assert_same, place, random, rearrange, zeros

from anywarp import Device, kv


@pytest.mark.parametrize("where", PLACES)
def test_blocks_go_out_and_come_back(device: Device, where: str) -> None:
    pool = place(random("LBHTPD", 8), device)
    host = place(zeros("BLTHPD", 4), device, where)
    pool_cache = kv.Cache(kv.Layout.VLLM_LBHNC, SHAPE, pool)
    host_cache = kv.Cache(kv.Layout.LMCACHE_FUSED, SHAPE, host)
    mover = kv.Mover(device)

    stored = mover.copy(pool_cache.blocks([6, 1]), host_cache.blocks([0, 3]))
    stored.synchronize()
    assert stored.query()
    assert_same(host[[0, 3]], rearrange(pool[:, [6, 1]], "LBHTPD", "BLTHPD"))

    loaded = mover.copy(host_cache.blocks([3, 0]), pool_cache.blocks([2, 4]))
    for layer in range(SHAPE.layers):
        loaded.layer(layer).wait()
        assert torch.equal(pool[layer, [2, 4]], pool[layer, [1, 6]])
    route = {"device": "OnDevice", "pinned": "ZeroCopy", "pageable": "Bounced"}[where]
    assert [report.route for report in loaded.passes] == [route]
    with pytest.raises(IndexError, match="no layer 3"):
        loaded.layer(3)


def test_a_copy_within_the_host_has_arrived_when_it_returns(device: Device) -> None:
    src = random("BLPHTD", 2)
    dst = zeros("BLPHTD", 2)
    arrival = kv.Mover(device).copy(*(kv.Cache.from_axes("BLPHTD", it) for it in (src, dst)))
    assert torch.equal(src, dst)
    arrival.layer(2).synchronize()
    assert arrival.query()


def test_a_pool_that_is_pinned_in_pieces_stays_pinned_for_its_cache(device: Device) -> None:
    memory = torch.frombuffer(mmap.mmap(-1, 4 * SHAPE.block_bytes), dtype=torch.uint8)
    pieces = [device.pin(piece) for piece in memory.chunk(2)]
    pool = place(random("BLPHTD", 4), device)
    src = kv.Cache(kv.Layout.BLOCKS_HND, SHAPE, pool)
    dst = kv.Cache(kv.Layout.BLOCKS_HND, SHAPE, memory)
    mover = kv.Mover(device)
    for _ in range(2):
        memory.zero_()
        arrival = mover.copy(src, dst)
        arrival.synchronize()
        assert arrival.passes[0].route != "Bounced"
        assert_same(memory.view(pool.dtype).view(pool.shape), pool)
        pieces.clear()
        device.synchronize()

    del dst, arrival
    device.synchronize()
    assert device.pin(memory).nbytes == memory.nbytes
