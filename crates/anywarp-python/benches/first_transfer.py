"""Time the first transfer of a process, which waits for the driver to compile its kernel.

CUDA_CACHE_DISABLE=1 python crates/anywarp-python/benches/first_transfer.py copy|store
"""

import sys
import time

import anywarp
from anywarp import kv

SHAPE = kv.Shape(layers=32, heads=8, block_size=16, head_dim=128, dtype="bfloat16")


def main() -> None:
    device = anywarp.Device()
    allocate = {"copy": device.alloc, "store": device.alloc_pinned}[sys.argv[1]]
    src = kv.Cache(kv.Layout.VLLM_LBHNC, SHAPE, device.alloc(32 * SHAPE.block_bytes))
    dst = kv.Cache(kv.Layout.VLLM_BLHNC, SHAPE, allocate(16 * SHAPE.block_bytes))
    device.synchronize()

    start = time.perf_counter()
    copy = kv.copy if sys.argv[1] == "copy" else kv.Mover().copy
    ready = time.perf_counter()
    copy(src.blocks(range(31, 0, -2)), dst)
    device.synchronize()
    end = time.perf_counter()
    print(f"{(end - ready) * 1e3:.1f} ms, after {(ready - start) * 1e3:.1f} ms to make any mover")


if __name__ == "__main__":
    main()
