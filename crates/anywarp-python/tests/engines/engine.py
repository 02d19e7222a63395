"""vLLM's real planner, scheduler and connector, around a model that only fills pages.

The page of a full block is a function of its layer and of every token up to the block's end, as in
a real model. Each step checks the page before its first new token, in every layer, so a block that
comes back wrong from the host fails the step that would have used it.
"""

import itertools
import zlib
from pathlib import Path
from typing import Any

import torch
from offloading_spec import ANYWARP, no_other_workers
from transformers import LlamaConfig
from vllm import ModelRegistry, SamplingParams
from vllm import config as configs
from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole
from vllm.distributed.kv_transfer.kv_connector.v1.offloading_connector import OffloadingConnector
from vllm.utils.hashing import sha256
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.kv_cache_planning import get_global_kv_cache_groups, plan_kv_cache
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.kv_cache_interface import KVCacheLayerConfig
from vllm.v1.kv_cache_layout import KVCacheLayout
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.worker.utils import allocate_kv_cache

import anywarp

BLOCK_SIZE = 16
POOL_BYTES = 1 << 20


class UnusedModel(torch.nn.Module):  # type: ignore[misc]
    """Has the methods by which vLLM knows a text generator, though nothing calls them.

    vLLM would inspect one of its own models by importing it, which needs many more packages.
    """

    def __init__(self, vllm_config: Any, prefix: str = "") -> None: ...

    def embed_input_ids(self, input_ids: Any) -> None: ...

    def forward(self, input_ids: Any, positions: Any) -> None: ...

    def compute_logits(self, hidden_states: Any) -> None: ...


def model_config(folder: Path) -> configs.ModelConfig:
    """The scheduler wants a model's configuration, although the layers are given apart from it."""
    ModelRegistry.register_model(UnusedModel.__name__, UnusedModel)
    LlamaConfig(architectures=[UnusedModel.__name__]).save_pretrained(folder)
    return configs.ModelConfig(str(folder), skip_tokenizer_init=True, max_model_len=256)


class Engine:
    def __init__(
        self,
        model: configs.ModelConfig,
        layers: list[KVCacheLayerConfig],
        layout: str = "LBHNC",
        **options: object,
    ) -> None:
        config = configs.VllmConfig(
            model_config=model,
            device_config=configs.DeviceConfig("cpu"),
            cache_config=configs.CacheConfig(block_size=BLOCK_SIZE, enable_prefix_caching=True),
            scheduler_config=configs.SchedulerConfig(
                max_model_len=model.max_model_len,
                is_encoder_decoder=False,
                async_scheduling=False,
                disable_hybrid_kv_cache_manager=False,
            ),
            kv_transfer_config=configs.KVTransferConfig(
                kv_connector="OffloadingConnector",
                kv_role="kv_both",
                kv_load_failure_policy="recompute",
                kv_connector_extra_config={**ANYWARP, "cpu_bytes_to_use": 4e6, **options},
            ),
        )
        config.cache_config.kv_cache_layout = layout
        named = [{f"layers.{index}": layer for index, layer in enumerate(layers)}]
        groups = get_global_kv_cache_groups(config, named)
        plan, [self.plan] = plan_kv_cache(config, named, [POOL_BYTES], groups)
        config.cache_config.num_gpu_blocks = plan.num_blocks
        block_size, hash_size = kv_cache_utils.resolve_kv_cache_block_sizes(plan, config)
        kv_cache_utils.init_none_hash(sha256)
        self.hasher = kv_cache_utils.get_request_block_hasher(hash_size, sha256)
        self.scheduler = Scheduler(
            config, plan, StructuredOutputManager(config), block_size, hash_size
        )

        self.pool = torch.from_dlpack(anywarp.Device("cpu").alloc(POOL_BYTES)).view(torch.int8)
        self.layers = allocate_kv_cache(
            self.plan,
            self.pool.device,
            KVCacheLayout[layout],
            allocate=lambda nbytes: self.pool[:nbytes],
        )
        self.connector = OffloadingConnector(config, KVConnectorRole.WORKER, self.plan)
        with no_other_workers():
            self.connector.register_kv_caches(self.layers)
        self.worker = self.connector.connector_worker.worker
        self.request_ids = itertools.count()

    def generate(self, prompt: list[int]) -> int:
        """Run a request and its transfers to their end, and count the tokens that it computed."""
        request_id = str(next(self.request_ids))
        sampling = SamplingParams(max_tokens=1)
        self.scheduler.add_request(
            Request(request_id, prompt, sampling, None, block_hasher=self.hasher)
        )
        computed = 0
        for _ in range(100):
            if not self.scheduler.has_requests():
                return computed
            computed += self.step(prompt)
        raise AssertionError("the request makes no progress")

    def forget(self) -> None:
        """Empty the device's cache, and leave the host's."""
        assert self.scheduler.reset_prefix_cache()
        self.pool.zero_()

    def step(self, prompt: list[int]) -> int:
        step = self.scheduler.schedule()
        self.connector.handle_preemptions(step.kv_connector_metadata)
        self.connector.bind_connector_metadata(step.kv_connector_metadata)
        self.connector.start_load_kv(None)
        sampled = []
        for request_id, count in step.num_scheduled_tokens.items():
            end = self.scheduler.requests[request_id].num_computed_tokens
            self.forward(request_id, prompt, range(end - count, end))
            sampled.append([0] if end >= len(prompt) else [])
        self.connector.wait_for_save()
        # A real step takes time, in which transfers finish.
        self.worker.wait({job for queue in self.worker._queues for job in queue.pending})
        results = self.connector.get_transfer_results(step.finished_req_ids)
        transfers = KVConnectorOutput(
            finished_recving=results.finished_recving,
            failed_recving=results.failed_recving,
            kv_connector_worker_meta=self.connector.build_connector_worker_meta(),
        )
        self.connector.clear_connector_metadata()
        output = ModelRunnerOutput(
            list(step.num_scheduled_tokens), sampled, kv_connector_output=transfers
        )
        self.scheduler.update_from_output(step, output)
        return int(step.total_num_scheduled_tokens)

    def forward(self, request_id: str, prompt: list[int], tokens: range) -> None:
        tables = self.scheduler.kv_cache_manager.get_block_ids(request_id)
        for group, table in zip(self.plan.kv_cache_groups, tables, strict=True):
            size = group.block_size
            first = tokens.start // size
            for name, index in itertools.product(group.layer_names, range(tokens.stop // size)):
                page = self.layers[name][table[index]].view(torch.int8)
                expected = page_of(name, prompt[: (index + 1) * size], page.shape)
                if index >= first:
                    page.copy_(expected)
                elif index == first - 1 or group.manager_cls.__name__ == "FullAttentionManager":
                    assert torch.equal(page, expected), f"block {index} of {name} is wrong"


def page_of(layer: str, prefix: list[int], shape: Any) -> torch.Tensor:
    generator = torch.Generator().manual_seed(zlib.crc32(f"{layer}{prefix}".encode()))
    return torch.randint(1, 128, shape, dtype=torch.int8, generator=generator)
