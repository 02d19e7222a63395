"""Random numbers that follow a CUDA generator's state.

That state is a seed and an offset. Each random operator seeds a CPU generator with a hash of the
two, and advances the offset. So `manual_seed`, `set_rng_state`, `fork_rng` and checkpointing repeat
a sequence as they do on a GPU, though it is another sequence.
"""

import hashlib
import struct
import threading
from typing import Any

import torch

from anywarp_exec._torch.arguments import Kernel

# PyTorch requires offsets to be multiples of this.
_OFFSET_STEP = 4

_lock = threading.Lock()


def call_seeded(kernel: Kernel, generator: torch.Generator | None = None, **arguments: Any) -> Any:
    """Call a CPU kernel with a generator that stands in for a CUDA one."""
    return kernel(generator=on_host(next_seed(generator)), **arguments)


def next_seed(generator: torch.Generator | None = None) -> int:
    """Draw 63 bits from a CUDA generator, or else from the current device's default one."""
    if generator is None:
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
    if generator.device.type != "cuda":
        found = generator.device.type
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{found}'")
    with _lock:
        offset = generator.get_offset()
        generator.set_offset(offset + _OFFSET_STEP)
    state = struct.pack("<QQ", generator.initial_seed(), offset)
    return int.from_bytes(hashlib.blake2b(state, digest_size=8).digest()) >> 1


def on_host(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)
