"""The spec that vLLM loads, and its worker.

vLLM's own worker still allocates, pins and frees the host's pool. Only the copies are anywarp's.
"""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from vllm.logger import init_logger
from vllm.v1.kv_offload.base import (
    BlockIDsLoadStoreSpec,
    CanonicalKVCaches,
    DevicePointers,
    OffloadingWorker,
    TransferResult,
)
from vllm.v1.kv_offload.cpu.spec import CPUOffloadingSpec
from vllm.v1.kv_offload.cpu.worker import CPUOffloadingWorker

import anywarp
from anywarp import kv
from anywarp.vllm._pages import CachePair, Pages

# vLLM shows only the loggers under its own name.
logger = init_logger("vllm.anywarp")


class AnywarpSpec(CPUOffloadingSpec):
    """vLLM's `CPUOffloadingSpec`, with its options, eviction and metrics, and anywarp's copies."""

    def create_worker(self, kv_caches: CanonicalKVCaches) -> OffloadingWorker:
        host_pool = super().create_worker(kv_caches)
        try:
            return Worker(kv_caches, host_pool)
        except BaseException:
            host_pool.shutdown()
            raise


class Worker(OffloadingWorker):
    """Runs stores, loads and expedited loads on a queue each, so that none waits for another."""

    def __init__(self, caches: CanonicalKVCaches, host_pool: CPUOffloadingWorker) -> None:
        self._caches = caches
        self._host_pool = host_pool
        self._device = anywarp.Device(caches.tensors[0].tensor.device)
        self._stores = Queue(self._device, is_store=True)
        self._loads = Queue(self._device, is_store=False)
        self._expedited_loads = Queue(self._device, is_store=False)
        self._queues = (self._stores, self._loads, self._expedited_loads)

    @cached_property
    def _pages(self) -> Pages:
        # A cache asks only once whether it is pinned, and `async_init` pins until the first job.
        endpoint = self._host_pool._endpoint
        return Pages(self._caches, endpoint._cpu_tensors, endpoint.blocks_per_chunk)

    def start_deferred_setup(self) -> None:
        self._host_pool.start_deferred_setup()

    def is_ready(self) -> bool:
        return bool(self._host_pool.is_ready())

    def submit_store(
        self, job_id: int, device_ptrs: DevicePointers, dst_spec: BlockIDsLoadStoreSpec
    ) -> bool:
        return self._submit(self._stores, job_id, device_ptrs, dst_spec)

    def submit_load(
        self,
        job_id: int,
        src_spec: BlockIDsLoadStoreSpec,
        device_ptrs: DevicePointers,
        expedited: bool = False,
    ) -> bool:
        queue = self._expedited_loads if expedited else self._loads
        return self._submit(queue, job_id, device_ptrs, src_spec)

    def get_finished(self) -> list[TransferResult]:
        return [result for queue in self._queues for result in queue.take_finished()]

    def wait(self, job_ids: set[int]) -> None:
        for job in self._jobs(job_ids):
            # `get_finished` reports the failure or the cancellation.
            with suppress(Exception):
                job.synchronize()

    def make_compute_wait(self, job_ids: set[int]) -> None:
        for job in self._jobs(job_ids):
            job.wait()

    def shutdown(self) -> None:
        for queue in self._queues:
            queue.close()
        # Nothing may touch or hold the host's pool when vLLM unpins and unmaps it.
        self.wait({job_id for queue in self._queues for job_id in queue.pending})
        self.__dict__.pop("_pages", None)
        self._device.synchronize()
        self._host_pool.shutdown()

    def _submit(
        self, queue: "Queue", job_id: int, pointers: DevicePointers, chunks: BlockIDsLoadStoreSpec
    ) -> bool:
        try:
            pairs = self._pages.select(pointers, chunks.block_ids)
            queue.submit(job_id, pairs, int(pointers.sizes.sum()))
        except (ValueError, IndexError, anywarp.DeviceError) as error:
            # A handler may keep the record, and the exception's frames would keep the pools.
            logger.error("KV offloading job %d was refused: %s", job_id, str(error))
            return False
        return True

    def _jobs(self, job_ids: set[int]) -> Iterator[kv.Job]:
        for queue in self._queues:
            yield from (queue.pending[job_id].job for job_id in job_ids & queue.pending.keys())


@dataclass(frozen=True)
class PendingJob:
    job: kv.Job
    nbytes: int


class Queue:
    """The jobs of one direction. They run in order, and are reported in order."""

    def __init__(self, device: anywarp.Device, *, is_store: bool) -> None:
        self._queue = kv.JobQueue(device)
        self._is_store = is_store
        self.pending: OrderedDict[int, PendingJob] = OrderedDict()

    def submit(self, job_id: int, pairs: list[CachePair], nbytes: int) -> None:
        """Queue a job behind the work on the current stream."""
        job = self._queue.submit(
            (pair.device, pair.host) if self._is_store else (pair.host, pair.device)
            for pair in pairs
        )
        self.pending[job_id] = PendingJob(job, nbytes)

    def take_finished(self) -> Iterator[TransferResult]:
        """A job that is over touches no memory, so no failure is what vLLM calls fatal."""
        while self.pending:
            job_id, oldest = next(iter(self.pending.items()))
            status = oldest.job.status
            if status in ("queued", "running"):
                return
            del self.pending[job_id]
            if status == "done":
                yield TransferResult(job_id, True, oldest.nbytes, oldest.job.seconds)
            else:
                logger.error("KV offloading job %d failed: %s", job_id, oldest.job.error)
                yield TransferResult(job_id, False)

    def close(self) -> None:
        """Cancel the jobs that have not been started, and refuse new ones."""
        self._queue.close()
