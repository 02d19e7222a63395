"""The spec inside vLLM's scheduler and connector, on the CPU device."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import torch
from cpu_runtime import use_cpu_device
from engine import BLOCK_SIZE, Engine, model_config
from vllm.config import KVTransferConfig
from vllm.platforms import current_platform
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.kv_cache_interface import AttentionSpec, MambaSpec
from vllm.v1.kv_offload.factory import OffloadingSpecFactory

import anywarp
from anywarp.vllm import SUPPORTED_VERSIONS, AnywarpSpec

PROMPT = list(range(1, 6 * BLOCK_SIZE + 2))

KV = AttentionSpec(block_size=BLOCK_SIZE, num_kv_heads=2, head_size=16, dtype=torch.bfloat16)
STATE = MambaSpec(
    block_size=BLOCK_SIZE,
    shapes=((3, 50), (4, 64)),
    dtypes=(torch.float32, torch.float32),
    page_size_padded=KV.page_size_bytes,
)
FULL = managers.FullAttentionManager.layer_config(KV)
SLIDING = managers.SlidingWindowManager.layer_config(KV, sliding_window=2 * BLOCK_SIZE)
MAMBA = managers.MambaManager.layer_config(STATE, enable_prefix_caching=True)

MODELS = {
    "dense": [FULL] * 4,
    "sliding windows": [SLIDING, SLIDING, FULL] * 2,
    "mamba": [MAMBA, MAMBA, FULL] * 2,
}

Start = Callable[..., Engine]


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> Any:
    return model_config(tmp_path_factory.mktemp("model"))


@pytest.fixture
def start(model: Any, monkeypatch: pytest.MonkeyPatch) -> Iterator[Start]:
    use_cpu_device(monkeypatch)
    monkeypatch.setattr(type(current_platform), "support_hybrid_kv_cache", lambda *_: True)
    engines = []

    def start(name: str = "dense", **options: Any) -> Engine:
        engines.append(Engine(model, MODELS[name], **options))
        return engines[-1]

    yield start
    for engine in engines:
        engine.connector.shutdown()


def assert_second_request_hits(engine: Engine) -> None:
    assert engine.generate(PROMPT) == len(PROMPT)
    engine.forget()
    assert engine.generate(PROMPT) == 1


@pytest.mark.parametrize("blocks_per_chunk", [1, 2])
@pytest.mark.parametrize("name", MODELS)
def test_a_prompt_comes_back_from_the_host(start: Start, name: str, blocks_per_chunk: int) -> None:
    engine = start(name, blocks_per_chunk=blocks_per_chunk)
    assert len(engine.plan.kv_cache_groups) == (1 if name == "dense" else 3)
    assert_second_request_hits(engine)


@pytest.mark.parametrize("layout", ["LBNHC", "LHBNC", "BLHNC", "BLNHC"])
def test_the_pool_may_have_another_layout(start: Start, layout: str) -> None:
    assert_second_request_hits(start(layout=layout))


def test_a_load_may_start_inside_a_chunk(start: Start) -> None:
    engine = start(blocks_per_chunk=3)
    engine.generate(PROMPT)
    engine.forget()
    engine.generate(PROMPT[: BLOCK_SIZE + 1])
    assert engine.generate(PROMPT) == 1


@pytest.mark.parametrize("name", ["dense", "sliding windows"])
def test_an_expedited_load_arrives_within_its_step(start: Start, name: str) -> None:
    engine = start(name, sync_load_budget_bytes=1 << 30)
    engine.worker._loads.close()
    assert_second_request_hits(engine)


def fail_jobs(queue: Any, how: str, patch: pytest.MonkeyPatch) -> None:
    """Make one of the worker's queues end its jobs in one of the ways that they can go wrong."""
    native = queue._queue

    class Faulty:
        def submit(self, transfers: Any) -> Any:
            transfers = list(transfers)
            src, dst = transfers[0]
            if how == "refused":
                raise anywarp.DeviceError("the driver is gone")
            if how == "failed":
                return native.submit([*transfers, (src.blocks([1 << 20]), dst)])
            # Only a job that is still waiting can be cancelled, so others go before it.
            for _ in range(100):
                native.submit([(src, dst)] * 10)
                job = native.submit(transfers)
                if job.cancel():
                    native.submit([]).synchronize()
                    return job
            raise AssertionError("every job was started at once")

    patch.setattr(queue, "_queue", Faulty())


@pytest.mark.parametrize("how", ["refused", "failed", "cancelled"])
def test_a_store_that_goes_wrong_leaves_no_block_marked_as_stored(start: Start, how: str) -> None:
    engine = start()
    with pytest.MonkeyPatch.context() as patch:
        fail_jobs(engine.worker._stores, how, patch)
        engine.generate(PROMPT)
    engine.forget()
    assert_second_request_hits(engine)


@pytest.mark.parametrize("how", ["refused", "failed", "cancelled"])
def test_the_tokens_of_a_load_that_goes_wrong_are_computed(start: Start, how: str) -> None:
    engine = start()
    engine.generate(PROMPT)
    engine.forget()
    with pytest.MonkeyPatch.context() as patch:
        fail_jobs(engine.worker._loads, how, patch)
        assert engine.generate(PROMPT) == len(PROMPT)


def test_the_manuals_flag_names_the_spec_and_its_versions() -> None:
    manual = (Path(__file__).parents[4] / "docs/vllm.md").read_text()
    [flag] = re.findall(r"--kv-transfer-config '(.*?)'", manual, re.DOTALL)
    options = KVTransferConfig(**json.loads(flag)).kv_connector_extra_config
    assert OffloadingSpecFactory.get_spec_cls(options) is AnywarpSpec
    assert all(f"vLLM {version}" in manual for version in SUPPORTED_VERSIONS)
