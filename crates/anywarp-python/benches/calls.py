"""Time the host's side of small calls on a GPU, beside PyTorch's own ways to copy one block.

    python crates/anywarp-python/benches/calls.py

A figure is the median of 15 runs of 200 calls, each begun on an idle GPU. The shapes are Llama-3
8B's, so a block is 2 MiB.
"""

import statistics
import time
from collections.abc import Callable

import torch

from anywarp import kv

SHAPE = kv.Shape(layers=32, heads=8, block_size=16, head_dim=128, dtype=torch.bfloat16)
BLOCKS = 64
CALLS = 200
RUNS = 15


def microseconds(call: Callable[[], object]) -> float:
    runs = []
    for _ in range(RUNS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        runs.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(runs)


def main() -> None:
    pool = torch.zeros(32, BLOCKS, 16, 8, 2, 128, dtype=torch.bfloat16, device="cuda")
    out = torch.zeros(BLOCKS, 8, 32, 2, 16, 128, dtype=torch.bfloat16, device="cuda")
    src = kv.Cache(kv.Layout.VLLM_LBNHC, SHAPE, pool)
    dst = kv.Cache(kv.Layout.UNIVERSAL, SHAPE, out)
    views = kv.Cache(kv.Layout.VLLM_LBNHC, SHAPE, list(pool))
    tensors = [layer.clone() for layer in pool]
    layers = kv.Cache(kv.Layout.VLLM_LBNHC, SHAPE, tensors)
    src_block = src.blocks([7])
    dst_block = dst.blocks([3])
    transfer = kv.Transfer(src_block, dst_block)
    ids = torch.tensor([7])
    view = pool[:, 7].permute(2, 0, 3, 1, 4)
    target = out[3]

    calls: dict[str, Callable[[], object]] = {
        "kv.copy, selecting the blocks": lambda: kv.copy(src.blocks([7]), dst.blocks([3])),
        "kv.copy, with ids in a tensor": lambda: kv.copy(src.blocks(ids), dst_block),
        "kv.copy, from 32 views of a tensor": lambda: kv.copy(views.blocks([7]), dst.blocks([3])),
        "kv.copy, from 32 tensors": lambda: kv.copy(layers.blocks([7]), dst.blocks([3])),
        "kv.copy of kept selections": lambda: kv.copy(src_block, dst_block),
        "Transfer.launch": transfer.launch,
        "kv.Cache of one tensor": lambda: kv.Cache(kv.Layout.VLLM_LBNHC, SHAPE, pool),
        "PyTorch, selecting the blocks": lambda: out[3].copy_(pool[:, 7].permute(2, 0, 3, 1, 4)),
        "PyTorch, of kept views": lambda: target.copy_(view),
        "PyTorch, from 32 tensors": lambda: torch.stack([it[7] for it in tensors]),
    }
    print(f"{torch.cuda.get_device_name():<40}{'default stream':>16}{'other stream':>16}")
    for name, call in calls.items():
        on_default = microseconds(call)
        with torch.cuda.stream(torch.cuda.Stream()):
            on_other = microseconds(call)
        print(f"{name:<40}{on_default:>13.2f} us{on_other:>13.2f} us")


if __name__ == "__main__":
    main()
