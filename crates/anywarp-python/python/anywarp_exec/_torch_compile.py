"""Adapts the compiler behind `torch.compile`. Its kernels are Triton's, so they run as they are."""

from collections.abc import Callable
from typing import Any

from anywarp_exec._triton import checks_every_configuration


def patch(compile_fx: Any) -> None:
    import torch
    from torch._inductor import config
    from torch._inductor.runtime import benchmarking

    if torch.version.cuda is None:
        return
    # Its graphs need the insides of PyTorch's own allocator, and would only save time.
    compile_fx.cudagraphify = lambda model, *arguments, **options: model
    # A GPU that shares the cache must make its own choices.
    config.autotune_local_cache = config.autotune_remote_cache = False
    benchmarker = benchmarking.benchmarker
    benchmarker.benchmark_gpu = benchmarker.benchmark_gpu_with_cuda_graph = _skip_timing


def _skip_timing(launch: Callable[[], object], *arguments: Any, **options: Any) -> float:
    """Give every candidate the same time, so that the first wins."""
    if checks_every_configuration():
        launch()
    return 1.0
