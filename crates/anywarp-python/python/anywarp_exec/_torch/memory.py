"""Makes each tensor an allocation of its own, so that the checker knows its bounds."""

from collections import defaultdict
from typing import Any

import torch

from anywarp_exec._torch import driver

# The driver's allocator keeps nothing in reserve, so these are all the same.
_BYTE_COUNTS = ("active_bytes", "allocated_bytes", "requested_bytes", "reserved_bytes")
# `memory_summary` needs these too. They describe the caching allocator's blocks.
_BLOCK_COUNTS = ("active", "allocation", "inactive_split", "inactive_split_bytes", "segment")

_usage: defaultdict[int, driver.Usage] = defaultdict(driver.Usage)


def replace_allocator() -> None:
    functions = map(driver.address_of, ("anywarpTensorAllocate", "anywarpTensorFree"))
    allocator = torch._C._cuda_customAllocator(*functions)
    allocator.set_record_stream_fn(driver.address_of("anywarpTensorRecordStream"))
    torch._C._cuda_changeCurrentAllocator(allocator)

    # PyTorch keeps no statistics for an allocator that is plugged in.
    native = torch._C
    native._cuda_memoryStats = native._accelerator_getDeviceStats = _statistics
    native._cuda_resetPeakMemoryStats = native._accelerator_resetPeakStats = _reset_peak
    native._cuda_resetAccumulatedMemoryStats = _reset_sums
    native._accelerator_resetAccumulatedStats = _reset_sums


def check_allocated(tensor: torch.Tensor) -> torch.Tensor:
    """Raise the error that an allocator which is plugged in cannot."""
    if tensor.data_ptr() == 0 and tensor.numel() > 0:
        free, total = torch.cuda.mem_get_info(tensor.device)
        raise torch.OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {tensor.nbytes} bytes, and {free} of the "
            f"CPU device's {total} are free. ANYWARP_CPU_MEMORY sets its size."
        )
    return tensor


def _updated_usage(device: int) -> driver.Usage:
    usage = _usage[device]
    if torch.cuda.is_initialized():
        recent = driver.take_usage(device)
        usage.current = recent.current
        usage.peak = max(usage.peak, recent.peak)
        usage.allocated += recent.allocated
        usage.freed += recent.freed
    return usage


def _statistics(device: int) -> dict[str, Any]:
    usage = _updated_usage(device)
    counts = {name: getattr(usage, name) for name, *_ in usage._fields_}
    zeros = dict.fromkeys(counts, 0)
    no_pools = {"large_pool": zeros, "small_pool": zeros}
    return {
        **{name: {"all": counts, **no_pools} for name in _BYTE_COUNTS},
        **{name: {"all": zeros, **no_pools} for name in _BLOCK_COUNTS},
        **dict.fromkeys(("oversize_allocations", "oversize_segments"), zeros),
        **dict.fromkeys(("num_alloc_retries", "num_ooms"), 0),
    }


def _reset_peak(device: int) -> None:
    usage = _updated_usage(device)
    usage.peak = usage.current


def _reset_sums(device: int) -> None:
    usage = _updated_usage(device)
    usage.allocated = usage.freed = 0
