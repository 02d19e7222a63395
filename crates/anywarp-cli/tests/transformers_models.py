"""Check the manual's recipe and `kv bench` against tiny transformers models with random weights.

With `--fixtures FOLDER`, write the caches that the Rust tests convert, and check nothing.
"""

import argparse
import json
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from smollm2_round_trip import generate, load_cache, save_cache
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    DynamicCache,
    EncoderDecoderCache,
    PreTrainedModel,
    StaticCache,
)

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--anywarp", default="anywarp", help="the command to run")
    parser.add_argument("--fixtures", type=Path, metavar="FOLDER")
    args = parser.parse_args()

    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    if args.fixtures:
        for name, family in FIXTURES.items():
            cache, _ = prefill(tiny_model(family).to(torch.bfloat16), LONG_PROMPT)
            save_cache(cache, str(args.fixtures / f"{name}.safetensors"), {"model": family})
        return

    with tempfile.TemporaryDirectory() as folder:
        for family in FAMILIES:
            model = tiny_model(family)
            for tokens in (LONG_PROMPT, SHORT_PROMPT):
                check_round_trip(model, tokens, args.anywarp, folder)
            check_bench_shape(model, args.anywarp, folder)
            print(f"{family}: the logits are identical, and kv bench has the cache's shape")
        check_unsaveable_caches(Path(folder) / "refused")
        check_undescribed_files(f"{folder}/plain")


def tiny_model(family: str) -> PreTrainedModel:
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **{**COMMON, **FAMILIES[family]})
    return AutoModelForCausalLM.from_config(config).eval()


def prefill(model: PreTrainedModel, tokens: int) -> tuple[DynamicCache, torch.Tensor]:
    """Read a random prompt, and return its cache and the token that follows it."""
    output = model(input_ids=torch.randint(3, model.config.vocab_size, (1, tokens)))
    return output.cache, output.logits[:, -1:].argmax(-1)


def kv(anywarp: str, *arguments: str) -> bytes:
    return subprocess.check_output([anywarp, "kv", *arguments])


def check_round_trip(model: PreTrainedModel, tokens: int, anywarp: str, folder: str) -> None:
    saved, ranks, joined = (f"{folder}/{name}" for name in ("saved", "ranks", "joined"))
    cache, token = prefill(model, tokens)
    save_cache(cache, saved)
    kv(anywarp, "convert", saved, "--to", "universal", "--tp", "2", "--out", ranks)
    kv(anywarp, "convert", ranks, "--to", "layers", "--out", joined)
    restored = load_cache(joined)
    assert restored.get_seq_length() == tokens
    assert torch.equal(generate(model, cache, token), generate(model, restored, token))


def check_bench_shape(model: PreTrainedModel, anywarp: str, folder: str) -> None:
    """`kv bench` must find as many keys and values of each shape as a forward pass leaves."""
    cache, _ = prefill(model, SHORT_PROMPT)
    expected: Counter[tuple[int, int]] = Counter()
    for layer in cache.layers:
        if getattr(layer, "keys", None) is None:
            continue
        parts = [layer.keys, layer.values]
        if hasattr(model.config, "kv_lora_rank"):
            parts = [torch.cat(parts, dim=-1)]  # Engines keep MLA's two halves as one vector.
        expected.update((part.shape[1], part.shape[3]) for part in parts)

    model.config.save_pretrained(folder)
    report = json.loads(kv(anywarp, "bench", "--model", folder, "--shape-only", "--json"))
    found: Counter[tuple[int, int]] = Counter()
    for group in report["groups"]:
        found[group["heads"], group["head_dim"]] += group["layers"] * group["parts"]
    assert found == expected, f"{found} is not {expected}"


def check_unsaveable_caches(path: Path) -> None:
    model = tiny_model("llama")
    odd_cache, _ = prefill(model, SHORT_PROMPT)
    odd_cache.offsets = torch.zeros(1)
    odd_layer, _ = prefill(model, SHORT_PROMPT)
    odd_layer.layers[2].history = {1, 2}
    for cache, cause in [
        (StaticCache(config=model.config, max_cache_len=8), "StaticCache"),
        (EncoderDecoderCache(DynamicCache(), DynamicCache()), "EncoderDecoderCache"),
        (odd_cache, "offsets"),
        (odd_layer, "layers.2.history"),
    ]:
        check_raises(partial(save_cache, cache, str(path)), cause)
        assert not path.exists()


def check_undescribed_files(path: str) -> None:
    """A file of only keys and values loads, unless it shows that some layers need more."""

    def save_tensors_only(cache: DynamicCache) -> None:
        save_cache(cache, path)
        tensors = load_file(path).items()
        save_file({n: t.clone() for n, t in tensors if n.endswith((".key", ".value"))}, path)

    model = tiny_model("llama")
    cache, token = prefill(model, LONG_PROMPT)
    save_tensors_only(cache)
    assert torch.equal(generate(model, load_cache(path), token), generate(model, cache, token))
    for family in FIXTURES.values():
        cache, _ = prefill(tiny_model(family), LONG_PROMPT)
        save_tensors_only(cache)
        check_raises(partial(load_cache, path), "write it with save_cache")


def check_raises(call: Callable[[], object], cause: str) -> None:
    try:
        call()
    except ValueError as error:
        assert cause in str(error), error
    else:
        raise AssertionError(f"expected a ValueError about {cause}")


if __name__ == "__main__":
    main()
