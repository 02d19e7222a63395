"""The spec's worker, called as vLLM's connector calls it. vLLM's own planner is the oracle."""

import ctypes
import importlib
import itertools
import mmap
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import numpy as np
import pytest
import torch
from cpu_runtime import use_cpu_device
from offloading_spec import create_worker
from tensors import assert_same, place
from vllm.v1.kv_offload.base import (
    CanonicalKVCacheRef,
    CanonicalKVCaches,
    CanonicalKVCacheTensor,
    GPULoadStoreSpec,
)
from vllm.v1.kv_offload.cpu.common import CPULoadStoreSpec
from vllm.v1.kv_offload.cpu.endpoints import local
from vllm.v1.kv_offload.cpu.rows import TensorRows
from vllm.v1.kv_offload.cpu.worker import CopyPlanner
from vllm.v1.kv_offload.pointer_utils import resolve_device_pointers

import anywarp
import anywarp.vllm
from anywarp.vllm import _pages

BLOCKS = 24
CHUNKS = 16


@dataclass(frozen=True)
class Model:
    page_bytes: list[int]  # For each tensor.
    groups: list[list[tuple[int, int]]]  # For each layer, its tensor and the bytes that it uses.


def uniform(tensors: int, page_bytes: int) -> Model:
    return Model([page_bytes] * tensors, [[(index, page_bytes) for index in range(tensors)]])


MODELS = {
    "dense": uniform(4, 4096),
    "packed": Model([9216], [[(0, 9216)], [(0, 9216)]]),
    "attention and padded state": Model(
        [2048] * 3, [[(0, 2048), (1, 2048), (2, 2048)], [(0, 1801), (1, 1801)], [(2, 1801)]]
    ),
    "latents beside an indexer": Model(
        [1152, 264] * 3, [[(index, (1152, 264)[index % 2]) for index in range(6)]]
    ),
    "shared and unevenly spaced layers": Model(
        [512] * 7, [[(index, 512) for index in (6, 0, 1, 3, 3, 4)], [(2, 512), (5, 512)]]
    ),
    "a group of another pipeline stage": Model([512] * 2, [[], [(0, 512), (1, 512)]]),
}


def random_bytes(*shape: int) -> torch.Tensor:
    return torch.randint(-128, 128, shape, dtype=torch.int8)


class Rig:
    """A worker with random bytes on both sides."""

    def __init__(self, device: anywarp.Device, model: Model, **options: Any) -> None:
        self.blocks_per_chunk = options.get("blocks_per_chunk", 1)
        self.pool = [place(random_bytes(BLOCKS, size), device) for size in model.page_bytes]
        self.caches = self.describe(model, self.pool)
        self.worker = create_worker(self.caches, CHUNKS, **options)
        self.region = self.worker._host_pool._endpoint._mmap_region
        self.region.base_tensor.copy_(random_bytes(self.region.total_size_bytes))
        self.job_ids = itertools.count()

    @staticmethod
    def describe(model: Model, pool: list[torch.Tensor]) -> CanonicalKVCaches:
        return CanonicalKVCaches(
            [CanonicalKVCacheTensor(tensor, tensor.shape[1]) for tensor in pool],
            [[CanonicalKVCacheRef(*layer) for layer in group] for group in model.groups],
        )

    def submit(self, kind: str, blocks: GPULoadStoreSpec, chunks: list[int]) -> int | None:
        """Give the job's id, or None if it was refused."""
        job_id = next(self.job_ids)
        pointers = resolve_device_pointers(blocks, self.caches)
        host = CPULoadStoreSpec(chunks)
        if kind == "store":
            accepted = self.worker.submit_store(job_id, pointers, host)
        else:
            accepted = self.worker.submit_load(job_id, host, pointers, kind == "expedited")
        return job_id if accepted else None

    def finish(self, *job_ids: int | None) -> list[Any]:
        self.worker.wait(set(job_ids))
        return list(self.worker.get_finished())

    def check(self, kind: str, blocks: GPULoadStoreSpec, chunks: list[int]) -> None:
        """Run a job, and compare every byte of both sides with what vLLM's plan makes of copies."""
        pool = [tensor.to("cpu", copy=True) for tensor in self.pool]
        host = self.region.base_tensor.clone()
        moved = host.data_ptr() - self.region.base_tensor.data_ptr()
        endpoint = self.worker._host_pool._endpoint
        rows = [TensorRows(row.base + moved, *row[1:]) for row in endpoint.cpu_rows]
        refs = self.caches.group_data_refs
        tensors = [CanonicalKVCacheTensor(tensor, tensor.shape[1]) for tensor in pool]
        pointers = resolve_device_pointers(blocks, CanonicalKVCaches(tensors, refs))
        copies = np.zeros((3, len(pointers.ptrs)), np.uint64)
        planner = CopyPlanner(rows, self.blocks_per_chunk, refs, device_to_cpu=kind == "store")
        _, nbytes = planner._fill_ops(pointers, CPULoadStoreSpec(chunks), *copies)
        for src, dst, size in copies.T.tolist():
            ctypes.memmove(dst, src, size)

        job_id = self.submit(kind, blocks, chunks)
        [result] = self.finish(job_id)
        assert (result.job_id, result.success, result.transfer_size) == (job_id, True, nbytes)
        assert result.transfer_time >= 0
        assert_same(self.region.base_tensor, host)
        for found, expected in zip(self.pool, pool, strict=True):
            assert_same(found, expected)


