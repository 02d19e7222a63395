"""Prints the tables of the `ops` benchmark for PyTorch, timed in the same way.

Usage: python ops.py [TABLE...]
"""

import statistics
import sys
from collections.abc import Callable

import torch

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


if __name__ == "__main__":
    print(f"device  {torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for name in sys.argv[1:] or TABLES:
        print(f"\n{name}")
        TABLES[name]()
