"""Prints the tables of the `ops` benchmark for PyTorch, timed in the same way.

Usage: python ops.py [TABLE...]
"""

import statistics
import sys
from collections.abc import Callable
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

ROUNDS = 15
CLEARED = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
TABLES: dict[str, Callable[[], None]] = {}


def table(function: Callable[[], None]) -> Callable[[], None]:
    """Lists a function as the table of its name."""
    TABLES[function.__name__] = function
    return function


def microseconds(work: Callable[[], object]) -> float:
    """The median time of single calls, with the L2 cache cleared before each."""
    times = []
    for _ in range(1 + ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        CLEARED.zero_()
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end))
    return float(statistics.median(times[1:]))


def random(*shape: int) -> torch.Tensor:
    """Normal numbers in bf16, on the GPU."""
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


@table
def copy() -> None:
    source, target = random(1 << 27), random(1 << 27)
    time = microseconds(lambda: target.copy_(source))
    print(f"{source.numel()} of bf16  {time:.1f} µs  {2 * source.nbytes / time / 1000:.0f} GB/s")


BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
attend = partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)


def heads(sequences: int, tokens: int, count: int, head_dim: int) -> torch.Tensor:
    """Random heads in a row for each token, with their axes in the order that attention takes."""
    return random(sequences, tokens, count, head_dim).transpose(1, 2)


@table
def attention() -> None:
    shapes = [
        (2, 8192, 128, True),
        (2, 8192, 128, False),
        (8, 2048, 128, True),
        (32, 512, 128, True),
        (1, 1000, 128, True),
        (3, 3000, 128, True),
        (2, 8192, 64, True),
        (16, 1024, 64, True),
        (64, 197, 64, False),
        (4, 4096, 80, True),
        (4, 4096, 96, True),
        (2, 4096, 256, True),
    ]
    for sequences, tokens, head_dim, is_causal in shapes:
        inputs = [heads(sequences, tokens, n, head_dim).requires_grad_() for n in (32, 8, 8)]
        flops = 4 * sequences * 32 * tokens**2 * head_dim / (2 if is_causal else 1)
        for name, backend in BACKENDS.items():
            with sdpa_kernel(backend):
                run = partial(attend, *inputs, is_causal=is_causal)
                out = run()
                gradient = torch.randn_like(out)
                forward = microseconds(run)
                backward = microseconds(
                    partial(torch.autograd.grad, out, inputs, gradient, retain_graph=True)
                )
            print(
                f"{sequences} x {tokens}, heads of {head_dim}, causal {is_causal}, {name}"
                f"  forward {flops / forward / 1e6:.0f} TFLOP/s"
                f"  backward {2.5 * flops / backward / 1e6:.0f} TFLOP/s"
            )


@table
def decode_attention() -> None:
    shapes = [
        (64, 4096, 128),
        (8, 4096, 128),
        (1, 32768, 128),
        (1, 1024, 128),
        (200, 700, 128),
        (48, 3000, 64),
        (48, 3000, 96),
        (24, 3000, 256),
    ]
    for sequences, tokens, head_dim in shapes:
        queries = heads(sequences, 1, 32, head_dim)
        keys, values = (random(sequences, 8, tokens, head_dim) for _ in range(2))
        for name, backend in BACKENDS.items():
            with sdpa_kernel(backend):
                time = microseconds(partial(attend, queries, keys, values))
            speed = 2 * keys.nbytes / time / 1000
            shape = f"{sequences} x {tokens}, heads of {head_dim}"
            print(f"{shape}, {name}  {time:.1f} µs  {speed:.0f} GB/s")


@table
def quantised() -> None:
    """PyTorch's product with weights of 4 bits, also in groups of 128."""
    group = 128
    print("bits  rows  outputs  columns        µs  GB/s of weights")
    for outputs, columns in [(14336, 4096), (4096, 14336), (4096, 4096), (128256, 4096)]:
        codes = torch.randint(256, (outputs, columns // 2), dtype=torch.uint8, device="cuda")
        weights = torch._convert_weight_to_int4pack(codes, 8)
        scales = random(columns // group, outputs, 2)
        for rows in [1, 8, 16, 64, 512]:
            x = random(rows, columns)
            time = microseconds(partial(torch._weight_int4pack_mm, x, weights, group, scales))
            speed = (weights.nbytes + scales.nbytes) / time / 1000
            print(f"{4:4}{rows:6}{outputs:9}{columns:9}{time:10.1f}{speed:17.0f}")


@table
def rowwise() -> None:
    functional = torch.nn.functional

    def report(name: str, x: torch.Tensor, work: Callable[[], object]) -> None:
        print(f"{name:<12}bf16  {x.shape[0]} by {x.shape[1]}  {microseconds(work):.1f} µs")

    x, weights = random(1 << 15, 4096), random(4096)
    report("rms_norm", x, lambda: functional.rms_norm(x, [4096], weights, 1e-5))
    report("layer_norm", x, lambda: functional.layer_norm(x, [4096], weights, weights, 1e-5))
    report("softmax", x, lambda: x.softmax(1))
    logits = random(1046, 128_256)
    report("softmax", logits, lambda: logits.softmax(1))
    joint = random(4681, 2 * 14_336)
    gate, up = joint.chunk(2, 1)
    report("swiglu", joint, lambda: functional.silu(gate) * up)


def sample(logits: torch.Tensor, top_k: int | None, top_p: float) -> torch.Tensor:
    """Draws a token for each row. After a top-k, it works on only those k logits."""
    logits, tokens = logits.float() / 0.7, None
    if top_k is not None:
        logits, tokens = logits.topk(top_k)
    elif top_p < 1:
        logits, tokens = logits.sort(descending=True)
    odds = logits.softmax(1)
    if top_p < 1:
        odds.masked_fill_(odds.cumsum(1) - odds >= top_p, 0)
    # This is what `multinomial` does, without its checks of the probabilities.
    drawn = (odds / torch.empty_like(odds).exponential_()).argmax(1, keepdim=True)
    return drawn if tokens is None else tokens.gather(1, drawn)


@table
def sampling() -> None:
    print("rows   logits  argmax, µs  all tokens     top-k     top-p      both")
    for rows in [1, 256]:
        for columns in [32_000, 50_257, 128_256, 262_144]:
            logits = random(rows, columns)
            filters = [(None, 1.0), (50, 1.0), (None, 0.9), (50, 0.9)]
            times = [microseconds(partial(logits.argmax, 1))]
            times += [microseconds(partial(sample, logits, *it)) for it in filters]
            print(f"{rows:4}{columns:9}{times[0]:12.1f}{times[1]:12.1f}", end="")
            print("".join(f"{time:10.1f}" for time in times[2:]))


if __name__ == "__main__":
    print(f"device  {torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for name in sys.argv[1:] or TABLES:
        print(f"\n{name}")
        TABLES[name]()