MakeRig = Callable[..., Rig]


@pytest.fixture
def make_rig(device: anywarp.Device, monkeypatch: pytest.MonkeyPatch) -> Iterator[MakeRig]:
    if device.is_cpu:
        use_cpu_device(monkeypatch)
    rigs = []

    def make(model: Model = MODELS["dense"], **options: Any) -> Rig:
        rigs.append(Rig(device, model, **options))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.worker.shutdown()
        assert rig.region.mmap_obj is None, "something still holds the host's pool"


def one_group(*blocks: int) -> GPULoadStoreSpec:
    return GPULoadStoreSpec(list(blocks), [len(blocks)], [0])


@pytest.mark.parametrize("blocks_per_chunk", [1, 3])
@pytest.mark.parametrize("name", MODELS)
def test_jobs_move_the_bytes_that_vllm_would(
    make_rig: MakeRig, name: str, blocks_per_chunk: int
) -> None:
    rig = make_rig(MODELS[name], blocks_per_chunk=blocks_per_chunk)
    random = np.random.default_rng(0)
    groups = len(MODELS[name].groups)
    for kind in ["store", "load", "expedited"] * 3:
        # A group may have no blocks in a job, and its first may lie anywhere in a chunk.
        counts = random.integers(0, 6, groups)
        firsts = random.integers(0, 9, groups)
        chunk_counts = -(-(counts + firsts % blocks_per_chunk) // blocks_per_chunk) * (counts > 0)
        ids = random.permutation(BLOCKS)[: counts.sum()].tolist()
        chunks = random.permutation(CHUNKS)[: chunk_counts.sum()].tolist()
        rig.check(kind, GPULoadStoreSpec(ids, counts.tolist(), firsts.tolist()), chunks)


def test_alternating_layers_take_one_transfer_for_each_size(make_rig: MakeRig) -> None:
    rig = make_rig(MODELS["latents beside an indexer"])
    pointers = resolve_device_pointers(one_group(5), rig.caches)
    pairs = rig.worker._pages.select(pointers, np.array([2]))
    assert [pair.host.shape.layers for pair in pairs] == [3, 3]


def test_a_large_page_is_moved_in_parts(make_rig: MakeRig, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_pages, "MAX_TOKEN_BYTES", 1024)
    rig = make_rig(uniform(2, 2560), blocks_per_chunk=2)
    rig.check("store", one_group(9, 3, 4), [7, 1])
    rig.check("load", one_group(0, 23, 5), [15, 0])


@pytest.mark.parametrize("route", ["Staged", "ZeroCopy"])
def test_neighbouring_chunks_may_be_pinned_in_different_pieces(
    make_rig: MakeRig, monkeypatch: pytest.MonkeyPatch, route: str
) -> None:
    queue = anywarp.kv.JobQueue
    profile = {"preferred_route": route}
    monkeypatch.setattr(anywarp.kv, "JobQueue", lambda device: queue(device, profile=profile))
    monkeypatch.setattr(local, "_DEFERRED_PIN_CHUNK_BYTES", 3 * 4 * 4096)
    rig = make_rig(async_init=True, async_init_pin_pace=0)
    assert not rig.worker.is_ready()
    rig.worker.start_deferred_setup()
    deadline = time.monotonic() + 60
    while not rig.worker.is_ready() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert len(rig.region.pinned_addresses) == 6
    rig.check("store", one_group(*range(CHUNKS)), list(range(CHUNKS)))
    rig.check("load", one_group(*range(8, 20)), list(range(2, 14)))


def test_a_pool_that_could_not_be_pinned_still_works(
    make_rig: MakeRig, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(local, "pin_mmap_region", lambda *_, **__: None)
    rig = make_rig()
    rig.check("store", one_group(9, 3), [7, 1])
    rig.check("load", one_group(0, 23), [15, 0])


def test_an_expedited_load_does_not_wait_for_other_loads(make_rig: MakeRig) -> None:
    rig = make_rig()
    rig.worker._loads.close()
    assert rig.submit("load", one_group(1), [1]) is None
    rig.check("expedited", one_group(1), [1])


def test_compute_that_waits_for_a_store_may_overwrite_its_blocks(make_rig: MakeRig) -> None:
    rig = make_rig()
    stored = torch.cat(rig.pool, dim=1)[:CHUNKS].cpu()
    job_ids = [rig.submit("store", one_group(block), [block]) for block in range(CHUNKS)]
    rig.worker.make_compute_wait({*job_ids, 999})
    for tensor in rig.pool:
        tensor.zero_()
    assert [result.job_id for result in rig.finish(*job_ids)] == job_ids
    assert_same(rig.region.base_tensor.view(CHUNKS, -1), stored)


@pytest.mark.gpu
def test_jobs_follow_the_work_on_the_current_stream() -> None:
    rig = Rig(anywarp.Device("gpu"), uniform(1, 4096))
    rig.check("store", one_group(3), [0])
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        rig.pool[0].fill_(7)
        rig.finish(rig.submit("store", one_group(3), [0]))
    assert (rig.region.base_tensor[:4096] == 7).all()
    rig.worker.shutdown()


@pytest.mark.parametrize("kind", ["store", "load"])
def test_a_job_that_fails_says_so_and_later_ones_go_on(make_rig: MakeRig, kind: str) -> None:
    rig = make_rig()
    assert rig.submit(kind, one_group(1, 2), [3]) is None
    past_the_end = rig.submit(kind, one_group(1), [CHUNKS])
    rig.worker.make_compute_wait({past_the_end})
    [result] = rig.finish(past_the_end)
    assert (result.job_id, result.success, result.fatal) == (past_the_end, False, False)
    rig.check(kind, one_group(1), [3])


def test_shutdown_cancels_waiting_jobs_and_refuses_new_ones(make_rig: MakeRig) -> None:
    rig = make_rig()
    stored = torch.cat(rig.pool, dim=1).cpu()
    # A second mapping of the pool outlives vLLM's.
    host = torch.frombuffer(mmap.mmap(rig.region.fd, 0), dtype=torch.int8).view(CHUNKS, -1)
    job_ids = [rig.submit("store", one_group(block), [block]) for block in range(CHUNKS)]
    rig.worker.shutdown()
    results = rig.worker.get_finished()
    assert [result.job_id for result in results] == job_ids
    for result in results:
        assert torch.equal(host[result.job_id], stored[result.job_id]) == result.success
    assert rig.submit("store", one_group(0), [0]) is None


@pytest.mark.parametrize("version", ["0.35.2", "0.37.0", "0.360.0", "1.36.0"])
def test_other_versions_of_vllm_are_refused(monkeypatch: pytest.MonkeyPatch, version: str) -> None:
    monkeypatch.setattr(metadata, "version", lambda _: version)
    with pytest.raises(ImportError, match=f"supports vLLM 0.36, but {version} is installed"):
        importlib.reload(anywarp.vllm)
