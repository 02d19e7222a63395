"""Runs PyTorch's CUDA build on the CPU device.

PyTorch's own GPU kernels are machine code, which the CPU device does not run. So each of its
operators gets a new kernel for the `CUDA` dispatch key, which runs the CPU kernel on the same
bytes. Everything above that key, such as autograd, autocast and `torch.compile`, is as on a GPU.

| module | job |
|---|---|
| `operators` | Decides which operators are replaced, and by what |
| `call`, `schema`, `arguments` | Run one call of an operator on the host |
| `graphs` | Captures a call, and runs it at each replay |
| `kernels`, `attention`, `recurrent` | Compute what PyTorch has no CPU kernel for |
| `layouts` | Runs operators on sparse and nested tensors |
| `precision` | Computes in float32 where the GPU's kernels do |
| `generators` | Gives random numbers that follow a CUDA generator's state |
| `memory` | Makes each tensor an allocation of its own |
| `hiding` | Keeps autograd, modes and the compiler out of this package |
| `profiler` | Keeps the profiler from NVIDIA's library |
| `driver` | Calls the CPU driver, whose `tensor` module has the other half of this design |
"""

from types import ModuleType


def patch(torch: ModuleType) -> None:
    if torch.version.cuda is None:
        return
    from anywarp_exec._torch import graphs, memory, operators, profiler

    memory.replace_allocator()
    operators.replace_kernels()
    graphs.adapt_graphs()
    profiler.leave_out_device()
