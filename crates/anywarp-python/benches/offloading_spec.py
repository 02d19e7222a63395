"""Makes the worker of vLLM's offloading spec as its connector does, but with no model."""

import uuid
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from vllm.utils.math_utils import round_up
from vllm.v1.kv_offload import config
from vllm.v1.kv_offload.base import CanonicalKVCaches
from vllm.v1.kv_offload.factory import OffloadingSpecFactory

ANYWARP = {"spec_module_path": "anywarp.vllm", "spec_name": "AnywarpSpec"}

ONE_WORKER = config.OffloadingParallelConfig(
    rank=0,
    world_size=1,
    local_world_size=1,
    tp_size=1,
    pp_size=1,
    pcp_size=1,
    dcp_size=1,
    data_parallel_index=0,
    data_parallel_size=1,
    data_parallel_rank_local=None,
    is_parallelism_agnostic=False,
)


def create_worker(
    caches: CanonicalKVCaches, chunks: int, blocks_per_chunk: int = 1, **options: object
) -> Any:
    """The worker of `AnywarpSpec`, with `chunks` chunks on the host."""
    block_bytes = sum(tensor.page_size_bytes for tensor in caches.tensors)
    host_bytes = chunks * round_up(block_bytes * blocks_per_chunk, 4096)
    groups = range(len(caches.group_data_refs))
    settings = config.OffloadingConfig(
        groups=tuple(config.OffloadingGroupConfig(16, (), group) for group in groups),
        worker_kv_bytes_per_block=block_bytes,
        enable_kv_cache_events=False,
        extra_config={**ANYWARP, "cpu_bytes_to_use": host_bytes, **options},
        engine_id=uuid.uuid4().hex,
        model=config.OffloadingModelConfig("none", "bfloat16"),
        cache=config.OffloadingCacheConfig(16, blocks_per_chunk),
        parallel=ONE_WORKER,
    )
    with no_other_workers():
        return OffloadingSpecFactory.create_spec(settings).get_worker(caches)


def no_other_workers() -> AbstractContextManager[object]:
    """Skip the barrier at which vLLM's workers meet, which needs a process group."""
    return mock.patch("vllm.v1.kv_offload.cpu.spec._all_workers_barrier")
