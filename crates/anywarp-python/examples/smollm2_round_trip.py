"""Shard a real model's KV cache for three ranks, join it again, and go on generating.

SmolLM2 reads a prompt. Its cache is saved, converted to the universal form, and loaded into a fresh
transformers cache. Generation then continues from both caches, and every logit must be identical.

    pip install "./crates/anywarp-python[transformers]"
    python crates/anywarp-python/examples/smollm2_round_trip.py
"""

import argparse
import sys
import tempfile

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel

from anywarp import kv
from anywarp.transformers import load_cache, save_cache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Why is the sky blue?"
NEW_TOKENS = 32


def main() -> None:
    parser = argparse.ArgumentParser(description="Round-trip SmolLM2's KV cache through anywarp.")
    parser.add_argument(
        "--tp", type=int, default=3, help="the number of ranks: 1, or a multiple of 3"
    )
    parser.add_argument("--save", help="only save the prompt's cache to this file")
    args = parser.parse_args()

    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    prefill = model(**prompt)
    first_token = prefill.logits[:, -1:].argmax(-1)
    if args.save:
        save_cache(prefill.cache, args.save, {"model": MODEL})
        return

    with tempfile.TemporaryDirectory() as folder:
        save_cache(prefill.cache, f"{folder}/saved")
        kv.Source(f"{folder}/saved").convert(f"{folder}/ranks", to="universal", tp=args.tp)
        restored = load_cache(f"{folder}/ranks")

    expected = generate(model, prefill.cache, first_token)
    found = generate(model, restored, first_token)
    print(tokenizer.decode([first_token.item(), *found.argmax(-1).tolist()]))
    if not torch.equal(expected, found):
        sys.exit("the logits differ")
    print(f"all {found.numel():,} logits of {NEW_TOKENS} steps are identical")


def generate(model: PreTrainedModel, cache: DynamicCache, token: torch.Tensor) -> torch.Tensor:
    """Decode greedily from a cache, and return the logits of each step."""
    steps = []
    for _ in range(NEW_TOKENS):
        logits = model(input_ids=token, cache=cache).logits
        token = logits.argmax(-1)
        steps.append(logits[0, -1])
    return torch.stack(steps)


if __name__ == "__main__":
    main()
