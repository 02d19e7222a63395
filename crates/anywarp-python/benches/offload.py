"""Time offloads and onboards from Python on a GPU, beside the methods of vLLM, LMCache and SGLang.

    python crates/anywarp-python/benches/offload.py [--only idle decode ...]

The cache is Llama-3 8B's, and a transfer moves 512 blocks that lie at random in both pools. A
*store* goes to the host, and a *load* comes back. *The bus* is one plain copy in that direction.
Each figure is a median, and a row that fails says why and lets the others go on. It needs PyTorch
and Triton, and vLLM for the rows of the spec.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

import calls
import numpy as np
import torch
import triton
import triton.language as tl
from offload_methods import Lmcache, Method, Pools, Queue, Sglang, Spec, Vllm

from anywarp import kv

METHODS: dict[str, Callable[[Pools], Method]] = {
    "anywarp JobQueue": Queue,
    "anywarp in vLLM": Spec,
    "vLLM's method": Vllm,
    "LMCache's method": Lmcache,
    "SGLang's method": Sglang,
}
DIRECTIONS = {"store": True, "load": False}
PAGE_BYTES = 64 << 10
WORDS_PER_PROGRAM = 2048


class Bench:
    def __init__(self, layers: int, blocks: int, runs: int) -> None:
        self.shape = calls.SHAPE.replace(layers=layers)
        self.runs = runs
        self.pool_blocks = 2 * blocks
        nbytes = self.pool_blocks * self.shape.block_bytes
        self.device = torch.empty(nbytes, dtype=torch.uint8, device="cuda")
        self.host = torch.empty(nbytes, dtype=torch.uint8, pin_memory=True)
        random = np.random.default_rng(0)
        self.device_ids = random.permutation(self.pool_blocks)[:blocks]
        self.host_ids = random.permutation(self.pool_blocks)[:blocks]
        self.seeds = itertools.count(2)
        self.refill()

        on_device = self.device[: nbytes // 2]
        on_host = self.host[: nbytes // 2]
        self.bus = {
            "store": on_host.nbytes / self.seconds(lambda: plain_copy(on_device, on_host)),
            "load": on_host.nbytes / self.seconds(lambda: plain_copy(on_host, on_device)),
        }

    def idle(self) -> None:
        """On an idle GPU, from the call to the end.

        Targets: stores of 4 to 16 KiB pages at 0.85 of the bus, and 1 ms of host time in the spec.
        """
        for page, name in itertools.product((4 << 10, 8 << 10, 16 << 10, PAGE_BYTES), METHODS):
            with row(f"{page >> 10} KiB pages, {name}"), self.method(name, page) as method:
                for direction, is_store in DIRECTIONS.items():
                    host, whole = self.medians(partial(time_call_and_whole, method, is_store))
                    share = method.pools.nbytes / whole / self.bus[direction]
                    show(f"{direction} {share:.2f} of the bus, {host * 1e3:5.2f} ms of host time")

    def decode(self) -> None:
        """Beside a decode loop, which starts when the call has returned.

        Targets: 3 ms lost for each GiB stored at 40 GB/s, 1.8 for each GiB loaded, and a worst step
        of 1.3x.
        """
        loop = DecodeLoop(self.device.nbytes, kernels=4 * self.shape.layers)
        step = statistics.median(loop.step() for _ in range(10 * self.runs))
        print(f"  A step takes {step * 1e3:.2f} ms.")
        for name in METHODS:
            with row(name), self.method(name, PAGE_BYTES) as method:
                nbytes = method.pools.nbytes
                for direction, is_store in DIRECTIONS.items():
                    lost, worst, whole = self.medians(partial(loop.beside, method, is_store, step))
                    show(
                        f"{direction} {lost * 1e3 * 2**30 / nbytes:5.2f} ms/GiB, worst "
                        f"{worst / step:5.2f}x, {nbytes / whole / 1e9:4.1f} GB/s"
                    )

    def layer0(self) -> None:
        """From the call of a load until its first layer has arrived. Target: 1.5 ms."""
        mover = kv.Mover()

        def with_mover(device: kv.Cache, host: kv.Cache) -> list[float]:
            start = time.perf_counter()
            arrival = mover.copy(host, device)
            arrival.layer(0).synchronize()
            first = time.perf_counter() - start
            arrival.synchronize()
            return [first, time.perf_counter() - start]

        def with_sglang(method: Sglang) -> list[float]:
            start = time.perf_counter()
            method.start(is_store=False)
            method.first_layer.synchronize()
            first = time.perf_counter() - start
            method.finish()
            return [first, time.perf_counter() - start]

        def report(measure: Callable[[], list[float]]) -> None:
            first, whole = self.medians(measure)
            show(f"{first * 1e3:.2f} ms, and all layers in {whole * 1e3:.1f} ms")

        for preset in ("VLLM_BLHNC", "LMCACHE_FUSED", "SGLANG_PAGE_FIRST"):
            with row(f"anywarp Mover, {preset}"):
                device, host = self.caches(kv.Layout.PRESETS[preset], self.shape, self.shape)
                report(partial(with_mover, device, host.blocks(self.host_ids)))
        with row("SGLang's method"):
            report(partial(with_sglang, Sglang(self.pools(PAGE_BYTES))))

    def int8(self) -> None:
        """The int8 host format, counted in bf16 bytes. Target: 1.7 of the bus."""
        with row("anywarp JobQueue"):
            layout = kv.Layout.VLLM_BLHNC.with_format(kv.PageFormat.INT8)
            device, host = self.caches(layout, self.shape, self.shape.int8())
            self.show_shares(device, host.blocks(self.host_ids), "scattered")

    def block(self) -> None:
        """The host's time for a copy of one block on the device. Target: 7 us."""
        src = kv.Cache(kv.Layout.VLLM_LBHNC, self.shape, self.device)
        pool = self.pools(PAGE_BYTES).device
        out = pool.new_empty((2, self.shape.layers, PAGE_BYTES))
        dst = kv.Cache(kv.Layout.VLLM_BLHNC, self.shape, out)
        with row("anywarp"):
            show(f"{calls.microseconds(lambda: kv.copy(src.blocks([3]), dst.blocks([1]))):.2f} us")
        with row("PyTorch"):
            show(f"{calls.microseconds(lambda: out[1].copy_(pool[:, 3])):.2f} us")

    def first(self) -> None:
        """The first transfer of a process, with the driver's cache off. Target: 40 ms."""
        script = Path(__file__).with_name("first_transfer.py")
        environment = {**os.environ, "CUDA_CACHE_DISABLE": "1"}
        for kind in ("copy", "store"):
            with row(f"anywarp, a {kind}"):
                command = [sys.executable, str(script), kind]
                show(subprocess.check_output(command, env=environment, text=True).strip())

    def presets(self) -> None:
        """Each preset on the host, with VLLM_LBHNC on an idle GPU. Target: 0.83 of the bus."""
        distinct: dict[kv.Layout, str] = {}
        for name, layout in kv.Layout.PRESETS.items():
            distinct.setdefault(layout, name)
        for layout, name in distinct.items():
            with row(name):
                is_mla = layout == kv.Layout.MLA
                shape = self.shape.replace(parts=1, heads=1, head_dim=576) if is_mla else self.shape
                device, host = self.caches(layout, shape, shape)
                self.show_shares(device, host.blocks(range(len(self.host_ids))), "in order")
                self.show_shares(device, host.blocks(self.host_ids), "scattered")

    def show_shares(self, device: kv.Cache, host: kv.Cache, label: str) -> None:
        nbytes = len(self.device_ids) * device.shape.block_bytes
        store = self.seconds(lambda: self.queue.submit([(device, host)]).synchronize())
        load = self.seconds(lambda: self.queue.submit([(host, device)]).synchronize())
        shares = nbytes / store / self.bus["store"], nbytes / load / self.bus["load"]
        show("{}: store {:.2f}, load {:.2f}".format(label, *shares))

    @cached_property
    def queue(self) -> kv.JobQueue:
        return kv.JobQueue()

    def caches(
        self, layout: kv.Layout, shape: kv.Shape, host_shape: kv.Shape
    ) -> tuple[kv.Cache, kv.Cache]:
        """The scattered blocks on the device, and the whole of the host's pool."""
        device = self.device[: self.pool_blocks * shape.block_bytes]
        host = self.host[: self.pool_blocks * host_shape.block_bytes]
        blocks = kv.Cache(kv.Layout.VLLM_LBHNC, shape, device).blocks(self.device_ids)
        return blocks, kv.Cache(layout, host_shape, host)

    def pools(self, page: int) -> Pools:
        nbytes = self.shape.layers * self.pool_blocks * page
        device = self.device[:nbytes].view(self.shape.layers, self.pool_blocks, page)
        host = self.host[:nbytes].view(self.pool_blocks, self.shape.layers, page)
        return Pools(device, host, self.device_ids, self.host_ids)

    @contextmanager
    def method(self, name: str, page: int) -> Iterator[Method]:
        """A method that has been seen to move a sample of the pages rightly, in both directions."""
        method = METHODS[name](self.pools(page))
        try:
            for is_store in DIRECTIONS.values():
                self.refill()
                time_call_and_whole(method, is_store)
                for index in range(0, len(self.host_ids), 7):
                    layer = index % self.shape.layers
                    on_device = method.pools.device[layer, self.device_ids[index]].cpu()
                    if not torch.equal(on_device, method.host[self.host_ids[index], layer]):
                        raise AssertionError("the bytes are wrong")
            yield method
        finally:
            method.close()

    def refill(self) -> None:
        words = self.device.view(torch.int32)
        fill[(len(words) // WORDS_PER_PROGRAM,)](words, next(self.seeds), WORDS_PER_PROGRAM)
        torch.cuda.synchronize()

    def medians(self, measure: Callable[[], list[float]]) -> list[float]:
        """The median of each figure that `measure` gives, after one run to warm up."""
        runs = [measure() for _ in range(1 + self.runs)]
        return [statistics.median(figures) for figures in zip(*runs[1:], strict=True)]

    def seconds(self, call: Callable[[], object]) -> float:
        def measure() -> list[float]:
            start = time.perf_counter()
            call()
            return [time.perf_counter() - start]

        return self.medians(measure)[0]


class DecodeLoop:
    """A graph of kernels that memory bandwidth limits, between two copies of 4 KiB."""

    def __init__(self, nbytes: int, kernels: int) -> None:
        self.weights = torch.empty(nbytes // 4, dtype=torch.int32, device="cuda").view(kernels, -1)
        self.tokens = torch.empty(4096, dtype=torch.uint8, device="cuda")
        self.host_tokens = torch.empty(4096, dtype=torch.uint8, pin_memory=True)
        launch = increment[(self.weights.shape[1] // WORDS_PER_PROGRAM,)]
        launch(self.weights[0], WORDS_PER_PROGRAM)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            for part in self.weights:
                launch(part, WORDS_PER_PROGRAM)

    def step(self) -> float:
        start = time.perf_counter()
        self.tokens.copy_(self.host_tokens, non_blocking=True)
        self.graph.replay()
        plain_copy(self.tokens, self.host_tokens)
        return time.perf_counter() - start

    def beside(self, method: Method, is_store: bool, usual_step: float) -> list[float]:
        """The seconds that decode lost, those of its worst step, and those of the transfer."""
        self.step()
        method.start(is_store)
        steps = [self.step()]
        while not method.is_done():
            steps.append(self.step())
        return [sum(steps) - len(steps) * usual_step, max(steps), method.finish()]


@triton.jit(do_not_specialize=["seed"])
def fill(words: tl.tensor, seed: tl.tensor, count: tl.constexpr) -> None:
    """The mask keeps every bf16 finite."""
    offsets = tl.program_id(0) * count + tl.arange(0, count)
    tl.store(words + offsets, ((offsets + seed * 7919) * 1640531527) & 0x3FFF3FFF)


@triton.jit
def increment(words: tl.tensor, count: tl.constexpr) -> None:
    offsets = tl.program_id(0) * count + tl.arange(0, count)
    tl.store(words + offsets, tl.load(words + offsets) + 1)


def plain_copy(src: torch.Tensor, dst: torch.Tensor) -> None:
    dst.copy_(src, non_blocking=True)
    torch.cuda.current_stream().synchronize()


def time_call_and_whole(method: Method, is_store: bool) -> list[float]:
    start = time.perf_counter()
    method.start(is_store)
    call = time.perf_counter() - start
    method.finish()
    return [call, time.perf_counter() - start]


@contextmanager
def row(label: str) -> Iterator[None]:
    """One line of the table. A failure ends only that line."""
    print(f"  {label:<36}", end="")
    try:
        yield
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        show(f"FAILED at {Path(place.filename).name}:{place.lineno}: {error!r}")
    print(flush=True)


def show(cell: str) -> None:
    print(f" | {cell}", end="")


def main() -> None:
    tables = ["idle", "decode", "layer0", "int8", "block", "first", "presets"]
    parser = argparse.ArgumentParser(description="Time offloads beside the peers' methods.")
    parser.add_argument("--only", nargs="+", choices=tables, default=tables)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--blocks", type=int, default=512)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    bench = Bench(args.layers, args.blocks, args.runs)
    speeds = (f"{direction} {speed / 1e9:.1f} GB/s" for direction, speed in bench.bus.items())
    print(f"{torch.cuda.get_device_name()}. The bus: {', '.join(speeds)}.")
    for name in args.only:
        table = getattr(bench, name)
        print("\n" + " ".join(table.__doc__.split()), flush=True)
        try:
            table()
        except Exception:
            traceback.print_exc(file=sys.stdout)


if __name__ == "__main__":
    main()
