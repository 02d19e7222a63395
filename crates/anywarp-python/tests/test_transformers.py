"""`anywarp.transformers` and `kv bench`, on tiny models of ten families with random weights.

Run as a script with a folder, this writes the caches that the command's Rust tests convert.
"""

import json
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import pytest
import torch
from safetensors.torch import load_file, save_file
from smollm2_round_trip import generate
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    DynamicCache,
    EncoderDecoderCache,
    PreTrainedModel,
    StaticCache,
)

from anywarp import kv
from anywarp.transformers import load_cache, save_cache

WINDOW = 16
LONG_PROMPT = 40
# Generation after this prompt crosses the end of the window.
SHORT_PROMPT = 5

COMMON = {
    "dtype": "float32",
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    # With the usual 0.02, a recurrent layer's state hardly reaches the logits.
    "initializer_range": 0.2,
}
ALTERNATING = {
    "sliding_window": WINDOW,
    "head_dim": 16,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
}
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {},
    "mistral": {"sliding_window": WINDOW},
    "gemma2": ALTERNATING,
    "gemma3_text": ALTERNATING,
    "gemma4_text": {
        **ALTERNATING,
        "num_kv_shared_layers": 2,
        "vocab_size_per_layer_input": 128,
        "hidden_size_per_layer_input": 8,
    },
    "gpt_oss": {**ALTERNATING, "num_local_experts": 4, "num_experts_per_tok": 2},
    "deepseek_v3": {
        "num_key_value_heads": 4,
        "first_k_dense_replace": 4,
        "kv_lora_rank": 32,
        "q_lora_rank": 16,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 16,
        "v_head_dim": 16,
    },
    "qwen3_next": {
        "num_hidden_layers": 8,
        "head_dim": 16,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
        "shared_expert_intermediate_size": 16,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    },
    "lfm2": {"full_attn_idxs": [1, 3]},
    "falcon_h1": {
        "mamba_d_ssm": 64,
        "mamba_n_heads": 4,
        "mamba_d_head": 16,
        "mamba_d_state": 8,
        "mamba_chunk_size": 8,
    },
}
FIXTURES = {"hybrid": "qwen3_next", "sliding_window": "gemma3_text"}


@cache
def tiny_model(family: str) -> PreTrainedModel:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    config = AutoConfig.for_model(family, **{**COMMON, **FAMILIES[family]})
    return AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


def prefill(model: PreTrainedModel, tokens: int) -> tuple[DynamicCache, torch.Tensor]:
    """Read a random prompt, and return its cache and the token that follows it."""
    output = model(input_ids=torch.randint(3, model.config.vocab_size, (1, tokens)))
    return output.cache, output.logits[:, -1:].argmax(-1)


@pytest.mark.parametrize("tokens", [LONG_PROMPT, SHORT_PROMPT])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_sharded_cache_gives_identical_logits(family: str, tokens: int, tmp_path: Path) -> None:
    model = tiny_model(family)
    original, token = prefill(model, tokens)
    save_cache(original, tmp_path / "saved")
    kv.Source(tmp_path / "saved").convert(tmp_path / "ranks", to="universal", tp=2)
    restored = load_cache(tmp_path / "ranks")
    assert restored.get_seq_length() == tokens
    assert torch.equal(generate(model, original, token), generate(model, restored, token))


@pytest.mark.parametrize("family", FAMILIES)
def test_kv_bench_finds_the_shapes_that_a_forward_pass_leaves(family: str, tmp_path: Path) -> None:
    model = tiny_model(family)
    expected: Counter[tuple[int, int]] = Counter()
    for layer in prefill(model, SHORT_PROMPT)[0].layers:
        if getattr(layer, "keys", None) is None:
            continue
        parts = [layer.keys, layer.values]
        if hasattr(model.config, "kv_lora_rank"):
            parts = [torch.cat(parts, dim=-1)]  # Engines keep MLA's two halves as one vector.
        expected.update((part.shape[1], part.shape[3]) for part in parts)

    model.config.save_pretrained(tmp_path)
    bench = [sys.executable, "-m", "anywarp", "kv", "bench", "--shape-only", "--json"]
    report = json.loads(subprocess.check_output([*bench, "--model", tmp_path]))
    found: Counter[tuple[int, int]] = Counter()
    for group in report["groups"]:
        found[group["heads"], group["head_dim"]] += group["layers"] * group["parts"]
    assert found == expected


def test_a_live_cache_is_copied_into_blocks() -> None:
    layers = prefill(tiny_model("llama"), 32)[0].layers
    src = kv.Cache.from_axes("LPBHTD", [(layer.keys, layer.values) for layer in layers])
    pool = torch.zeros(4, 2, 2, 16, 2, 16)
    kv.copy(src, kv.Cache(kv.Layout.FLASH_ATTENTION_NHD, src.shape.replace(block_size=16), pool))
    assert torch.equal(pool[3, 1].flatten(0, 1), layers[3].values[0].transpose(0, 1))


def test_a_cache_that_cannot_be_saved_whole_is_refused(tmp_path: Path) -> None:
    model = tiny_model("llama")
    odd_cache, _ = prefill(model, SHORT_PROMPT)
    odd_cache.offsets = torch.zeros(1)
    odd_layer, _ = prefill(model, SHORT_PROMPT)
    odd_layer.layers[2].history = {1, 2}
    for refused, cause in [
        (StaticCache(config=model.config, max_cache_len=8), "StaticCache"),
        (EncoderDecoderCache(DynamicCache(), DynamicCache()), "EncoderDecoderCache"),
        (odd_cache, "offsets"),
        (odd_layer, "layers.2.history"),
    ]:
        with pytest.raises(ValueError, match=cause):
            save_cache(refused, tmp_path / "refused")
        assert not list(tmp_path.iterdir())


def test_bare_keys_and_values_load_unless_some_layers_need_more(tmp_path: Path) -> None:
    path = tmp_path / "plain"

    def save_tensors_only(whole: DynamicCache) -> None:
        save_cache(whole, path)
        tensors = load_file(path).items()
        save_file({n: t.clone() for n, t in tensors if n.endswith((".key", ".value"))}, path)

    model = tiny_model("llama")
    original, token = prefill(model, LONG_PROMPT)
    save_tensors_only(original)
    assert torch.equal(generate(model, load_cache(path), token), generate(model, original, token))
    for family in FIXTURES.values():
        save_tensors_only(prefill(tiny_model(family), LONG_PROMPT)[0])
        with pytest.raises(ValueError, match="write it with save_cache"):
            load_cache(path)


def test_a_truncated_file_is_named(tmp_path: Path) -> None:
    path = tmp_path / "cut"
    save_cache(prefill(tiny_model("llama"), SHORT_PROMPT)[0], path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="cut is not a whole safetensors file"):
        load_cache(path)


if __name__ == "__main__":
    for name, family in FIXTURES.items():
        saved, _ = prefill(tiny_model(family).to(torch.bfloat16), LONG_PROMPT)
        save_cache(saved, Path(sys.argv[1]) / f"{name}.safetensors", {"model": family})
