"""numba-cuda's findings, its cache, and the code that it links."""

from pathlib import Path
from typing import Any

import numpy
import pytest
from cuda import core
from nested_exec import run_program
from numba import cuda

DOUBLE = """\
import sys, numpy
from numba import cuda

@cuda.jit(cache=True, lineinfo=True)
def double(values):
    values[cuda.grid(1)] *= 2

values = cuda.to_device(numpy.ones(100))
double[1, int(sys.argv[1])](values)
print(values.copy_to_host().sum(), sum(double.stats.cache_hits.values()))
"""


def test_a_finding_names_the_kernel_and_its_line_of_python(tmp_path: Path) -> None:
    run = run_program(tmp_path, DOUBLE, "128")
    assert run.places() == [("out-of-bounds", 6)]
    assert run.findings[0]["demangled_kernel"] == "__main__::double"


def test_a_cached_kernel_runs_and_has_a_key_that_no_gpu_uses(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert run_program(tmp_path, DOUBLE, "100").printed == "200.0 0\n"
    assert run_program(tmp_path, DOUBLE, "100").printed == "200.0 1\n"
    [index] = tmp_path.rglob("*.nbi")
    assert b"anywarp" in index.read_bytes()


def test_a_kernel_links_with_cpp() -> None:
    source = 'extern "C" __device__ int triple(int* out, int x) { *out = 3 * x; return 0; }'
    options = core.ProgramOptions(arch="sm_90", link_time_optimization=True)
    compiled = core.Program(source, "c++", options).compile("ltoir")
    triple = cuda.declare_device("triple", "int32(int32)", link=cuda.LTOIR(compiled.code))

    def kernel(values: Any) -> None:
        values[0] = triple(values[0])

    values = cuda.to_device(numpy.array([7], numpy.int32))
    cuda.jit(kernel)[1, 1](values)
    assert values[0] == 21


def test_a_grid_synchronises_again_and_again() -> None:
    def kernel(rows: Any) -> None:
        column = cuda.grid(1)
        grid = cuda.cg.this_grid()
        for row in range(1, len(rows)):
            rows[row, column] = rows[row - 1, 95 - column] + 1
            grid.sync()

    rows = cuda.to_device(numpy.tile(numpy.arange(96), (4, 1)))
    cuda.jit(kernel)[3, 32](rows)
    assert rows.copy_to_host()[3].tolist() == list(range(98, 2, -1))
