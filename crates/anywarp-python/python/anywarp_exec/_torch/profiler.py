"""Keeps PyTorch's profiler to the host. NVIDIA's profiling library would crash without a GPU."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.profiler import ProfilerActivity


def leave_out_device() -> None:
    profiler = torch.autograd.profiler
    profiler._prepare_profiler = functools.partial(_on_host, profiler._prepare_profiler)
    profiler._enable_profiler = functools.partial(_on_host, profiler._enable_profiler)


def _on_host(
    start: Callable[..., None], config: Any, activities: set[Any], *rest: Any, **named: Any
) -> None:
    if ProfilerActivity.CUDA in activities:
        activities = activities - {ProfilerActivity.CUDA} | {ProfilerActivity.CPU}
    start(config, activities, *rest, **named)
