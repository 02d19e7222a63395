"""Times Triton kernels on the CPU device, with its checks, against Triton's own interpreter.

    anywarp exec -- python triton_interpreter.py [KERNEL...]

The kernels are of the kinds that Triton's tutorials teach. Each time is the least CPU time of a few
launches, summed over all threads, so more cores give neither side an advantage. Compiling is left
out, and each result is compared with PyTorch's.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if IS_INTERPRETED else "cuda"
LAUNCHES = 2 if IS_INTERPRETED else 6


@dataclass
class Case:
    """A launch that is ready to time, where it writes, and what it should write."""

    launch: Callable[[], object]
    output: Any
    expected: Any


@triton.jit
def add_kernel(
    x: tl.tensor, y: tl.tensor, out: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr
) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < length
    tl.store(out + i, tl.load(x + i, inside) + tl.load(y + i, inside), inside)


def add() -> Case:
    length = 1 << 20
    x, y = torch.randn(2, length)
    arguments = x.to(DEVICE), y.to(DEVICE), torch.empty(length, device=DEVICE)
    return Case(
        lambda: add_kernel[(length // 1024,)](*arguments, length, 1024), arguments[2], x + y
    )


@triton.jit
def softmax_kernel(x: tl.tensor, out: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + column
    row = tl.load(x + at, column < width, -float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + at, weights / tl.sum(weights), column < width)


def softmax() -> Case:
    x = torch.randn(1024, 1000)
    rows, out = x.to(DEVICE), torch.empty(x.shape, device=DEVICE)
    return Case(lambda: softmax_kernel[(1024,)](rows, out, 1000, 1024), out, x.softmax(1))


@triton.jit
def layer_norm_kernel(x: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr) -> None:
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + at).to(tl.float32)
    centred = row - tl.sum(row) / WIDTH
    tl.store(out + at, centred * tl.rsqrt(tl.sum(centred * centred) / WIDTH + 1e-5))


def layer_norm() -> Case:
    x = torch.randn(512, 2048).half()
    rows, out = x.to(DEVICE), torch.empty(x.shape, dtype=x.dtype, device=DEVICE)
    expected = torch.nn.functional.layer_norm(x.float(), [2048])
    return Case(lambda: layer_norm_kernel[(512,)](rows, out, 2048), out, expected)


@triton.jit
def matmul_kernel(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    size: tl.tensor,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, size, STEP):
        inner = start + tl.arange(0, STEP)
        left = tl.load(a + rows * size + inner[None, :], inner[None, :] < size, 0)
        right = tl.load(b + inner[:, None] * size + columns, inner[:, None] < size, 0)
        total = tl.dot(left, right, total)
    tl.store(out + rows * size + columns, total)


def matmul(tile: int, step: int) -> Case:
    size = 512
    a, b = (torch.randn(2, size, size) / 4).half()
    arguments = a.to(DEVICE), b.to(DEVICE), torch.empty(a.shape, dtype=a.dtype, device=DEVICE)
    launch = matmul_kernel[size // tile, size // tile]
    return Case(lambda: launch(*arguments, size, tile, step), arguments[2], a.float() @ b.float())


@triton.jit
def attention_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, tokens: tl.tensor, TILE: tl.constexpr
) -> None:
    """One head of `TILE` channels for each program of the second axis."""
    tile = tl.arange(0, TILE)[:, None] * TILE + tl.arange(0, TILE)[None, :]
    head = tl.program_id(1) * tokens * TILE
    own = head + tl.program_id(0) * TILE * TILE + tile
    queries = tl.load(q + own)
    largest = tl.full((TILE,), -float("inf"), tl.float32)
    norm = tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, tokens, TILE):
        at = head + start * TILE + tile
        scores = tl.dot(queries, tl.load(k + at).T) * TILE**-0.5
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        decay = tl.exp(largest - new_largest)
        weights = tl.exp(scores - new_largest[:, None])
        norm = norm * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(tl.float16), tl.load(v + at), total * decay[:, None])
        largest = new_largest
    tl.store(out + own, total / norm[:, None])


def attention() -> Case:
    heads, tokens, tile = 4, 512, 64
    inputs = torch.randn(3, heads, tokens, tile).half()
    q, k, v = (it.to(DEVICE) for it in inputs)
    out = torch.empty(q.shape, dtype=q.dtype, device=DEVICE)
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs.float())
    launch = attention_kernel[tokens // tile, heads]
    return Case(lambda: launch(q, k, v, out, tokens, tile), out, expected)


CASES: dict[str, Callable[[], Case]] = {
    "add": add,
    "softmax": softmax,
    "layer-norm": layer_norm,
    "matmul-64": lambda: matmul(64, 32),
    "matmul-128": lambda: matmul(128, 64),
    "attention": attention,
}


def measure(name: str) -> float:
    torch.manual_seed(0)
    case = CASES[name]()
    times = []
    for _ in range(LAUNCHES):
        start = time.process_time()
        case.launch()
        if not IS_INTERPRETED:
            torch.cuda.synchronize()
        times.append(time.process_time() - start)
    torch.testing.assert_close(case.output.cpu().float(), case.expected, atol=5e-3, rtol=5e-3)
    return min(times)


def main() -> None:
    names = sys.argv[1:] or list(CASES)
    times = {name: measure(name) for name in names}
    if IS_INTERPRETED:
        print(json.dumps(times))
        return
    # With more threads, NumPy's would spin between the interpreter's small products.
    environment = os.environ | {"TRITON_INTERPRET": "1", "OMP_NUM_THREADS": "1"}
    peer = json.loads(subprocess.check_output([sys.executable, __file__, *names], env=environment))
    print("| kernel | anywarp, ms | interpreter, ms | ratio |\n|---|---|---|---|")
    for name, ours in times.items():
        print(f"| {name} | {ours * 1e3:.1f} | {peer[name] * 1e3:.0f} | {peer[name] / ours:.1f} |")


if __name__ == "__main__":
    main()
