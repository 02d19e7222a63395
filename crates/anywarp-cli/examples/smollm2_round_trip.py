"""Shard a real model's KV cache for three ranks, join it again, and go on generating.

SmolLM2 reads a prompt. Its cache is saved, converted to the universal form and back by
`anywarp kv convert`, and loaded into a fresh transformers cache. Generation then continues from
both caches, and every logit must be identical.

`save_cache` and `load_cache` serve other models too. A layer of a cache is more than its keys and
values: a sliding window has a position, and a recurrent layer has state. So every tensor of a layer
goes into the file, and the layer's class and other attributes go into the file's metadata.

    pip install torch "transformers>=5.27" safetensors
    cargo build --release
    python crates/anywarp-cli/examples/smollm2_round_trip.py --anywarp target/release/anywarp
"""

import argparse
import json
import subprocess
import sys
import tempfile
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel
from transformers.cache_utils import DYNAMIC_LAYER_TYPE_MAPPING

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Why is the sky blue?"
NEW_TOKENS = 32

LAYERS_KEY = "transformers.layers"
LAYER_CLASSES = {kind.__name__: kind for kind in DYNAMIC_LAYER_TYPE_MAPPING.values()}
TENSOR_NAMES = {"keys": "key", "values": "value"}


def main() -> None:
    parser = argparse.ArgumentParser(description="Round-trip SmolLM2's KV cache through anywarp.")
    parser.add_argument("--anywarp", default="anywarp", help="the command to run")
    parser.add_argument("--tp", default="3", help="the number of ranks: 1, or a multiple of 3")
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
        saved, ranks, joined = (f"{folder}/{name}" for name in ("saved", "ranks", "joined"))
        save_cache(prefill.cache, saved)
        convert = [args.anywarp, "kv", "convert"]
        to_ranks = [saved, "--to", "universal", "--tp", args.tp, "--out", ranks]
        subprocess.run([*convert, *to_ranks], check=True)
        subprocess.run([*convert, ranks, "--to", "layers", "--out", joined], check=True)
        restored = load_cache(joined)

    expected = generate(model, prefill.cache, first_token)
    found = generate(model, restored, first_token)
    print(tokenizer.decode([first_token.item(), *found.argmax(-1).tolist()]))
    if not torch.equal(expected, found):
        sys.exit("the logits differ")
    print(f"all {found.numel():,} logits of {NEW_TOKENS} steps are identical")


def save_cache(cache: DynamicCache, path: str, metadata: dict[str, str] | None = None) -> None:
    """Write a whole cache in the `layers` form, or raise `ValueError` and write nothing."""
    if type(cache) is not DynamicCache:
        raise ValueError(f"cannot save a {type(cache).__name__}, only a DynamicCache")
    if extra := vars(cache).keys() - vars(DynamicCache()).keys():
        raise ValueError(f"cannot save these attributes of the cache: {sorted(extra)}")

    tensors: dict[str, torch.Tensor] = {}
    layers = []
    for index, layer in enumerate(cache.layers):
        kind = type(layer).__name__
        if LAYER_CLASSES.get(kind) is not type(layer):
            raise ValueError(f"cannot save layer {index}, which is a {kind}")
        attributes = {
            name: encode(value, f"layers.{index}.{TENSOR_NAMES.get(name, name)}", tensors)
            for name, value in vars(layer).items()
        }
        layers.append({"class": kind, "attributes": attributes})
    save_file(tensors, path, metadata={**(metadata or {}), LAYERS_KEY: json.dumps(layers)})


def load_cache(path: str, device: str = "cpu") -> DynamicCache:
    """Read a cache in the `layers` form onto a device, or raise `ValueError`."""
    with safe_open(path, framework="pt", device=device) as file:
        description = (file.metadata() or {}).get(LAYERS_KEY)
        # Copies, so that the cache does not depend on the file staying as it is.
        tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    if description is None:
        return full_attention_cache(tensors)

    cache = DynamicCache()
    for index, saved in enumerate(json.loads(description)):
        if saved["class"] not in LAYER_CLASSES:
            raise ValueError(f"layer {index} is a {saved['class']}, which this transformers lacks")
        # The saved attributes replace everything that the constructor sets, the window included.
        layer = LAYER_CLASSES[saved["class"]](sliding_window=1)
        if missing := vars(layer).keys() - saved["attributes"].keys():
            raise ValueError(
                f"layer {index} has no {sorted(missing)}: another version of transformers saved it"
            )
        for name, encoded in saved["attributes"].items():
            value = decode(encoded, tensors, device)
            if isinstance(vars(layer).get(name), dict):
                vars(layer)[name].update(value)  # A defaultdict must stay one.
            else:
                setattr(layer, name, value)
        cache.layers.append(layer)
    return cache


def encode(value: object, name: str, tensors: dict[str, torch.Tensor]) -> object:
    """Describe an attribute in JSON's types. Its tensors go into `tensors`, under `name`."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor):
        # safetensors refuses tensors that are views or that share memory.
        tensors[name] = value.detach().to("cpu", copy=True).contiguous()
        return {"tensor": name}
    if isinstance(value, torch.dtype):
        return {"dtype": str(value)}
    if isinstance(value, torch.device):
        return {"device": str(value)}
    if isinstance(value, dict):
        items = [[key, encode(item, f"{name}.{key}", tensors)] for key, item in value.items()]
        return {"dict": items}
    raise ValueError(f"cannot save {name}, which is a {type(value).__name__}")


def decode(encoded: object, tensors: dict[str, torch.Tensor], device: str) -> Any:
    """Rebuild an attribute from what `encode` gave."""
    match encoded:
        case {"tensor": name}:
            if name not in tensors:
                raise ValueError(f"the file has lost its tensor {name}")
            return tensors[name]
        case {"dtype": name}:
            return getattr(torch, name.removeprefix("torch."))
        case {"device": _}:
            return torch.device(device)
        case {"dict": items}:
            return {key: decode(item, tensors, device) for key, item in items}
        case _:
            return encoded


def full_attention_cache(tensors: dict[str, torch.Tensor]) -> DynamicCache:
    """Build a cache from a file that does not describe its layers, so has only keys and values."""
    count = len(tensors) // 2
    names = {f"layers.{index}.{part}" for index in range(count) for part in ("key", "value")}
    if tensors.keys() != names or len({tensor.shape[-2] for tensor in tensors.values()}) != 1:
        raise ValueError(
            f"the file has no {LAYERS_KEY} in its metadata, so it must hold only a key and a "
            "value for every layer, all of one length; write it with save_cache"
        )
    cache = DynamicCache()
    for index in range(count):
        cache.update(tensors[f"layers.{index}.key"], tensors[f"layers.{index}.value"], index)
    return cache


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
