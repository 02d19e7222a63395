"""KV-cache transfers for LLM serving, on a GPU or with none. `anywarp.kv` has the transfers."""

from anywarp import kv
from anywarp._native import Buffer, Device, DeviceError, Event, __version__

__all__ = ["Buffer", "Device", "DeviceError", "Event", "__version__", "kv"]
