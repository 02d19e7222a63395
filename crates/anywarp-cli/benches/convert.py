"""Time `anywarp kv convert` beside safetensors plus NumPy, and compare what the two write.

    pip install numpy safetensors
    cargo build --release
    python crates/anywarp-cli/benches/convert.py target/release/anywarp

Each side runs as a fresh process, in turn, from a warm page cache to a new path. The table gives
the least wall time of the rounds and the greatest peak resident memory. The target, on 1 GiB, is
at least the peer's speed in under half of its memory.
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

PEER = [sys.executable, str(Path(__file__).with_name("numpy_peer.py"))]


@dataclass(frozen=True)
class Case:
    name: str
    layers: int
    heads: int
    tokens: int
    head_dim: int
    tp: int


CASES = [
    Case("llama-3-8b", layers=32, heads=8, tokens=8192, head_dim=128, tp=4),
    Case("small", layers=30, heads=3, tokens=37, head_dim=64, tp=3),
    Case("odd", layers=27, heads=5, tokens=4099, head_dim=77, tp=5),
    Case("long", layers=2, heads=2, tokens=1_000_003, head_dim=64, tp=2),
    Case("replicated", layers=28, heads=2, tokens=8000, head_dim=128, tp=8),
    Case("short", layers=61, heads=1024, tokens=17, head_dim=16, tp=8),
    Case("narrow", layers=3, heads=4, tokens=1_000_003, head_dim=3, tp=2),
]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mib: float


def main() -> None:
    parser = argparse.ArgumentParser(description="Time kv convert beside safetensors plus NumPy.")
    parser.add_argument("anywarp", help="the command to time")
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    print("| cache | MiB | to | anywarp s | NumPy s | speed-up | anywarp MiB | NumPy MiB |")
    print("|---|---|---|---|---|---|---|---|")
    for case in CASES:
        if args.only in case.name:
            with tempfile.TemporaryDirectory() as folder:
                run_case(case, args.anywarp, Path(folder), args.rounds)


def run_case(case: Case, anywarp: str, folder: Path, rounds: int) -> None:
    # This process never holds a tensor, because a child's peak memory starts from its parent's.
    source = folder / "cache.safetensors"
    shape = [case.layers, case.heads, case.tokens, case.head_dim]
    subprocess.run([*PEER, "make", source, *map(str, shape)], check=True)
    size_mib = math.prod(shape) * 4 / 2**20

    for form in ("universal", "layers"):
        ours, theirs = folder / f"our-{form}", folder / f"their-{form}"
        our_command = [anywarp, "kv", "convert", str(source), "--to", form, "--out", str(ours)]
        if form == "universal":
            our_command += ["--tp", str(case.tp)]
        their_command = [*PEER, form, str(source), str(theirs)]
        their_command += map(str, [case.tp, case.heads, case.tokens])

        costs = [(cost(our_command, ours), cost(their_command, theirs)) for _ in range(rounds)]
        subprocess.run([*PEER, "compare", ours, theirs], check=True)
        remove(theirs)
        our, their = (summarise(side) for side in zip(*costs, strict=True))
        print(
            f"| {case.name} | {size_mib:.1f} | {form} | {our.seconds:.3f} | {their.seconds:.3f} "
            f"| {their.seconds / our.seconds:.1f}x | {our.peak_mib:.0f} | {their.peak_mib:.0f} |",
            flush=True,
        )
        source = ours


def cost(command: list[str], output: Path) -> Cost:
    remove(output)
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0:
        sys.exit(f"failed: {command}")
    return Cost(seconds, usage.ru_maxrss / 1024)


def summarise(costs: tuple[Cost, ...]) -> Cost:
    return Cost(min(c.seconds for c in costs), max(c.peak_mib for c in costs))


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
