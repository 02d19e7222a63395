"""Measure what a round trip of the KV cache through int8, or fp8, does to a model's logits.

The model reads the start of each passage. Its cache goes to the smaller format and back, and it
then predicts the rest of the passage. The baseline is the same cache in bf16. The model computes in
f32, so that its own rounding hides nothing. The passages are from Python's language reference.

    python crates/anywarp-python/benches/int8_logits.py
"""

import argparse
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from anywarp import kv

CACHED_TOKENS = 1024
SCORED_TOKENS = 256
FORMATS = ("bf16", "int8", "fp8")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the effect of int8 on a model's logits.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--passages", type=int, default=8)
    args = parser.parse_args()

    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    length = CACHED_TOKENS + SCORED_TOKENS + 1
    texts = tokenizer(sorted(set(topics.values())), verbose=False).input_ids
    passages = torch.tensor([ids[:length] for ids in texts if len(ids) >= length][: args.passages])

    predictions: dict[str, list[torch.Tensor]] = {name: [] for name in FORMATS}
    for passage in passages[:, None]:
        prefill = model(passage[:, :CACHED_TOKENS], logits_to_keep=1).cache
        pool = torch.stack([torch.stack([layer.keys, layer.values]) for layer in prefill.layers])
        for name in FORMATS:
            cache = DynamicCache()
            for layer, (keys, values) in enumerate(round_trip(pool.bfloat16(), name).float()):
                cache.update(keys, values, layer)
            logits = model(passage[:, CACHED_TOKENS:-1], cache=cache).logits
            predictions[name].append(logits[0].log_softmax(-1))

    truth = passages[:, CACHED_TOKENS + 1 :].flatten()
    baseline = torch.cat(predictions["bf16"])
    print(f"{len(truth)} tokens   KL divergence  same top token  perplexity")
    for name in FORMATS:
        predicted = torch.cat(predictions.pop(name))
        divergence = (baseline.exp() * (baseline - predicted)).sum(-1).mean()
        same = (predicted.argmax(-1) == baseline.argmax(-1)).float().mean()
        perplexity = torch.nn.functional.nll_loss(predicted, truth).exp()
        print(f"{name:<13} {divergence:>13.6f} {same:>15.2%} {perplexity:>11.3f}")


def round_trip(pool: torch.Tensor, name: str) -> torch.Tensor:
    """Copy a cache with transformers' axes to the named format, and back into a new tensor."""
    source = kv.Cache.from_axes("LPBHTD", pool)
    layout = kv.Layout.VLLM_BLHNC
    shape = source.shape
    if name == "int8":
        layout = layout.with_format(kv.PageFormat.INT8)
        shape = shape.int8()
    elif name == "fp8":
        shape = shape.replace(dtype=torch.float8_e4m3fn)
    stored = kv.Cache(layout, shape, torch.empty(shape.block_bytes, dtype=torch.uint8))
    if name == "fp8":
        stored = stored.scales(torch.ones(1))
    back = torch.empty_like(pool)
    kv.copy(source, stored)
    kv.copy(stored, kv.Cache.from_axes("LPBHTD", back))
    return back


if __name__ == "__main__":
    main()
