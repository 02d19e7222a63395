"""Keeps the code that numba-cuda caches under `exec` apart from a GPU's.

A cubin that `cache=True` stored during a run on a GPU has no PTX in it.
"""

from types import ModuleType


def patch(codegen: ModuleType) -> None:
    """Add to the key of the cache, in `numba.cuda.codegen`."""
    describe_target = codegen.JITCUDACodegen.magic_tuple
    codegen.JITCUDACodegen.magic_tuple = lambda self: (*describe_target(self), "anywarp")
