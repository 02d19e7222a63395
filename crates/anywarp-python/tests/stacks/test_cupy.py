"""CuPy's memory pool, and its use of the driver's linker."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cupy
import pytest
from nested_exec import run_program

FILL = """
import sys, cupy
source = 'extern "C" __global__ void fill(float* out) { out[threadIdx.x] = 1; }'
length = int(sys.argv[1])
# This leaves a free block, in which an earlier array lay just past the end of the next one.
cupy.empty(4096, "f")
earlier = [cupy.zeros(100, "f") for _ in range(4)]
del earlier
array, neighbour = cupy.zeros(length, "f"), cupy.zeros(length, "f")
assert 0 < neighbour.data.ptr - array.data.ptr <= 1024
cupy.RawKernel(source, "fill")((1,), (length + 1,), (array,))
"""


@pytest.mark.parametrize("length", [100, 128], ids=["rounded up", "exactly 512 bytes"])
def test_an_overrun_is_found(tmp_path: Path, length: int) -> None:
    assert run_program(tmp_path, FILL, str(length)).places() == [("out-of-bounds", 1)]


def test_the_pool_still_counts_and_serves_any_thread() -> None:
    pool = cupy.get_default_memory_pool()
    before = pool.used_bytes()
    with ThreadPoolExecutor() as threads:
        arrays = list(threads.map(cupy.arange, [10, 20]))
    assert pool.used_bytes() - before == 1024
    assert [int(array.sum()) for array in arrays] == [45, 190]


def test_a_graph_may_reuse_a_temporarys_memory() -> None:
    large, small = cupy.ones(100), cupy.ones(10)
    with cupy.cuda.Stream() as stream:
        # Kernels cannot be loaded during a capture.
        large += large * 2
        stream.begin_capture()
        large += large * 2
        small += small * 2
        stream.end_capture().launch(stream)
        assert (float(large.sum()), float(small.sum())) == (900, 30)


def test_a_kernel_is_linked_with_the_device_runtime() -> None:
    source = """
        #include <cooperative_groups.h>
        extern "C" __global__ void swap(int* values) {
            int other = values[1 - blockIdx.x];
            cooperative_groups::this_grid().sync();
            values[blockIdx.x] = other;
        }"""
    values = cupy.array([3, 4], "i")
    cupy.RawKernel(source, "swap", enable_cooperative_groups=True)((2,), (1,), (values,))
    assert values.tolist() == [4, 3]


def test_cupys_own_reductions_keep_in_bounds() -> None:
    assert int(cupy.array([1.0, 7.0, 3.0]).argmax()) == 1
