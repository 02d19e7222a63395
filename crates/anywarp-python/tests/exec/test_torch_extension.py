"""A CUDA C++ extension that PyTorch builds. It needs a toolkit in `CUDA_HOME`, and ninja."""

from pathlib import Path

import pytest
from nested_pytest import run_pytest

KERNEL = """\
__global__ void add_one(float* values, int count) {
  if (threadIdx.x < count) values[threadIdx.x] += 1;
}

void launch(float* values, int count, cudaStream_t stream) {
  add_one<<<1, 64, 0, stream>>>(values, count);
}
"""

BINDING = """
#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

void launch(float* values, int count, cudaStream_t stream);

at::Tensor twice_plus_one(const at::Tensor& input, int64_t count) {
  at::Tensor output = input.mul(2);
  launch(output.data_ptr<float>(), count, c10::cuda::getCurrentCUDAStream());
  return output;
}

TORCH_LIBRARY(example, library) { library.def("twice_plus_one", &twice_plus_one); }
"""

TESTS = """
import torch
from torch.utils.cpp_extension import load

load("example", ["binding.cpp", "kernel.cu"], build_directory=".", is_python_module=False)

def run(count):
    return torch.ops.example.twice_plus_one(torch.arange(3.0, device="cuda"), count).tolist()

def test_overrun(): run(4)
def test_correct(): assert run(3) == [1, 3, 5]
"""


def test_an_extension_runs_and_its_overrun_is_found_with_its_line(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    # On its own, this would give only machine code, for another GPU.
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")
    Path("kernel.cu").write_text(KERNEL)
    Path("binding.cpp").write_text(BINDING)
    run = run_pytest(TESTS)
    assert run.passed == {"correct"}, run.output
    assert "read at offset 12 of an allocation (12 bytes" in run.failed["overrun"]
    assert "kernel.cu:2:" in run.failed["overrun"]
