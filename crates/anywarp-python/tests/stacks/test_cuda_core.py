"""cuda.core, and with it each way in which NVRTC and nvJitLink make a cubin."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy
import pytest
from cuda import core
from nested_exec import run_program

KERNEL = """
__device__ int square(int);
extern "C" __global__ void add_squares(int* out) { out[threadIdx.x] += square(threadIdx.x); }
"""
FUNCTION = "__device__ int square(int x) { return x * x; }"
SQUARES = [0, 1, 4, 9]

OVERRUN = """
from cuda import core
device = core.Device()
device.set_current()
source = '''
extern "C" __global__ void fill(int* out) {
    out[threadIdx.x] = 1;
}'''
cubin = core.Program(source, "c++", core.ProgramOptions(arch="sm_90")).compile("cubin")
stream = device.create_stream()
buffer = device.allocate(16, stream=stream)
core.launch(stream, core.LaunchConfig(grid=1, block=5), cubin.get_kernel("fill"), buffer)
stream.sync()
"""


@pytest.fixture
def stream() -> Iterator[Any]:
    device = core.Device()
    device.set_current()
    created = device.create_stream()
    yield created
    created.close()


def compile_to(target: str, source: str, **options: bool) -> Any:
    program = core.Program(source, "c++", core.ProgramOptions(arch="sm_90", **options))
    return program.compile(target)


def zeros(stream: Any, resource: Any) -> tuple[Any, Any]:
    """Return a buffer of four zeros that the host can read, and an array that views it."""
    buffer = resource.allocate(16, stream=stream)
    stream.sync()
    array = numpy.from_dlpack(buffer).view(numpy.int32)
    array[:] = 0
    return buffer, array


def launch(stream: Any, cubin: Any, buffer: Any) -> None:
    core.launch(stream, core.LaunchConfig(grid=1, block=4), cubin.get_kernel("add_squares"), buffer)


def result_of(stream: Any, cubin: Any, resource: Any = None) -> Any:
    buffer, array = zeros(stream, resource or core.LegacyPinnedMemoryResource())
    launch(stream, cubin, buffer)
    stream.sync()
    return array.tolist()


@pytest.mark.parametrize("options", [{}, {"lineinfo": True}, {"debug": True}], ids=str)
def test_a_compiled_cubin_runs(stream: Any, options: dict[str, bool]) -> None:
    cubin = compile_to("cubin", KERNEL + FUNCTION, **options)
    assert cubin.code.startswith(b"\x7fELF")
    assert result_of(stream, cubin) == SQUARES


@pytest.mark.parametrize("target", ["ptx", "cubin", "ltoir"])
def test_a_linked_cubin_runs(stream: Any, target: str) -> None:
    optimised = {"link_time_optimization": True} if target == "ltoir" else {}
    options = optimised or {"relocatable_device_code": True}
    parts = [compile_to(target, source, **options) for source in (KERNEL, FUNCTION)]
    cubin = core.Linker(*parts, options=core.LinkerOptions(arch="sm_90", **optimised)).link("cubin")
    assert result_of(stream, cubin) == SQUARES


@pytest.mark.parametrize("resource", ["PinnedMemoryResource", "ManagedMemoryResource"])
def test_a_kernel_writes_to_a_pool(stream: Any, resource: str) -> None:
    cubin = compile_to("cubin", KERNEL + FUNCTION)
    assert result_of(stream, cubin, getattr(core, resource)()) == SQUARES


def test_a_graph_runs_each_time_it_is_launched(stream: Any) -> None:
    cubin = compile_to("cubin", KERNEL + FUNCTION)
    buffer, array = zeros(stream, core.LegacyPinnedMemoryResource())
    builder = stream.create_graph_builder().begin_building()
    launch(builder, cubin, buffer)
    graph = builder.end_building().complete()
    graph.launch(stream)
    graph.launch(stream)
    stream.sync()
    assert array.tolist() == [2 * square for square in SQUARES]


def test_a_finding_has_its_source_line(tmp_path: Path) -> None:
    assert run_program(tmp_path, OVERRUN).places() == [("out-of-bounds", 3)]
