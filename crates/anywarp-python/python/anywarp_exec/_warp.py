"""Makes Warp compile to PTX.

That is quicker than making a cubin, and it passes over the cubins that runs on a GPU have left in
Warp's cache, which have no PTX in them.
"""

from types import ModuleType


def patch(config: ModuleType) -> None:
    """Change a default in `warp.config`. The program may still set its own."""
    config.cuda_output = "ptx"  # type: ignore[attr-defined]
