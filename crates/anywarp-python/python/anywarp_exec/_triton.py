"""Adapts Triton: its kernels load with their source lines, and autotuning times nothing.

Nothing here changes what Triton compiles for a given key of its cache, and no choice of the
autotuner's is stored. So a GPU can share that cache.
"""

import functools
import math
import os
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

# A median and two quantiles, as Triton's benchmarks give them.
_Timing = list[float]

_AUTOTUNE = "ANYWARP_AUTOTUNE"
_INLINE_ASSEMBLY = re.compile(r"// begin inline asm$.*?// end inline asm$", re.M | re.S)
_LOC = re.compile(r"^\t\.loc\t.*", re.M)


def patch(triton: ModuleType) -> None:
    """Adapt the `triton` package."""
    # A cubin embeds its PTX only with line information, and PyTorch's compiler loads cubins itself.
    # The variable is part of the cache's key.
    os.environ.pop("TRITON_DISABLE_LINE_INFO", None)
    _load_ptx(triton.compiler.CompiledKernel)
    _tune_without_timing(triton.runtime.Autotuner)
    # A benchmark clears 256 MB before each launch, to empty a cache that the CPU device lacks.
    triton.backends.backends["nvidia"].driver.clear_cache = lambda self, cache: None


def _load_ptx(compiled_kernel: Any) -> None:
    """Give the driver a kernel's PTX, which has columns, and a line for every instruction."""
    load = compiled_kernel._init_handles

    @functools.wraps(load)
    def load_ptx(kernel: Any) -> None:
        # With `TRITON_STORE_BINARY_ONLY`, there is only the cubin.
        if kernel.module is None and "ptx" in kernel.asm:
            kernel.kernel = _correct_lines(kernel.asm["ptx"]).encode()
        try:
            load(kernel)
        finally:
            # The program may save this for a GPU.
            kernel.kernel = kernel.asm.get("cubin", kernel.kernel)

    compiled_kernel._init_handles = load_ptx


def _correct_lines(ptx: str) -> str:
    """Blank each `.loc` within inline assembly.

    LLVM numbers such lines as if the assembly stood in the source. Triton writes a load as two
    lines of it, so a finding would name the line after the load.
    """
    return _INLINE_ASSEMBLY.sub(lambda assembly: _LOC.sub("", assembly[0]), ptx)


def _tune_without_timing(autotuner: Any) -> None:
    """Make the first configuration that fits the device win, since its times would mean nothing."""
    prune, bench = autotuner.prune_configs, autotuner._bench

    @functools.wraps(prune)
    def start_tuning(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        tuner._anywarp_has_winner = False
        return prune(tuner, *args, **kwargs)

    @functools.wraps(bench)
    def try_configuration(tuner: Any, /, *args: Any, **kwargs: Any) -> _Timing:
        if not checks_every_configuration():
            if getattr(tuner, "_anywarp_has_winner", False):
                return [math.inf] * 3
            # This compiles and loads the kernel, which shows whether it fits, and launches nothing.
            kwargs["grid"] = (0,)
        tuner.do_bench = _call_once
        timing: _Timing = bench(tuner, *args, **kwargs)
        tuner._anywarp_has_winner = math.isfinite(timing[0])
        return timing

    def skip_disk_cache(tuner: Any, key: Any, configs: Any, tune: Callable[[], None]) -> bool:
        tune()
        return False

    autotuner.prune_configs = start_tuning
    autotuner._bench = try_configuration
    autotuner.check_disk_cache = skip_disk_cache


def _call_once(launch: Callable[[], object], **options: object) -> _Timing:
    launch()
    # All times are equal, and Triton takes the first of the fastest.
    return [1.0] * 3


def checks_every_configuration() -> bool:
    value = os.environ.get(_AUTOTUNE) or "first"
    if value not in ("first", "all"):
        raise ValueError(f"{_AUTOTUNE} must be `first` or `all`, not `{value}`")
    return value == "all"
