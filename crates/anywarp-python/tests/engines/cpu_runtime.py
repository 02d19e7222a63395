"""What vLLM's offloading needs in order to run on the CPU device."""

import ctypes

import numpy as np
import pytest
import torch
from vllm.v1.kv_offload.cpu import spec
from vllm.v1.kv_offload.cpu.endpoints import local
from vllm.v1.kv_offload.cpu.platforms.base import DeviceRuntime, RuntimeCapabilities

import anywarp


class CpuDeviceRuntime(DeviceRuntime):
    """Stands where vLLM's `CudaRuntime` does, and pins memory for the CPU device."""

    capabilities = RuntimeCapabilities(cpu_offload=True, shared_region=True, async_init=True)

    def __init__(self) -> None:
        self.pinned: dict[int, anywarp.Buffer] = {}

    def create_copy_engine(self, **_: object) -> DeviceRuntime:
        # vLLM's own worker makes no copies here, and only closes its engines.
        return self

    def close(self) -> None:
        pass

    def register_host(self, ptr: int, num_bytes: int) -> bool:
        memory = np.ctypeslib.as_array((ctypes.c_uint8 * num_bytes).from_address(ptr))
        self.pinned[ptr] = anywarp.Device("cpu").pin(memory)
        return True

    def unregister_host(self, ptr: int) -> None:
        del self.pinned[ptr]
        # This waits until it is unpinned, since vLLM unmaps it next.
        anywarp.Device("cpu").synchronize()


def use_cpu_device(patch: pytest.MonkeyPatch) -> None:
    """Let vLLM's spec make its worker with no GPU."""
    patch.setattr(spec, "get_device_runtime", CpuDeviceRuntime)
    patch.setattr(local, "PIN_MEMORY", True)
    patch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    patch.setattr(torch.accelerator, "set_device_index", lambda _: None)
