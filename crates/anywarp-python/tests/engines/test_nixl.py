"""The example that sends a cache over NIXL, with a tiny model and TCP on the loopback device."""

from pathlib import Path

import pytest
import torch
from nixl_prefill_decode import prefill
from transformers import LlamaConfig, LlamaForCausalLM


def test_a_second_process_decodes_with_identical_logits(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("UCX_TLS", "tcp")
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    # With so small a model, PyTorch's threads would only wait for each other.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)
    config = LlamaConfig(
        vocab_size=128,
        hidden_size=128,
        intermediate_size=64,
        num_hidden_layers=3,
        num_attention_heads=8,
        num_key_value_heads=4,
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    LlamaForCausalLM(config).bfloat16().save_pretrained(tmp_path)
    expected, found = prefill(str(tmp_path), list(range(3, 40)), tp=4, decode_tp=2)
    assert expected.isfinite().all()
    assert torch.equal(found, expected)
