"""Shows the checker where each array of CuPy's memory pool ends.

The pool rounds sizes up to 512 bytes and carves them from larger allocations, so the driver alone
would see no overrun. A pool that the program makes for itself is left as it is.
"""

import ctypes
import os
from types import ModuleType
from typing import Any


def patch(cupy: ModuleType) -> None:
    """Replace the default pool, which is still empty, with one that marks what it hands out."""
    mark_allocated = ctypes.CDLL("libcuda.so.1").anywarpMarkAllocated
    mark_allocated.argtypes = [ctypes.c_uint64, ctypes.c_size_t]
    # A graph runs after its temporaries have been handed out again, with other bounds.
    unmarked_pool = cupy.cuda.MemoryPool()

    class MarkingPool(cupy.cuda.MemoryPool):  # type: ignore[misc, name-defined]
        def malloc(self, size: int) -> Any:
            if size == 0 or cupy.cuda.get_current_stream().is_capturing():
                return unmarked_pool.malloc(size)
            # With a byte to spare, an overrun cannot start in the next array.
            memory = super().malloc(size + 1)
            # A mark replaces those that it overlaps, so the first clears that byte of an old one.
            # They fail only once the context has, and the program's next call reports that.
            mark_allocated(memory.ptr, size + 1)
            mark_allocated(memory.ptr, size)
            return memory

    pool = MarkingPool()
    cupy._default_memory_pool = pool  # type: ignore[attr-defined]
    cupy.cuda.set_allocator(pool.malloc)

    # For `argmax` and `argmin`, CuPy gives CUB 12 bytes in which to write a pair of 16. The pool's
    # rounding makes that harmless, and no user could mend it. CuPy's own kernels keep in bounds.
    if "CUPY_ACCELERATORS" not in os.environ:
        cupy._core.set_routine_accelerators([])
