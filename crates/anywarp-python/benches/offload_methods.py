"""Ways to move scattered blocks between vLLM's pool and a pinned one, for `offload.py`.

The peers' methods are written here from their descriptions, on one pair of layouts:

- vLLM 0.36 gives the driver one batch, with an entry for each page. It loads pages of less than
  28 KiB with a kernel of 12 blocks.
- LMCache 0.5 gives the driver one batch, with a two-dimensional entry for each block.
- SGLang 1.0 stores by gathering into staging memory and copying that. It loads with a kernel of
  4 blocks for each layer. Its own kernels are CUDA C++, and these are Triton.
"""

import ctypes
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import triton
import triton.language as tl

from anywarp import kv

STREAM_ORDER = 1  # CU_MEMCPY_SRC_ACCESS_ORDER_STREAM
ANY_ORDER = 3  # CU_MEMCPY_SRC_ACCESS_ORDER_ANY


@dataclass(frozen=True)
class Pools:
    """Two pools of bytes, and the blocks of each that a transfer moves."""

    device: torch.Tensor  # (layers, blocks, page)
    host: torch.Tensor  # (blocks, layers, page)
    device_ids: np.ndarray
    host_ids: np.ndarray

    @property
    def nbytes(self) -> int:
        return int(self.host[0].nbytes) * len(self.host_ids)

    def addresses(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each page on the device and on the host, with the axes (layer, block)."""
        layers = np.arange(len(self.device))[:, None]
        device = layers * self.device.stride(0) + self.device_ids * self.device.stride(1)
        host = layers * self.host.stride(1) + self.host_ids * self.host.stride(0)
        return self.device.data_ptr() + device, self.host.data_ptr() + host


class Method(ABC):
    """Runs one transfer at a time."""

    def __init__(self, pools: Pools) -> None:
        self.pools = pools
        self.host = pools.host

    @abstractmethod
    def start(self, is_store: bool) -> None: ...

    @abstractmethod
    def is_done(self) -> bool: ...

    @abstractmethod
    def finish(self) -> float:
        """Wait for the transfer, and give the seconds that it took on the device."""

    def close(self) -> None:  # noqa: B027
        pass


class Queue(Method):
    """anywarp's `JobQueue`, on caches of Llama's shape."""

    def __init__(self, pools: Pools) -> None:
        super().__init__(pools)
        self.queue = kv.JobQueue()
        heads, rest = divmod(pools.device.shape[2], 8192)
        dtype = "float8_e4m3fn" if rest else "bfloat16"
        shape = kv.Shape(
            layers=len(pools.device), heads=heads or 1, block_size=16, head_dim=128, dtype=dtype
        )
        self.device_cache = kv.Cache(kv.Layout.VLLM_LBHNC, shape, pools.device)
        self.host_cache = kv.Cache(kv.Layout.VLLM_BLHNC, shape, pools.host)

    def start(self, is_store: bool) -> None:
        device = self.device_cache.blocks(self.pools.device_ids)
        host = self.host_cache.blocks(self.pools.host_ids)
        self.job = self.queue.submit([(device, host) if is_store else (host, device)])

    def is_done(self) -> bool:
        return self.job.status not in ("queued", "running")

    def finish(self) -> float:
        self.job.synchronize()
        assert self.job.seconds is not None
        return self.job.seconds

    def close(self) -> None:
        self.queue.close()


class Spec(Method):
    """`AnywarpSpec`'s worker, with the host pool that vLLM makes. It needs vLLM."""

    def __init__(self, pools: Pools) -> None:
        from offloading_spec import create_worker
        from vllm.v1.kv_offload import base
        from vllm.v1.kv_offload.cpu.common import CPULoadStoreSpec
        from vllm.v1.kv_offload.pointer_utils import resolve_device_pointers

        super().__init__(pools)
        layers, _, page = pools.device.shape
        caches = base.CanonicalKVCaches(
            [base.CanonicalKVCacheTensor(layer.view(torch.int8), page) for layer in pools.device],
            [[base.CanonicalKVCacheRef(layer, page) for layer in range(layers)]],
        )
        self.worker = create_worker(caches, len(pools.host))
        region = self.worker._host_pool._endpoint._mmap_region
        assert region.is_pinned, "vLLM could not pin its pool"
        self.host = region.base_tensor.view(torch.uint8).view(pools.host.shape)
        # The connector makes these before it calls any spec.
        blocks = base.GPULoadStoreSpec(pools.device_ids, [len(pools.device_ids)], [0])
        self.pointers = resolve_device_pointers(blocks, caches)
        self.chunks = CPULoadStoreSpec(pools.host_ids)
        self.results: list[base.TransferResult] = []

    def start(self, is_store: bool) -> None:
        if is_store:
            assert self.worker.submit_store(0, self.pointers, self.chunks)
        else:
            assert self.worker.submit_load(0, self.chunks, self.pointers)

    def is_done(self) -> bool:
        self.results += self.worker.get_finished()
        return bool(self.results)

    def finish(self) -> float:
        self.worker.wait({0})
        assert self.is_done()
        result = self.results.pop()
        assert result.success
        return float(result.transfer_time)

    def close(self) -> None:
        del self.host
        self.worker.shutdown()


class Peer(Method):
    """A method that queues its work on a stream of its own."""

    def __init__(self, pools: Pools) -> None:
        super().__init__(pools)
        self.page = pools.device.shape[2]
        self.stream = torch.cuda.Stream()
        self.began = torch.cuda.Event(enable_timing=True)
        self.ended = torch.cuda.Event(enable_timing=True)

    @abstractmethod
    def queue(self, is_store: bool) -> None: ...

    def start(self, is_store: bool) -> None:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.began.record()
            self.queue(is_store)
            self.ended.record()

    def is_done(self) -> bool:
        return bool(self.ended.query())

    def finish(self) -> float:
        self.ended.synchronize()
        return float(self.began.elapsed_time(self.ended)) / 1e3

    def copy_batch(self, src: np.ndarray, dst: np.ndarray, nbytes: int, order: int) -> None:
        sizes = np.full(src.size, nbytes)
        attributes = np.array([order, 0, 0, 0, 0, 0], np.uint32)
        first_entries = np.zeros(1, np.uint64)
        arguments = (dst, src, sizes, src.size, attributes, first_entries, 1)
        call_driver("cuMemcpyBatchAsync_v2", *arguments, self.stream.cuda_stream)

    def launch(self, src: torch.Tensor, dst: torch.Tensor, programs: int, warps: int) -> None:
        copy_pages[(programs,)](src, dst, src.numel(), self.page // 8, num_warps=warps)


class Vllm(Peer):
    def queue(self, is_store: bool) -> None:
        device, host = self.pools.addresses()
        if is_store:
            self.copy_batch(device, host, self.page, STREAM_ORDER)
        elif self.page >= 28 << 10:
            self.copy_batch(host, device, self.page, ANY_ORDER)
        else:
            self.launch(upload(host), upload(device), programs=12, warps=4)


class Lmcache(Peer):
    def queue(self, is_store: bool) -> None:
        pools = self.pools
        # A row is a `CUDA_MEMCPY3D_BATCH_OP`: two operands of five words, an extent and an order.
        entries = np.zeros((len(pools.host_ids), 14), np.int64)
        src, dst = entries[:, :5], entries[:, 5:10]
        device, host = (src, dst) if is_store else (dst, src)
        src[:, 0] = dst[:, 0] = 1  # CU_MEMCPY_OPERAND_TYPE_POINTER
        device[:, 1] = pools.device.data_ptr() + pools.device_ids * self.page
        device[:, 2] = pools.device.stride(0)
        host[:, 1] = pools.host.data_ptr() + pools.host_ids * pools.host.stride(0)
        host[:, 2] = self.page
        entries[:, 10:] = (self.page, len(pools.device), 1, STREAM_ORDER)
        call_driver("cuMemcpy3DBatchAsync_v2", len(entries), entries, 0, self.stream.cuda_stream)


class Sglang(Peer):
    STAGING_BYTES = 8 << 20

    def __init__(self, pools: Pools) -> None:
        super().__init__(pools)
        self.first_layer = torch.cuda.Event()
        self.staging = torch.empty(self.STAGING_BYTES, dtype=torch.uint8, device="cuda")
        # SGLang's kernels find their addresses on the device, so the tables are not timed.
        device, host = pools.addresses()
        self.loads = list(zip(upload(host), upload(device), strict=True))
        staged = self.staging.data_ptr() + np.arange(0, self.STAGING_BYTES, self.page)
        self.staged_pages = upload(staged)
        self.staged_blocks = staged[:: len(device)].copy()
        step = len(self.staged_blocks)
        self.stores = [
            (upload(device.T[first : first + step]), host[0, first : first + step])
            for first in range(0, len(pools.host_ids), step)
        ]
        torch.cuda.synchronize()

    def queue(self, is_store: bool) -> None:
        if is_store:
            for pages, blocks in self.stores:
                self.launch(pages, self.staged_pages, programs=pages.numel(), warps=8)
                staged = self.staged_blocks[: len(blocks)]
                self.copy_batch(staged, blocks, self.host.stride(0), STREAM_ORDER)
        else:
            for layer, (src, dst) in enumerate(self.loads):
                self.launch(src, dst, programs=4, warps=32)
                if layer == 0:
                    self.first_layer.record()


@triton.jit
def copy_pages(
    sources: tl.tensor, targets: tl.tensor, count: tl.tensor, words: tl.constexpr
) -> None:
    offsets = tl.arange(0, words)
    for page in range(tl.program_id(0), count, tl.num_programs(0)):
        source = tl.load(sources + page).to(tl.pointer_type(tl.int64))
        target = tl.load(targets + page).to(tl.pointer_type(tl.int64))
        tl.store(target + offsets, tl.load(source + offsets))


def upload(table: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(table)).pin_memory().to("cuda", non_blocking=True)


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call_driver(name: str, *arguments: int | np.ndarray) -> None:
    words = [it.ctypes.data if isinstance(it, np.ndarray) else it for it in arguments]
    if status := getattr(driver(), name)(*map(ctypes.c_uint64, words)):
        raise RuntimeError(f"{name} failed with {status}")
