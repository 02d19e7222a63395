"""Transfers in the background."""

import mmap

import pytest
import torch
from tensors import PLACES, SHAPE, assert_same, place, random, rearrange, zeros

from anywarp import Device, kv


def cache(tensor: torch.Tensor) -> kv.Cache:
    return kv.Cache.from_axes("BLPHTD", tensor)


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


def test_a_profile_chooses_the_route(device: Device) -> None:
    changes = {"preferred_route": "Staged", "preferred_copy_call": "RowByRow"}
    mover = kv.Mover(device, profile={**changes, "offload": {"target_speed": 0.5}})
    assert changes.items() <= mover.profile.items()
    assert mover.profile["offload"]["target_speed"] == 0.5
    assert kv.Mover(device, profile=mover.profile).profile == mover.profile

    pool = place(random("BLPHTD", 2), device)
    host = place(zeros("BLPHTD", 2), device, "pinned")
    arrival = mover.copy(cache(pool), cache(host))
    arrival.synchronize()
    assert (arrival.passes[0].route, arrival.passes[0].copy_calls) == ("Staged", ["RowByRow"])
    assert_same(host, pool)
    with pytest.raises(ValueError, match="'speed' is not one of zero_copy_speed"):
        kv.JobQueue(device, profile={"onboard": {"speed": 1}})


def test_a_copy_within_the_host_takes_its_turn(device: Device) -> None:
    pool = place(random("BLPHTD", 2), device)
    first = zeros("BLPHTD", 2)
    second = zeros("BLPHTD", 2)
    mover = kv.Mover(device)
    mover.copy(cache(pool), cache(first))
    arrival = mover.copy(cache(first), cache(second))
    arrival.synchronize()
    assert arrival.passes[0].route == "OnHost"
    assert_same(second, pool)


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


@pytest.mark.parametrize("pool_place", ["device", "pageable"])
def test_a_job_moves_several_groups(device: Device, pool_place: str) -> None:
    pools = [place(random("BLPHTD", blocks), device, pool_place) for blocks in (2, 3)]
    hosts = [place(torch.zeros_like(pool), device, "pinned") for pool in pools]
    job = kv.JobQueue(device).submit(zip(map(cache, pools), map(cache, hosts), strict=True))
    job.synchronize()
    assert (job.status, job.error) == ("done", None)
    assert job.seconds is not None
    assert not job.cancel()
    for pool, host in zip(pools, hosts, strict=True):
        assert_same(host, pool)


def test_a_job_that_fails_says_so_and_the_next_one_runs(device: Device) -> None:
    pool = place(random("BLPHTD", 2), device)
    host = place(zeros("BLPHTD", 2), device, "pinned")
    queue = kv.JobQueue(device)
    failed = queue.submit([(cache(pool).blocks([0, 2]), cache(host))])
    with pytest.raises(IndexError, match="blocks"):
        failed.synchronize()
    assert (failed.status, failed.seconds) == ("failed", None)
    assert isinstance(failed.error, IndexError)

    queue.submit([(cache(pool), cache(host))]).synchronize()
    assert_same(host, pool)
    queue.close()
    with pytest.raises(ValueError, match="closed"):
        queue.submit([])
